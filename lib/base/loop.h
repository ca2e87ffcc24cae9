/*
 * The event loop, with watches on descriptors, timers and wakeups. A lock guards the loop and all
 * that its callbacks touch. The loop's own thread holds it except while it sleeps, and another
 * thread may stand in for it meanwhile. "On the loop" means with that lock held, and every call
 * here but wakeup_signal and loop_stand_in is made so. Until the loop first sleeps, and after
 * loop_run, its owner needs no lock.
 *
 * Callers own the structures, and must stop one before they free it. It is safe to stop one from
 * any callback, to stop it twice, and to stop one that is all zeros.
 */
#pragma once

#include <pthread.h>
#include <sys/epoll.h>
#include <sys/queue.h>

#include "base/clock.h"
#include "base/error.h"

struct loop;

typedef void loop_callback(void *context);

struct watch {
    struct loop *loop; /* NULL while the watch is stopped. */
    int fd;
    uint32_t events;
    loop_callback *ready;
    void *context;
};

struct timer {
    struct loop *loop;
    loop_callback *fire;
    void *context;
    bool armed;
    bool fires_anywhere; /* After timer_soon, a stand-in may fire it. Set it after timer_init. */
    micros due;
    TAILQ_ENTRY(timer) link;
};

/* Lets another thread wake the loop. Signals that come close together lead to one call. */
struct wakeup {
    struct watch watch;
};

struct loop *loop_create(struct error *error);
void loop_destroy(struct loop *loop);

/* Calls callbacks until loop_quit or loop_abort. After loop_abort it fails, with that cause. */
bool loop_run(struct loop *loop, struct error *error);

/* Ends the run. If none is under way, the next one ends before it has called anything. */
void loop_quit(struct loop *loop);

/*
 * These replace loop_run where several threads drive a loop. loop_turn dispatches what is ready and
 * never waits. With `timers_only` it makes no system call to look for events. It fails as loop_run
 * does. loop_sleep releases the lock, and returns without it when another turn is needed or after
 * loop_quit. Only one thread may sleep, and the others wake it in time when they release the lock.
 */
bool loop_turn(struct loop *loop, bool timers_only, struct error *error);
void loop_sleep(struct loop *loop);
void loop_lock(struct loop *loop);
void loop_unlock(struct loop *loop);

/* Ends the sleep of the thread that is in loop_sleep. */
void loop_wake(struct loop *loop);

/* Releases the lock until `condition` is signalled, or until `deadline` by that one's clock. */
void loop_await(struct loop *loop, pthread_cond_t *condition, micros deadline);

/*
 * If the loop's thread is asleep and the lock is free, takes that thread's place, which saves a
 * switch of threads. It calls `first`, the timers that are due and may fire anywhere, and `last`.
 * Otherwise it returns false.
 */
bool loop_stand_in(struct loop *loop, loop_callback *first, loop_callback *last, void *context);

/* Ends the run with a failure that no callback can handle. The first cause wins. */
void loop_abort(struct loop *loop, const struct error *cause);

/* Calls `ready` for as long as `fd` has one of `events`, an error or a hang-up. */
bool watch_start(struct watch *watch, struct loop *loop, int fd, uint32_t events,
                 loop_callback *ready, void *context, struct error *error);
void watch_change(struct watch *watch, uint32_t events);
void watch_stop(struct watch *watch);

/* Stops the watch and closes its descriptor, if it was started. */
void watch_close(struct watch *watch);

void timer_init(struct timer *timer, struct loop *loop, loop_callback *fire, void *context);

/* Fires once after `delay`, in place of any earlier setting. */
void timer_start(struct timer *timer, micros delay);

/* Fires when the current events have been handled, so that work can be done in batches. */
void timer_soon(struct timer *timer);
void timer_stop(struct timer *timer);

bool wakeup_start(struct wakeup *wakeup, struct loop *loop, loop_callback *woken, void *context,
                  struct error *error);
void wakeup_signal(struct wakeup *wakeup);
void wakeup_stop(struct wakeup *wakeup);
