/* How much of the machine's processors this process may use, and has wanted. */
#pragma once

#include "base/clock.h"

/* Returns how many cores it may keep busy: those of its affinity, within its container's quota. */
unsigned cpu_count(void);

/*
 * Returns for how long its threads have run or have waited for a core, summed over them. The waits
 * of threads that have ended are missing, and so are all on a kernel that does not count them.
 */
micros cpu_demand(void);
