/*
 * Decides whether large files are read or written through the page cache or past it, by trying
 * both during the job. Direct I/O spares the processor a copy and lets writes to one file overlap,
 * but on some file systems it is many times slower, and their kind does not tell.
 *
 * A job begins with the cache, and stays with it unless that takes a good part of its time. The
 * gauge does no I/O and reads no clock. Any thread may call it.
 */
#pragma once

#include <pthread.h>
#include <stdbool.h>

#include "base/clock.h"

/* What was measured over a stretch of the job in which one way was used. */
struct gauge_stretch {
    uint64_t bytes;
    micros elapsed;
    micros busy; /* The time in which at least one operation was running. */
};

struct gauge {
    pthread_mutex_t lock;
    bool is_direct;   /* The way that is in use. */
    bool is_trial;    /* That way is only being tried, against `before`. */
    unsigned running; /* The number of operations that have begun and not ended. */
    micros noted_at;  /* When an operation last began or ended, or 0. */
    struct gauge_stretch current, before;
    unsigned pause; /* The pause after the last trial, in times of that trial's length. */
    micros pause_left;
};

#define GAUGE_INITIALIZER ((struct gauge){.lock = PTHREAD_MUTEX_INITIALIZER})

/* Notes that an operation begins, and returns whether it should be direct. */
bool gauge_begin(struct gauge *gauge, micros now);

/* Notes that an operation has ended, which it must be told even of one that failed. */
void gauge_end(struct gauge *gauge, uint64_t bytes, micros now);
