#include "api/support/progress.h"

#include <sched.h>
#include <unistd.h>

#include "base/workers.h"

/* The thread leaves the lock alone for this long after a caller has waited. */
#define BACKOFF MILLISECOND
#define PARKING_MAX (60 * SECOND)

enum {
    SPINS_PER_TURN = 16 /* Only one busy poll in this many turns the whole loop. */
};

static void turn_loop(struct progress *progress, bool timers_only)
{
    struct error error;

    if (!loop_turn(progress->config.loop, timers_only, &error))
        progress->config.aborted(progress->config.context, &error);
}

static void sleep_and_turn(struct progress *progress, enum sleeper who)
{
    progress->sleeper = who;
    loop_sleep(progress->config.loop);
    progress_lock(progress);
    progress->sleeper = SLEEPER_NONE;
    turn_loop(progress, false);
}

static bool has_just_waited(const struct progress *progress)
{
    return clock_now() - progress->waited_at < BACKOFF;
}

/* Lets one of the callers that wait take the place of the last sleeper. */
static void hand_over(struct progress *progress)
{
    if (progress->waiters > 0 && progress->sleeper == SLEEPER_NONE)
        pthread_cond_signal(&progress->changed);
}

static void *run_thread(void *argument)
{
    struct progress *progress = argument;

    progress_lock(progress);
    while (progress->running) {
        hand_over(progress);
        if (progress->waiters > 0 && clock_now() - progress->waits_began >= BACKOFF) {
            progress->is_parked = true;
            loop_await(progress->config.loop, &progress->unparked, clock_now() + PARKING_MAX);
        } else if (progress->waiters > 0 || has_just_waited(progress)) {
            loop_unlock(progress->config.loop);
            do
                (void)usleep(BACKOFF);
            while (progress->config.busy_poll && has_just_waited(progress));
            progress_lock(progress);
        } else {
            sleep_and_turn(progress, SLEEPER_THREAD);
        }
    }
    loop_unlock(progress->config.loop);
    return NULL;
}

/* Makes the condition's deadlines those of clock_now. None of these calls can fail in glibc. */
static void init_condition(pthread_cond_t *condition)
{
    pthread_condattr_t attributes;

    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

bool progress_start(struct progress *progress, const struct progress_config *config,
                    struct error *error)
{
    *progress = (struct progress){.config = *config, .running = true};
    init_condition(&progress->changed);
    init_condition(&progress->unparked);
    if (workers_start_thread(&progress->thread, run_thread, progress, error))
        return true;
    progress->running = false;
    return false;
}

void progress_stop(struct progress *progress)
{
    if (!progress->running)
        return;
    progress_lock(progress);
    progress->running = false;
    pthread_cond_signal(&progress->unparked);
    loop_wake(progress->config.loop);
    loop_unlock(progress->config.loop);
    pthread_join(progress->thread, NULL);
}

void progress_lock(struct progress *progress)
{
    loop_lock(progress->config.loop);
}

void progress_unlock(struct progress *progress)
{
    turn_loop(progress, true);
    hand_over(progress);
    if (progress->waiters == 0)
        progress->waits_began = 0;
    if (progress->is_parked && progress->waiters == 0) {
        progress->is_parked = false;
        pthread_cond_signal(&progress->unparked);
    }
    loop_unlock(progress->config.loop);
}

static void spin(struct progress *progress)
{
    links_poll(progress->config.links);
    if (++progress->spins % SPINS_PER_TURN > 0)
        return;
    progress->waited_at = clock_now();
    turn_loop(progress, false);
    progress_unlock(progress);
    sched_yield();
    progress_lock(progress);
}

void progress_poll(struct progress *progress)
{
    if (progress->config.busy_poll)
        spin(progress);
    else if (progress->sleeper == SLEEPER_NONE)
        turn_loop(progress, false);
}

static void do_nothing(void *context)
{
}

static void sleep_as_caller(struct progress *progress, micros deadline)
{
    struct timer alarm;

    timer_init(&alarm, progress->config.loop, do_nothing, NULL);
    timer_start(&alarm, deadline - clock_now());
    sleep_and_turn(progress, SLEEPER_CALLER);
    timer_stop(&alarm);
}

void progress_wait(struct progress *progress, micros deadline)
{
    uint64_t changes = progress->changes;

    turn_loop(progress, true);
    if (progress->changes != changes)
        return;
    if (progress->config.busy_poll) {
        spin(progress);
        return;
    }
    if (progress->waits_began == 0)
        progress->waits_began = clock_now();
    progress->waiters++;
    if (progress->sleeper == SLEEPER_NONE)
        sleep_as_caller(progress, deadline);
    else
        loop_await(progress->config.loop, &progress->changed, deadline);
    progress->waiters--;
    progress->waited_at = clock_now();
}

void progress_notify(struct progress *progress)
{
    progress->changes++;
    pthread_cond_broadcast(&progress->changed);
    if (progress->sleeper == SLEEPER_CALLER)
        loop_wake(progress->config.loop);
}
