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

#include <string.h>
#include <sys/types.h>

#include "base/checksum.h"

enum {
    BLOCK_EXTENTS_MAX = 256,
    BLOCK_ALIGNMENT = 4096, /* It suits direct I/O on all common disks. */
    OLD_VERSIONS_MAX = 4,   /* A host can offer old content for an extent from so many places. */
};

/* The values are fixed: they travel in answers. */
enum extent_state {
    EXTENT_UNKNOWN,    /* Only its length is known. */
    EXTENT_TRUSTED,    /* Its old content is taken as right, unread and with no checksum. */
    EXTENT_SUMMED,     /* It has a checksum. In an answer, that means "same". */
    EXTENT_PRESENT,    /* It has a checksum and data. */
    EXTENT_DIFFERENCE, /* It has a checksum, and its data is its difference from its base. */
};

struct extent {
    enum extent_state state;
    uint32_t length;
    struct checksum sum;
    const uint8_t *data;

    /*
     * The extent's base is the origin's older content, if a difference from that is worth sending.
     * This is its short checksum, or 0. It goes wherever `sum` does.
     */
    uint64_t base;
    uint32_t difference_length; /* It is 0 unless the extent travels as a difference. */
    uint8_t matches; /* In a checked extent that needs no data, the set of old versions that are
                        right. */
};

/* What a host already has for an extent. It numbers the versions as it likes. */
struct old_extent {
    uint8_t versions;  /* The set of those that it has. */
    uint8_t likeliest; /* The set of those that are left out last, if an ask has no room for all. */
    bool is_trusted;   /* They are taken as right, and have no checksums. */
    bool is_proven; /* There is one version, which is known to be the source's without asking that.
                     */
    struct checksum sums[OLD_VERSIONS_MAX];
};

static inline uint8_t block_version_bit(unsigned version)
{
    return (uint8_t)(1U << version);
}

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

    /* Describes each extent's old content in `old`, which is all zeros. It may be NULL. */
    void (*hash_old)(struct block_io *io, unsigned worker, struct block *block,
                     struct old_extent *old, uint8_t *scratch);

    /*
     * Looks for the base of each extent that is marked as a difference: it reads old content into
     * the room that `data` points to, until extent_take_base accepts that. It may be NULL.
     */
    void (*read_bases)(struct block_io *io, unsigned worker, struct block *block);

    /*
     * Comes before `write`, for old content that may not last until it is needed. It reads that
     * into `scratch`, checks it, and points `data` of its extents at it. If it returns false, the
     * block is asked for again, as if there were no old content. It may be NULL.
     */
    bool (*secure_old)(struct block_io *io, unsigned worker, struct block *block, uint8_t *scratch);

    /*
     * Sets `room` over the memory into which a block that has arrived is best opened, or leaves it
     * empty. Until `write`, the bytes there are unchecked. It may be NULL.
     */
    bool (*find_room)(struct block_io *io, unsigned worker, uint64_t number, struct buffer *room,
                      struct error *error);

    /* Takes a checked block. Extents lack data if their old content is right, or if sums_only. */
    bool (*write)(struct block_io *io, unsigned worker, struct block *block, struct error *error);

    /* Names in `error` what holds an extent that changed between two reads. It may be NULL. */
    void (*explain_change)(struct block_io *io, struct block *block, uint32_t extent,
                           struct error *error);

    /*
     * Only a payload in memory, whose blocks have one extent each, has this. It returns the block's
     * length, and sets `bytes` to where the block lies, or to NULL if only `read` and `write` can
     * get at it. It runs on the loop.
     */
    size_t (*find_bytes)(struct block_io *io, uint64_t number, uint8_t **bytes);
};

struct block_io {
    const struct block_io_ops *ops;
};

/*
 * Marks the extent as present if the `count` bytes in its room are its base. With a `base` of 0 any
 * will do, and become it. Old content that is shorter than the extent is filled up with zeros.
 */
static inline bool extent_take_base(struct extent *extent, ssize_t count)
{
    if (count <= 0)
        return false;

    uint64_t found = checksum_shorten(checksum_of(extent->data, (size_t)count));
    if (extent->base != 0 && extent->base != found)
        return false;
    memset((uint8_t *)extent->data + count, 0, extent->length - (size_t)count);
    extent->base = found;
    extent->state = EXTENT_PRESENT;
    return true;
}

/* Gives a block one extent, as every block of a stream has. */
static inline void block_shape_single(struct block *block, size_t length)
{
    block->first_extent = block->number;
    block->preamble = false;
    block->count = 1;
    block->extents[0] = (struct extent){.length = (uint32_t)length};
}
