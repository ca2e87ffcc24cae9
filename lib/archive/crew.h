/*
 * Runs numbered tasks on several threads, for an owner that may block, as the loop's thread may
 * not. The tasks begin in the order of their numbers, from 0. The outcome is the one that a single
 * thread would give: the error of the first task that fails.
 *
 * The owner is one of the threads, and runs tasks while it waits. The others start only when tasks
 * pile up, so a crew that never has more than one starts none.
 */
#pragma once

#include <stdint.h>

#include "base/error.h"

struct crew;

typedef bool crew_task(void *context, uint64_t number, struct error *error);

/* `threads` counts the owner, which is the thread that makes all the calls below. */
struct crew *crew_create(unsigned threads, crew_task *run, void *context, struct error *error);

/* Drops the tasks that have not begun, and waits for the others without a limit. Accepts NULL. */
void crew_destroy(struct crew *crew);

/* Adds the next task. The latest one may stay undone until another is added, or until crew_wait. */
void crew_add(struct crew *crew);

/*
 * Returns when the first `count` tasks are done, all of which must have been added. Once any task
 * has failed no more begin, and this waits for those that have, and fails.
 */
bool crew_wait(struct crew *crew, uint64_t count, struct error *error);
