/*
 * Block I/O is a transfer's view of the payload: an origin reads blocks through one, and a
 * receiver writes them through another. A block is a list of extents, so that each can be compared
 * with old content on its own.
 *
 * Operations run on worker threads, several at once but never two on one block. `worker` is below
 * WORKERS_MAX, and lets an implementation keep state for each thread.
 * `scratch` has room for one block. It begins at a multiple of BLOCK_ALIGNMENT, and so does the
 * data of a block that is to be written.
 */
#pragma once

#include "base/checksum.h"

enum {
    BLOCK_EXTENTS_MAX = 256,
    BLOCK_ALIGNMENT = 4096, /* It suits direct I/O on all common disks. */
};

/* The values are fixed: they travel in asks and answers. */
enum extent_state {
    EXTENT_UNKNOWN, /* Only its length is known. */
    EXTENT_TRUSTED, /* Its old content is taken as right, unread and with no checksum. */
    EXTENT_SUMMED,  /* It has a checksum. In an answer, that means "same". */
    EXTENT_PRESENT, /* It has a checksum and data. */
};

struct extent {
    enum extent_state state;
    uint32_t length;
    struct checksum sum;
    const uint8_t *data;
};

struct block {
    uint64_t number;
    uint64_t first_extent; /* Extents are numbered through the whole transfer. */
    bool preamble; /* It describes the payload: always sealed and whole, and in no digest. */
    uint32_t count;
    struct extent extents[BLOCK_EXTENTS_MAX];
};

struct block_io;

struct block_io_ops {
    /*
     * Given `number`, sets `first_extent`, `preamble`, `count` and the extents' lengths, and leaves
     * them unknown. It is needed if there is a `read` or a `hash_old`.
     */
    void (*shape)(struct block_io *io, struct block *block);

    /*
     * Points `data` of the extents marked present at their bytes, which it may put in `scratch`.
     * It is NULL if written blocks are not kept.
     */
    bool (*read)(struct block_io *io, unsigned worker, struct block *block, uint8_t *scratch,
                 struct error *error);

    /* Marks the extents that have old content as summed or trusted. It may be NULL. */
    void (*hash_old)(struct block_io *io, unsigned worker, struct block *block, uint8_t *scratch);

    /* Takes a checked block. Extents lack data if their old content is right, or if sums_only. */
    bool (*write)(struct block_io *io, unsigned worker, struct block *block, struct error *error);

    /* Names in `error` what holds an extent that changed between two reads. It may be NULL. */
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
