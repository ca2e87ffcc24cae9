#include "base/copy.h"

#include <string.h>

#include "base/memory.h"

#ifdef __x86_64__
#include <emmintrin.h>

enum {
    CACHE_LINE = 64
};

void copy_past_cache(uint8_t *to, struct span from)
{
    size_t at = MIN(-(uintptr_t)to % CACHE_LINE, from.length);
    size_t end = at + (from.length - at) / CACHE_LINE * CACHE_LINE;

    memcpy(to, from.data, at);
    for (; at < end; at += sizeof(__m128i))
        _mm_stream_si128((void *)(to + at), _mm_loadu_si128((const void *)(from.data + at)));
    memcpy(to + end, from.data + end, from.length - end);
    _mm_sfence(); /* No lock orders these stores, so they must be done before anybody is told. */
}
#else
/* Arm's processors notice such writes by themselves. */
void copy_past_cache(uint8_t *to, struct span from)
{
    memcpy(to, from.data, from.length);
}
#endif
