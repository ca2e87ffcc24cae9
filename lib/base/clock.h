/* Time, as microseconds. The clock of clock_now never steps. */
#pragma once

#include <stdbool.h>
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

/* A clock that can be stopped. All zeros runs, and shows the time of clock_now. */
struct stopwatch {
    micros stopped_at; /* By clock_now, or 0 while it runs. */
    micros missed;     /* For how long it has been stopped before. */
};

static inline micros stopwatch_read(const struct stopwatch *watch)
{
    return (watch->stopped_at > 0 ? watch->stopped_at : clock_now()) - watch->missed;
}

static inline void stopwatch_set_stopped(struct stopwatch *watch, bool stopped)
{
    micros now = clock_now();

    watch->missed += watch->stopped_at > 0 ? now - watch->stopped_at : 0;
    watch->stopped_at = stopped ? now : 0;
}

static inline struct timespec clock_timespec(micros time)
{
    return (struct timespec){time / SECOND, time % SECOND * 1000};
}

static inline double clock_seconds(micros duration)
{
    return (double)duration / (double)SECOND;
}
