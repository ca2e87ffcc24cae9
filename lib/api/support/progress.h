/*
 * Keeps a context's loop turning. A thread does it in the background, and callers do their own
 * part while they hold the lock, which saves a send the trip through that thread.
 */
#pragma once

#include <pthread.h>

#include "links/links.h"

struct progress_config {
    struct loop *loop;
    struct links *links;
    bool busy_poll;
    void (*aborted)(void *context, const struct error *cause); /* by loop_abort */
    void *context;
};

struct progress {
    struct progress_config config;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    uint64_t changes;
    pthread_t thread;
    int nudge; /* an eventfd; not a bell, whose ring a caller's turn could take */
    bool running;
    micros wakes_at; /* when the thread will, if nothing happens */
    unsigned spins;
    _Atomic micros spun_at;
};

bool progress_start(struct progress *progress, const struct progress_config *config,
                    struct error *error);

/* Without the lock. Does nothing unless progress_start has succeeded. */
void progress_stop(struct progress *progress);

/* Everything that the loop touches is used between these two. */
void progress_lock(struct progress *progress);
void progress_unlock(struct progress *progress);

/* Lets others in until progress_notify, or `deadline`, or for no reason. */
void progress_wait(struct progress *progress, micros deadline);
void progress_notify(struct progress *progress);

/* For calls that do not wait: a busy-polling caller has a look at the network. */
void progress_poll(struct progress *progress);
