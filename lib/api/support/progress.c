#include "api/support/progress.h"

#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/workers.h"

/* The thread leaves the lock alone for this long after a busy poll has turned the loop. */
#define SPIN_BACKOFF MILLISECOND
#define SLEEP_MAX (60 * SECOND)

enum {
    SPINS_PER_TURN = 16 /* Only one busy poll in this many turns the whole loop. */
};

static void turn_loop(struct progress *progress, bool timers_only)
{
    struct error error;

    if (!loop_turn(progress->config.loop, timers_only, &error))
        progress->config.aborted(progress->config.context, &error);
}

/* Sleeps until `time` or an event. Errors are ignored, since they only end the sleep early. */
static void sleep_until(struct progress *progress, micros time)
{
    struct pollfd sources[] = {{progress->wake_fd, POLLIN, 0},
                               {loop_descriptor(progress->config.loop), POLLIN, 0}};
    struct timespec span = clock_timespec(MIN(MAX(time - clock_now(), 0), SLEEP_MAX));

    if (ppoll(sources, COUNT_OF(sources), &span, NULL) > 0 && sources[0].revents)
        (void)eventfd_read(progress->wake_fd, &(eventfd_t){0});
    while (clock_now() - progress->spun_at < SPIN_BACKOFF)
        (void)usleep(SPIN_BACKOFF);
}

static void *run_thread(void *argument)
{
    struct progress *progress = argument;

    progress_lock(progress);
    while (progress->running) {
        turn_loop(progress, false);

        micros time = progress->wakes_at = loop_next_due(progress->config.loop);
        pthread_mutex_unlock(&progress->lock);
        sleep_until(progress, time);
        progress_lock(progress);
    }
    pthread_mutex_unlock(&progress->lock);
    return NULL;
}

static void wake_thread(struct progress *progress)
{
    progress->wakes_at = INT64_MIN;
    (void)eventfd_write(progress->wake_fd, 1); /* It fails only if it is readable already. */
}

/* Runs the timers that are due, and wakes the thread if it would oversleep the next one. */
static void run_due_timers(struct progress *progress)
{
    turn_loop(progress, true);
    if (loop_next_due(progress->config.loop) < progress->wakes_at)
        wake_thread(progress);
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
    *progress = (struct progress){.config = *config,
                                  .lock = PTHREAD_MUTEX_INITIALIZER,
                                  .wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    init_condition(&progress->changed);
    if (progress->wake_fd < 0)
        return FAIL_ERRNO(error, "cannot create an eventfd");
    progress->running = true;
    if (workers_start_thread(&progress->thread, run_thread, progress, error))
        return true;
    progress->running = false;
    close(progress->wake_fd);
    return false;
}

void progress_stop(struct progress *progress)
{
    if (!progress->running)
        return;
    progress_lock(progress);
    progress->running = false;
    wake_thread(progress);
    pthread_mutex_unlock(&progress->lock);
    pthread_join(progress->thread, NULL);
    close(progress->wake_fd);
}

void progress_lock(struct progress *progress)
{
    pthread_mutex_lock(&progress->lock);
}

void progress_unlock(struct progress *progress)
{
    run_due_timers(progress);
    pthread_mutex_unlock(&progress->lock);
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
    struct timespec until = clock_timespec(deadline);

    run_due_timers(progress);
    if (progress->changes != changes)
        return;
    if (progress->config.busy_poll)
        progress_poll(progress);
    else
        pthread_cond_timedwait(&progress->changed, &progress->lock, &until);
}

void progress_notify(struct progress *progress)
{
    progress->changes++;
    pthread_cond_broadcast(&progress->changed);
}
