#include "api/support/progress.h"

#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/workers.h"

/* For this long after a caller has spun, the thread stays out of its way. */
#define NAP MILLISECOND
#define SLEEP_MAX (60 * SECOND)

enum {
    SPINS_PER_TURN = 16
};

static struct timespec to_timespec(micros time)
{
    return (struct timespec){time / SECOND, time % SECOND * 1000};
}

static void turn(struct progress *progress, bool timers_only)
{
    struct error error;

    if (!loop_turn(progress->config.loop, timers_only, &error))
        progress->config.aborted(progress->config.context, &error);
}

/* Whatever goes wrong here only makes for an early turn. */
static void sleep_until(struct progress *progress, micros time)
{
    struct pollfd sources[] = {{progress->nudge, POLLIN, 0},
                               {loop_descriptor(progress->config.loop), POLLIN, 0}};
    struct timespec span = to_timespec(MIN(MAX(time - clock_now(), 0), SLEEP_MAX));

    if (ppoll(sources, COUNT_OF(sources), &span, NULL) > 0 && sources[0].revents)
        (void)eventfd_read(progress->nudge, &(eventfd_t){0});
    while (clock_now() - progress->spun_at < NAP)
        (void)usleep(NAP);
}

static void *keep_turning(void *argument)
{
    struct progress *progress = argument;

    progress_lock(progress);
    while (progress->running) {
        turn(progress, false);

        micros time = progress->wakes_at = loop_next_due(progress->config.loop);
        pthread_mutex_unlock(&progress->lock);
        sleep_until(progress, time);
        progress_lock(progress);
    }
    pthread_mutex_unlock(&progress->lock);
    return NULL;
}

static void nudge(struct progress *progress)
{
    progress->wakes_at = INT64_MIN;
    (void)eventfd_write(progress->nudge, 1); /* fails only if it is readable already */
}

/* Does what the caller has made due, and wakes the thread if it would sleep past the rest. */
static void hand_over(struct progress *progress)
{
    turn(progress, true);
    if (loop_next_due(progress->config.loop) < progress->wakes_at)
        nudge(progress);
}

bool progress_start(struct progress *progress, const struct progress_config *config,
                    struct error *error)
{
    *progress = (struct progress){.config = *config,
                                  .lock = PTHREAD_MUTEX_INITIALIZER,
                                  .changed = PTHREAD_COND_INITIALIZER,
                                  .nudge = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    if (progress->nudge < 0)
        return FAIL_ERRNO(error, "cannot create an eventfd");
    progress->running = true;
    if (workers_start_thread(&progress->thread, keep_turning, progress, error))
        return true;
    progress->running = false;
    close(progress->nudge);
    return false;
}

void progress_stop(struct progress *progress)
{
    if (!progress->running)
        return;
    progress_lock(progress);
    progress->running = false;
    nudge(progress);
    pthread_mutex_unlock(&progress->lock);
    pthread_join(progress->thread, NULL);
    close(progress->nudge);
}

void progress_lock(struct progress *progress)
{
    pthread_mutex_lock(&progress->lock);
}

void progress_unlock(struct progress *progress)
{
    hand_over(progress);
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
    turn(progress, false);
    progress_unlock(progress);
    sched_yield();
    progress_lock(progress);
}

void progress_wait(struct progress *progress, micros deadline)
{
    uint64_t changes = progress->changes;
    struct timespec until = to_timespec(deadline);

    hand_over(progress);
    if (progress->changes != changes)
        return;
    if (progress->config.busy_poll)
        progress_poll(progress);
    else
        pthread_cond_clockwait(&progress->changed, &progress->lock, CLOCK_MONOTONIC, &until);
}

void progress_notify(struct progress *progress)
{
    progress->changes++;
    pthread_cond_broadcast(&progress->changed);
}
