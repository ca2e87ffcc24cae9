/*
 * Threads for whatever would block the loop or keep it busy. All calls are made on the loop, except
 * for workers_report.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "base/loop.h"

enum {
    WORKERS_MAX = 64
};

struct workers;

/* The caller owns a task, and leaves it alone from its submission until `done`. */
struct task {
    void (*run)(struct task *task, unsigned worker); /* Called on thread number `worker`. */
    void (*done)(struct task *task);                 /* Called on the loop, after `run`. */
    bool is_brief; /* It never waits, not even for a disk. Such tasks go before all others. */

    /*
     * While `awaited` holds epoll events, a brief task waits for one of them on `fd`. It is cleared
     * before `run`, which may set it to be run again. See workers_watch.
     */
    int fd;
    uint32_t awaited;

    /* The rest is private, and must be zero when the task is first submitted. */
    pthread_mutex_t watching;
    STAILQ_ENTRY(task) link;
};

/* With `count` 1, tasks run in the order of submission. `done` comes from the loop's own thread. */
struct workers *workers_create(struct loop *loop, unsigned count, struct error *error);

/*
 * Creates workers for a flow of blocks, in which switching threads would cost much of the time. A
 * worker that has run a task stands in for the loop's thread if it can, to call `done` and begin
 * what follows. Unless there is only one, one of them is always kept for brief tasks.
 */
struct workers *workers_create_for_blocks(struct loop *loop, unsigned count, struct error *error);

/* Returns how many tasks that are not brief can run at the same time. */
unsigned workers_slow_max(const struct workers *workers);

/* Lets tasks wait for `fd`, one at a time, until it is closed. */
bool workers_watch(struct workers *workers, int fd, struct error *error);

void workers_submit(struct workers *workers, struct task *task);

/* Submits a task that needs what the worker now standing in, if there is one, has in its cache. */
void workers_submit_here(struct workers *workers, struct task *task);

/*
 * Lets a task that is still running tell the loop of its progress. `news` is not run, but its
 * `done` is called before the task's own. Brief tasks that this leads to may run before the call
 * returns.
 */
void workers_report(struct workers *workers, unsigned worker, struct task *news);

/* Returns the number of tasks that are submitted and not yet done, without the brief ones. */
size_t workers_pending(const struct workers *workers);

/* Returns the number of tasks done so far, without the brief ones. */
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
