/* Time, as microseconds. The clock of clock_now never steps. */
#pragma once

#include <stdint.h>
#include <time.h>

typedef int64_t micros;

#define MILLISECOND ((micros)1000)
#define SECOND (1000 * MILLISECOND)

/* Reads any of the system's clocks, such as CLOCK_REALTIME. */
static inline micros clock_read(clockid_t clock)
{
    struct timespec now = {0};

    (void)clock_gettime(clock, &now); /* This fails only for an unknown clock. */
    return now.tv_sec * SECOND + now.tv_nsec / 1000;
}

static inline micros clock_now(void)
{
    return clock_read(CLOCK_MONOTONIC);
}

static inline struct timespec clock_timespec(micros time)
{
    return (struct timespec){time / SECOND, time % SECOND * 1000};
}

static inline double clock_seconds(micros duration)
{
    return (double)duration / (double)SECOND;
}
