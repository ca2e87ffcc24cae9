/* The checksum of blocks: XXH3-128, with the best vector instructions that this processor has. */
#pragma once

#include "base/wire.h"

enum {
    CHECKSUM_SIZE = 16
};

struct checksum {
    uint64_t high;
    uint64_t low;
};

struct checksum checksum_of(const void *data, size_t length);

/* Makes bytes a piece at a time, such as by decrypting them. */
struct piece_maker {
    /* Makes at least the byte at `next`, and returns the end of what has been made so far. */
    const uint8_t *(*make)(struct piece_maker *self, const uint8_t *next);
};

/*
 * Gives the same result as checksum_of, but hashes each piece while it is still in the cache.
 * `maker` is NULL if all of `data` is there already.
 */
struct checksum checksum_of_pieces(struct span data, struct piece_maker *maker);

static inline bool checksum_equal(struct checksum left, struct checksum right)
{
    return left.high == right.high && left.low == right.low;
}

/*
 * Returns a name for a checksum, which is never 0. It is for choosing content, not for trusting it.
 */
static inline uint64_t checksum_shorten(struct checksum sum)
{
    return sum.low | 1;
}

/* Adds modulo 2^128, so that checksums can be combined in any order. */
static inline struct checksum checksum_add(struct checksum left, struct checksum right)
{
    uint64_t low = left.low + right.low;

    return (struct checksum){left.high + right.high + (low < left.low), low};
}

void checksum_put(struct buffer *buffer, struct checksum sum);
struct checksum checksum_get(struct reader *reader);
