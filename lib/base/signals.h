/* Catches the signals that end a job, and SIGCHLD, and delivers them through the event loop. */
#pragma once

#include "base/loop.h"

struct signals {
    struct wakeup wakeup;
    void (*caught)(void *context, int number);
    void *context;
};

/*
 * Calls `caught` from the loop for SIGINT, SIGTERM, SIGHUP and SIGCHLD. Call it once, before any
 * thread exists. Unless `patience` is 0, any of them but SIGCHLD also ends the process that much
 * later by signals_exit, whatever it is doing then, and even after signals_stop.
 */
bool signals_start(struct signals *signals, struct loop *loop, micros patience,
                   void (*caught)(void *context, int number), void *context, struct error *error);
void signals_stop(struct signals *signals);

/*
 * Ends the process for a signal that it has caught, so that a shell sees status 128+N. After SIGINT
 * it dies of the signal itself, because only then does a shell leave the loop or script it is in.
 */
_Noreturn void signals_exit(int number);
