/*
 * Keeps a large transfer from pushing other programs' pages out of memory. Its first bytes stay
 * cached, since they are often read next. The rest is dropped, a little behind the transfer.
 */
#pragma once

#include "files/layout.h"

#define WRITE_BACK_STEP (8 * MIB)

enum cache_deed {
    CACHE_WRITE_BACK, /* start writing to the disk */
    CACHE_DROP,       /* wait for that, and drop */
};

/* False ends the visits. */
typedef bool cache_visitor(void *context, uint32_t entry, struct segment range,
                           enum cache_deed deed);

/* An eighth of this host's memory. */
uint64_t page_cache_allowance(void);

/*
 * To be called for each block. Visits what is due now, and returns false if a visit has. With
 * `will_flush`, large files are written back within the allowance too, to keep that flush short.
 */
bool page_cache_tend(const struct layout *layout, uint64_t block, uint64_t allowance,
                     bool will_flush, cache_visitor *visit, void *context);

/* Drops those pages that need no writing. */
void page_cache_drop(int fd, struct segment range);

/* Reports as a system call does. A failed write is told here, and may not be told again. */
bool page_cache_do(int fd, struct segment range, enum cache_deed deed);
