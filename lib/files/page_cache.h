/*
 * Keeps a large transfer from pushing other programs' pages out of memory. Its first bytes stay
 * cached, since they are often read next. The rest is dropped, a little behind the transfer.
 */
#pragma once

#include "files/layout.h"

/* The cache is handled in steps of this many bytes. */
#define WRITE_BACK_STEP (8 * MIB)

enum cache_action {
    CACHE_WRITE_BACK, /* Start writing the range to the disk. */
    CACHE_DROP,       /* Wait until the range is on the disk, and drop it from the cache. */
};

/* Applies the action to a range of an entry's file. Returning false ends the visits. */
typedef bool cache_visitor(void *context, uint32_t entry, struct segment range,
                           enum cache_action action);

/* Returns how many of a transfer's first bytes stay cached: an eighth of this host's memory. */
uint64_t page_cache_allowance(void);

/*
 * Call this for each block that has been read or written. It visits the ranges behind that block
 * for which an action is now due, and fails if a visit does. With `will_flush`, large files are
 * written back within the allowance too, to keep the final flush short.
 */
bool page_cache_advance(const struct layout *layout, uint64_t block, uint64_t allowance,
                        bool will_flush, cache_visitor *visit, void *context);

/* Drops those pages of the range that need no writing. */
void page_cache_drop(int fd, struct segment range);

/*
 * Applies the action, and sets errno on failure. The kernel may report a failed write here and
 * never again, so the caller must not ignore it.
 */
bool page_cache_apply(int fd, struct segment range, enum cache_action action);
