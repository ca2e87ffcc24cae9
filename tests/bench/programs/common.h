/* What the benchmark's programs share. */
#pragma once

#include <time.h>

enum {
    WARM_TRIPS = 2000,
    TIMED_TRIPS = 50000,
};

static inline double seconds_now(void)
{
    struct timespec now = {0};

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}
