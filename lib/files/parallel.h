/*
 * Spreads a loop over threads that last only as long as the loop. So a thread that hangs on a dead
 * disk holds up its caller, whom the job is watching already, and nothing else.
 */
#pragma once

#include <stdint.h>

#include "base/error.h"

enum {
    /* This many suit work that is mostly waiting, for a server perhaps, whatever the cores. */
    PARALLEL_WAITING_THREADS = 16
};

/* `thread` is below the number of threads that were asked for, and is 0 on the caller's own. */
typedef bool parallel_visitor(void *context, unsigned thread, uint64_t item, struct error *error);

/*
 * Visits the items below `count`, which are begun in order, on up to `threads` threads. All loops
 * of a process together start no more than 64, and the caller works alone if none can be
 * had. No visit begins after one has failed, and the error is that of the lowest item.
 */
bool parallel_for(unsigned threads, uint64_t count, parallel_visitor *visit, void *context,
                  struct error *error);
