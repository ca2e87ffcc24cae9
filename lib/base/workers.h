/* A few threads for whatever would block the loop or keep it busy. */
#pragma once

#include <pthread.h>

#include "base/loop.h"

enum {
    WORKERS_MAX = 8
};

struct workers;

/* The caller owns a task, and leaves it alone from workers_submit until `done`. */
struct task {
    void (*run)(struct task *task, unsigned worker); /* Called on thread number `worker`. */
    void (*done)(struct task *task);                 /* Called on the loop, after `run`. */
    STAILQ_ENTRY(task) link;
};

/* Returns a number of threads that suits this host, from 2 to WORKERS_MAX. */
unsigned workers_suggested(void);

/* With `count` 1, tasks run in the order of submission. */
struct workers *workers_create(struct loop *loop, unsigned count, struct error *error);
void workers_submit(struct workers *workers, struct task *task);

/* Returns the number of tasks that are submitted and not yet done. */
size_t workers_pending(const struct workers *workers);

/* Returns the number of tasks done so far. */
uint64_t workers_completed(const struct workers *workers);

/*
 * Drops the tasks that have not begun, waits up to `patience` for each of the others, and calls no
 * more `done`. Returns false if a task is stuck, as on a dead disk. Then nothing that the task uses
 * may be freed.
 */
bool workers_destroy(struct workers *workers, micros patience);

/* Starts a thread that takes no signals. */
bool workers_start_thread(pthread_t *thread, void *(*run)(void *), void *argument,
                          struct error *error);

/* Returns false if the thread is still running after `patience`. */
bool workers_join_thread(pthread_t thread, micros patience);
