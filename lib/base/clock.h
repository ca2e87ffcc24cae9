/* Time, as microseconds on a clock that never steps. */
#pragma once

#include <stdint.h>
#include <time.h>

typedef int64_t micros;

#define MILLISECOND ((micros)1000)
#define SECOND (1000 * MILLISECOND)

static inline micros clock_now(void)
{
    struct timespec now = {0};

    (void)clock_gettime(CLOCK_MONOTONIC, &now); /* This cannot fail for this clock. */
    return now.tv_sec * SECOND + now.tv_nsec / 1000;
}

static inline double clock_seconds(micros duration)
{
    return (double)duration / (double)SECOND;
}
