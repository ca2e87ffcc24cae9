#include "base/checksum_kernel.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#ifndef KERNEL
#define KERNEL checksum_baseline
#endif

static XXH128_hash_t hash_pieces(struct span data, struct piece_maker *maker)
{
    const uint8_t *end = data.data + data.length;
    XXH3_state_t state;

    /* These calls fail only if they are given a null pointer. */
    XXH3_INITSTATE(&state);
    (void)XXH3_128bits_reset(&state);
    for (const uint8_t *next = data.data, *made; next < end; next = made) {
        made = maker->make(maker, next);
        (void)XXH3_128bits_update(&state, next, (size_t)((made < end ? made : end) - next));
    }
    return XXH3_128bits_digest(&state);
}

struct checksum KERNEL(struct span data, struct piece_maker *maker) {
    XXH128_hash_t hash = maker ? hash_pieces(data, maker) : XXH3_128bits(data.data, data.length);

    return (struct checksum){hash.high64, hash.low64};
}
