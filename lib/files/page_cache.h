/*
 * Keeps a large transfer from pushing other programs' pages out of memory. Its first bytes stay
 * cached, since they are often read next. The rest is dropped, a little behind the transfer. It
 * also has a server's files fetched well before they are needed.
 */
#pragma once

#include "files/layout.h"

/* This much is requested ahead, which fills 100 Gbit/s from a server that answers in 2 ms. */
#define READ_AHEAD_DEPTH (32 * MIB)

/* The cache is handled in steps of this many bytes. */
#define WRITE_BACK_STEP (8 * MIB)

enum cache_action {
    CACHE_WRITE_BACK, /* Start writing the range to the disk. */
    CACHE_DROP,       /* Wait until the range is on the disk, and drop it from the cache. */
    CACHE_READ_AHEAD, /* Start reading the range into the cache. */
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

/*
 * Call this for each block that has been read through the cache, as all from `first` on have. It
 * visits the ranges beyond that block that are now due to be read ahead, except those of small
 * files, which would cost more to open twice.
 */
void page_cache_look_ahead(const struct layout *layout, uint64_t first, uint64_t block,
                           cache_visitor *visit, void *context);

/* Visits the ranges of the blocks from `first` up to `end` that are worth reading ahead. */
void page_cache_look_at(const struct layout *layout, uint64_t first, uint64_t end,
                        cache_visitor *visit, void *context);

/* Keeps the kernel from reading beyond what is asked for, where the rest is another host's. */
void page_cache_read_no_further(int fd);

/* Starts reading the range into the cache. A failure will show when the range is read. */
void page_cache_fetch(int fd, struct segment range);

/* Drops those pages of the range that need no writing. */
void page_cache_drop(int fd, struct segment range);

/*
 * Writes back or drops a range, and sets errno on failure. The kernel may report a failed write
 * here and never again, so the caller must not ignore it.
 */
bool page_cache_apply(int fd, struct segment range, enum cache_action action);
