/*
 * Keeps a context's loop turning, whose lock guards the whole context. A background
 * thread turns the loop. A caller also runs the timers that it has made due before it unlocks,
 * which spares a send the switch to that thread. With busy polling, waiting callers turn the loop.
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

struct progress {
    struct progress_config config;
    pthread_cond_t changed;
    uint64_t changes; /* The number of calls of progress_notify so far. */
    pthread_t thread;
    bool running;
    unsigned spins;         /* The number of busy polls so far. */
    _Atomic micros spun_at; /* When a busy-polling caller last turned the loop. */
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

/* Polls the network once if busy polling is on. It may release the lock meanwhile. */
void progress_poll(struct progress *progress);
