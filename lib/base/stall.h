/* Tells a disk that is dead from one that is only busy. */
#pragma once

#include <stdbool.h>

#include "base/clock.h"

/* A disk gets this many timeouts to make any progress. */
enum {
    DISK_PATIENCE = 30
};

/*
 * It starts as all zeros. It counts calls and reads no clock, so a pause of this process adds
 * nothing.
 */
struct stall_detector {
    uint64_t progress_count;
    micros idle_for;
};

/*
 * Call this every `interval`, with a count that grows whenever the disk gets work done. Returns
 * true once the disk has been busy without progress for DISK_PATIENCE timeouts.
 */
static inline bool stall_check(struct stall_detector *detector, bool busy, uint64_t progress_count,
                               micros interval, micros timeout)
{
    detector->idle_for =
        busy && progress_count == detector->progress_count ? detector->idle_for + interval : 0;
    detector->progress_count = progress_count;
    return detector->idle_for >= DISK_PATIENCE * timeout;
}
