/*
 * What a transfer moves: the source reads blocks from a store, and every other host writes them
 * to one. A block is a list of extents, so that each can be compared on its own.
 *
 * Operations run on worker threads, several at once but never two on one block. `worker` is below
 * WORKERS_MAX, and lets a store keep state for each thread.
 */
#pragma once

#include "base/checksum.h"

enum {
    BLOCK_EXTENTS_MAX = 256
};

/* The values are fixed: they travel in asks and answers. */
enum extent_state {
    EXTENT_UNKNOWN, /* nothing but its length */
    EXTENT_TRUSTED, /* taken as right, unread and with no checksum */
    EXTENT_SUMMED,  /* it has a checksum; in an answer, that means "same" */
    EXTENT_PRESENT, /* it has a checksum and data */
};

struct extent {
    enum extent_state state;
    uint32_t length;
    struct checksum sum;
    const uint8_t *data;
};

struct block {
    uint64_t number;
    uint64_t first_extent; /* extents are numbered through the whole transfer */
    bool preamble;         /* describes the payload: always sealed and whole, and in no digest */
    uint32_t count;
    struct extent extents[BLOCK_EXTENTS_MAX];
};

struct block_io;

struct block_io_ops {
    /*
     * Given `number`, sets `first_extent`, `preamble`, `count` and the extents' lengths, and leaves
     * them unknown. Needed with `read` or `survey`.
     */
    void (*shape)(struct block_io *io, struct block *block);

    /*
     * Points `data` of the extents marked present at their bytes, which it may put in `scratch`,
     * a block's worth of room. NULL in a store that keeps nothing.
     */
    bool (*read)(struct block_io *io, unsigned worker, struct block *block, uint8_t *scratch,
                 struct error *error);

    /* Marks the extents that have old content as summed or trusted. May be NULL. */
    void (*hash_old)(struct block_io *io, unsigned worker, struct block *block, uint8_t *scratch);

    /* Takes a checked block. Extents without data are as the survey found them. */
    bool (*write)(struct block_io *io, unsigned worker, struct block *block, struct error *error);

    /* Says which thing failed its checksum when it was read again. May be NULL. */
    void (*explain_change)(struct block_io *io, struct block *block, uint32_t extent,
                           struct error *error);
};

struct block_io {
    const struct block_io_ops *ops;
};

/* Gives a block one extent, as every block of a stream has. */
static inline void block_shape_single(struct block *block, size_t length)
{
    block->first_extent = block->number;
    block->preamble = false;
    block->count = 1;
    block->extents[0] = (struct extent){.length = (uint32_t)length};
}
