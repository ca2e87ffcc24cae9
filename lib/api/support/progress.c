#include "api/support/progress.h"

#include <sched.h>
#include <unistd.h>

#include "base/workers.h"

/* The thread leaves the lock alone for this long after a busy poll has turned the loop. */
#define SPIN_BACKOFF MILLISECOND

enum {
    SPINS_PER_TURN = 16 /* Only one busy poll in this many turns the whole loop. */
};

static void turn_loop(struct progress *progress, bool timers_only)
{
    struct error error;

    if (!loop_turn(progress->config.loop, timers_only, &error))
        progress->config.aborted(progress->config.context, &error);
}

static void *run_thread(void *argument)
{
    struct progress *progress = argument;

    progress_lock(progress);
    while (progress->running) {
        turn_loop(progress, false);
        loop_sleep(progress->config.loop);
        while (clock_now() - progress->spun_at < SPIN_BACKOFF)
            (void)usleep(SPIN_BACKOFF);
        progress_lock(progress);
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
    loop_quit(progress->config.loop);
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
    loop_unlock(progress->config.loop);
}

void progress_poll(struct progress *progress)
{
    if (!progress->config.busy_poll)
        return;
    links_poll(progress->config.links);
    if (++progress->spins % SPINS_PER_TURN > 0)
        return;
    progress->spun_at = clock_now();
    turn_loop(progress, false);
    progress_unlock(progress);
    sched_yield();
    progress_lock(progress);
}

void progress_wait(struct progress *progress, micros deadline)
{
    uint64_t changes = progress->changes;

    turn_loop(progress, true);
    if (progress->changes != changes)
        return;
    if (progress->config.busy_poll)
        progress_poll(progress);
    else
        loop_await(progress->config.loop, &progress->changed, deadline);
}

void progress_notify(struct progress *progress)
{
    progress->changes++;
    pthread_cond_broadcast(&progress->changed);
}
