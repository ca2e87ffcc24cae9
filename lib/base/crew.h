/*
 * Runs numbered tasks on several threads, for an owner that may block, as the loop's thread may
 * not. The tasks begin in the order of their numbers, from 0. The outcome is the one that a single
 * thread would give: the error of the first task that fails.
 *
 * The owner is one of the threads, and runs tasks while it waits. The others start only when tasks
 * pile up, so a crew that never has more than one starts none. All crews of a process together
 * start no more than 64. A thread that hangs on a dead disk holds up its owner, and nothing else.
 */
#pragma once

#include <stdint.h>

#include "base/error.h"

enum {
    /* This many suit work that is mostly waiting, for a server perhaps, whatever the cores. */
    CREW_WAITING_THREADS = 16
};

struct crew;

/* `thread` is below the number of threads that were asked for, and is 0 for the owner. */
typedef bool crew_task(void *context, unsigned thread, uint64_t number, struct error *error);

/* `threads` counts the owner, which is the thread that makes all the calls below. */
struct crew *crew_create(unsigned threads, crew_task *run, void *context, struct error *error);

/* Drops the tasks that have not begun, and waits for the others without a limit. Accepts NULL. */
void crew_destroy(struct crew *crew);

/* Adds `count` tasks. The latest one may stay undone until another is added, or until crew_wait. */
void crew_add(struct crew *crew, uint64_t count);

/*
 * Returns when the first `count` tasks are done, all of which must have been added. Once any task
 * has failed no more begin, and this waits for those that have, and fails.
 */
bool crew_wait(struct crew *crew, uint64_t count, struct error *error);

/* Runs the tasks below `count` with a crew that lasts only as long as the call. */
bool crew_for(unsigned threads, uint64_t count, crew_task *run, void *context, struct error *error);
