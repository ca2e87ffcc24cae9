/* Tells a disk that is dead from one that is only busy. */
#pragma once

#include <stdbool.h>

#include "base/clock.h"

/* A disk gets this many timeouts to make any progress. */
enum {
    DISK_PATIENCE = 30
};

/* All zeros to begin with. It counts ticks, which a pause of this process does not add to. */
struct stall_watch {
    uint64_t activity;
    micros idle_for;
};

/* Call it every `interval`, with a count that grows with progress. */
static inline bool stall_check(struct stall_watch *watch, bool busy, uint64_t activity,
                               micros interval, micros timeout)
{
    watch->idle_for = busy && activity == watch->activity ? watch->idle_for + interval : 0;
    watch->activity = activity;
    return watch->idle_for >= DISK_PATIENCE * timeout;
}
