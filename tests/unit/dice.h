/* Seeded random numbers, the same on every machine. */
#pragma once

#include <stdint.h>
#include <xxhash.h>

struct dice {
    uint64_t seed;
    uint64_t throws;
};

/* A number below `sides`, which must not be 0. */
static inline uint64_t roll(struct dice *dice, uint64_t sides)
{
    dice->throws++;
    return XXH3_64bits_withSeed(&dice->throws, sizeof dice->throws, dice->seed) % sides;
}
