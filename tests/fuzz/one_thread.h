/*
 * For fuzzers of code that has workers and timers. Linked in, it replaces the threads, the clock
 * and the random bytes, so that an input always does the same.
 */
#pragma once

#include <stdbool.h>

#include "base/clock.h"

/* Runs the tasks that have been submitted to any workers. False if there were none. */
bool run_tasks(void);

/* The clock moves only by this. */
void pass_time(micros span);
