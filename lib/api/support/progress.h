/*
 * Keeps a context's loop turning, whose lock guards the whole context.
 *
 * A caller that waits turns the loop itself, so that what it waits for wakes one thread and not
 * two. A caller also runs the timers that it has made due before it unlocks. A background thread
 * turns the loop while the program computes. It takes over a millisecond after the last wait, since
 * the next one often follows at once.
 */
#pragma once

#include <pthread.h>

#include "links/links.h"

struct progress_config {
    struct loop *loop;
    struct links *links;
    bool busy_poll;
    void (*aborted)(void *context, const struct error *cause); /* Called after a loop_abort. */
    void *context;
};

/* Who is asleep in the loop, waiting for its events. */
enum sleeper {
    SLEEPER_NONE,
    SLEEPER_THREAD,
    SLEEPER_CALLER,
};

struct progress {
    struct progress_config config;
    pthread_cond_t changed;
    uint64_t changes; /* The number of calls of progress_notify so far. */
    enum sleeper sleeper;
    unsigned waiters;   /* The callers that are in progress_wait, and have released the lock. */
    micros waits_began; /* When the first wait since the last progress_unlock began, or 0. */
    _Atomic micros waited_at; /* When a caller last waited, or polled busily. */
    unsigned spins;           /* The number of busy polls so far. */

    pthread_t thread;
    bool running;
    bool is_parked; /* The thread waits for `unparked`, since a caller is in a long wait. */
    pthread_cond_t unparked;
};

/* Starts the background thread. */
bool progress_start(struct progress *progress, const struct progress_config *config,
                    struct error *error);

/* Joins the thread, if it was started. The caller must not hold the lock. */
void progress_stop(struct progress *progress);

/* Whatever the loop touches may be used only between these calls. Unlocking runs due timers. */
void progress_lock(struct progress *progress);
void progress_unlock(struct progress *progress);

/* Releases the lock until progress_notify or `deadline`. It may also return for no reason. */
void progress_wait(struct progress *progress, micros deadline);

/* Wakes all callers of progress_wait. The caller holds the lock. */
void progress_notify(struct progress *progress);

/* Handles what has arrived, unless another thread is about to. It may release the lock. */
void progress_poll(struct progress *progress);
