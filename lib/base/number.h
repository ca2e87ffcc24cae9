/* Arithmetic that the C library lacks. */
#pragma once

#include <stdint.h>

static inline uint64_t number_divide_up(uint64_t dividend, uint64_t divisor)
{
    return dividend / divisor + (dividend % divisor != 0);
}

/* Returns -1, 0 or 1, as qsort wants. */
static inline int number_compare(uint64_t left, uint64_t right)
{
    return (left > right) - (left < right);
}

/* `value` must not be 0. */
static inline uint32_t number_floor_log2(uint32_t value)
{
    return 31 - (uint32_t)__builtin_clz(value);
}
