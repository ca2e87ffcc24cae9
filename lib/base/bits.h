/* A set of small numbers, as a bit for each in a run of bytes. */
#pragma once

#include "base/number.h"
#include "base/wire.h"

static inline size_t bits_size(size_t count)
{
    return number_divide_up(count, 8);
}

/* A number beyond the bytes is not in the set. */
static inline bool bits_has(struct span bits, size_t number)
{
    return number / 8 < bits.length && (bits.data[number / 8] >> number % 8 & 1);
}

static inline void bits_add(uint8_t *bits, size_t number)
{
    bits[number / 8] |= (uint8_t)(1U << number % 8);
}
