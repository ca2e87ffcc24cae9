#include "base/loop.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/io.h"
#include "base/memory.h"

#define SLEEP_MAX (60 * SECOND)
#define AWAKE INT64_MIN

enum {
    EVENTS_PER_BATCH = 256,
    BATCHES_PER_TURN = 32,
    TIMERS_PER_TURN = 4096, /* A timer that keeps re-arming must not starve descriptors. */
};

struct loop {
    pthread_mutex_t lock;
    int alarm;       /* An eventfd that ends loop_sleep. A turn could consume a wakeup instead. */
    micros wakes_at; /* When the sleeper will wake if nothing happens, or AWAKE. */
    bool has_sleeper;
    int epoll;
    struct epoll_event events[EVENTS_PER_BATCH];
    int event_count;
    TAILQ_HEAD(timer_list, timer) timers; /* Sorted by `due`, which is 0 for timer_soon. */
    bool quitting;
    bool aborted;
    struct error cause;
};

struct loop *loop_create(struct error *error)
{
    struct loop *loop = memory_allocate(1, sizeof *loop, error);

    if (!loop)
        return NULL;
    TAILQ_INIT(&loop->timers);
    loop->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    loop->wakes_at = AWAKE;
    loop->epoll = epoll_create1(EPOLL_CLOEXEC);
    loop->alarm = loop->epoll < 0 ? -1 : eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (loop->alarm < 0) {
        error_set_errno(error, "cannot create an event loop");
        loop_destroy(loop);
        return NULL;
    }
    return loop;
}

void loop_destroy(struct loop *loop)
{
    if (!loop)
        return;
    io_close(&loop->epoll);
    io_close(&loop->alarm);
    free(loop);
}

void loop_quit(struct loop *loop)
{
    loop->quitting = true;
}

void loop_abort(struct loop *loop, const struct error *cause)
{
    if (!loop->aborted)
        loop->cause = *cause;
    loop->aborted = loop->quitting = true;
}

static void abort_with_errno(struct loop *loop, const char *what)
{
    struct error error;

    error_set_errno(&error, "%s", what);
    loop_abort(loop, &error);
}

/* Returns when the next turn is needed, unless an event comes first. */
static micros next_due(const struct loop *loop)
{
    if (loop->quitting)
        return 0;
    return TAILQ_EMPTY(&loop->timers) ? INT64_MAX : TAILQ_FIRST(&loop->timers)->due;
}

/* Returns whether the sleeper must be woken, which the caller then does. */
static bool would_oversleep(struct loop *loop)
{
    if (next_due(loop) >= loop->wakes_at)
        return false;
    loop->wakes_at = AWAKE;
    return true;
}

static void wake_sleeper(const struct loop *loop)
{
    (void)eventfd_write(loop->alarm, 1); /* It fails only if it is readable already. */
}

void loop_wake(struct loop *loop)
{
    if (loop->wakes_at != AWAKE)
        wake_sleeper(loop);
    loop->wakes_at = AWAKE;
}

void loop_lock(struct loop *loop)
{
    pthread_mutex_lock(&loop->lock);
}

/* The lock is released first, or the sleeper would wake only to wait for it. */
void loop_unlock(struct loop *loop)
{
    bool must_wake = would_oversleep(loop);

    pthread_mutex_unlock(&loop->lock);
    if (must_wake)
        wake_sleeper(loop);
}

void loop_await(struct loop *loop, pthread_cond_t *condition, micros deadline)
{
    struct timespec until = clock_timespec(deadline);

    if (would_oversleep(loop))
        wake_sleeper(loop);
    pthread_cond_timedwait(condition, &loop->lock, &until);
}

/*
 * The events themselves are fetched later, under the lock, since a stand-in may stop their watches.
 * Errors are ignored, since they only end the sleep early.
 */
void loop_sleep(struct loop *loop)
{
    struct pollfd sources[] = {{loop->alarm, POLLIN, 0}, {loop->epoll, POLLIN, 0}};
    micros due = loop->wakes_at = next_due(loop);
    struct timespec span = clock_timespec(MIN(MAX(due - clock_now(), 0), SLEEP_MAX));

    loop->has_sleeper = true;
    pthread_mutex_unlock(&loop->lock);
    if (ppoll(sources, COUNT_OF(sources), &span, NULL) > 0 && sources[0].revents)
        (void)eventfd_read(loop->alarm, &(eventfd_t){0});
}

/* Returns whether more events may be waiting. With `to_the_end`, it ignores loop_quit. */
static bool dispatch_events(struct loop *loop, bool to_the_end)
{
    loop->event_count = epoll_wait(loop->epoll, loop->events, EVENTS_PER_BATCH, 0);
    if (loop->event_count < 0 && errno != EINTR)
        abort_with_errno(loop, "cannot wait for events");
    for (int i = 0; i < loop->event_count && (to_the_end || !loop->quitting); i++) {
        struct watch *watch = loop->events[i].data.ptr;

        if (watch)
            watch->ready(watch->context);
    }

    bool full = loop->event_count == EVENTS_PER_BATCH;
    loop->event_count = 0;
    return full;
}

static void dispatch_timers(struct loop *loop)
{
    micros now = clock_now();

    for (int i = 0; i < TIMERS_PER_TURN && !loop->quitting; i++) {
        struct timer *timer = TAILQ_FIRST(&loop->timers);

        if (!timer || timer->due > now)
            break;
        timer_stop(timer);
        timer->fire(timer->context);
    }
}

bool loop_run(struct loop *loop, struct error *error)
{
    loop_lock(loop);
    while (!loop->quitting) {
        /*
         * All waiting events come before the timers, or a timeout would blame a host whose message
         * has arrived and is only unread.
         */
        for (int batch = 0; batch < BATCHES_PER_TURN && !loop->quitting; batch++)
            if (!dispatch_events(loop, false))
                break;
        dispatch_timers(loop);
        if (next_due(loop) > 0) {
            loop_sleep(loop);
            loop_lock(loop);
        }
    }
    loop->has_sleeper = false;
    loop->wakes_at = AWAKE;
    loop->quitting = loop->aborted;
    loop_unlock(loop);
    if (loop->aborted)
        *error = loop->cause;
    return !loop->aborted;
}

bool loop_turn(struct loop *loop, bool timers_only, struct error *error)
{
    if (!timers_only)
        dispatch_events(loop, true); /* A wakeup that is skipped is not reported again. */
    dispatch_timers(loop);

    bool aborted = loop->aborted;
    if (aborted)
        *error = loop->cause;
    loop->aborted = loop->quitting = false; /* The caller needs more turns to shut down. */
    return !aborted;
}

static struct timer *next_timer_for_stand_in(const struct loop *loop)
{
    struct timer *timer;

    TAILQ_FOREACH (timer, &loop->timers, link)
        if (timer->due != 0 || timer->fires_anywhere)
            break;
    return timer && timer->due == 0 ? timer : NULL;
}

bool loop_stand_in(struct loop *loop, loop_callback *first, loop_callback *last, void *context)
{
    if (pthread_mutex_trylock(&loop->lock) != 0)
        return false;
    if (!loop->has_sleeper || loop->quitting) {
        pthread_mutex_unlock(&loop->lock);
        return false;
    }
    first(context);
    for (int i = 0; i < TIMERS_PER_TURN && !loop->quitting; i++) {
        struct timer *timer = next_timer_for_stand_in(loop);

        if (!timer)
            break;
        timer_stop(timer);
        timer->fire(timer->context);
    }
    last(context);
    loop_unlock(loop);
    return true;
}

static bool control(struct loop *loop, int operation, struct watch *watch)
{
    struct epoll_event event = {.events = watch->events, .data.ptr = watch};

    return epoll_ctl(loop->epoll, operation, watch->fd, &event) == 0;
}

bool watch_start(struct watch *watch, struct loop *loop, int fd, uint32_t events,
                 loop_callback *ready, void *context, struct error *error)
{
    *watch = (struct watch){.fd = fd, .events = events, .ready = ready, .context = context};
    if (!control(loop, EPOLL_CTL_ADD, watch))
        return FAIL_ERRNO(error, "cannot watch a descriptor");
    watch->loop = loop;
    return true;
}

void watch_change(struct watch *watch, uint32_t events)
{
    if (!watch->loop || watch->events == events)
        return;
    watch->events = events;
    if (!control(watch->loop, EPOLL_CTL_MOD, watch))
        abort_with_errno(watch->loop, "cannot watch a descriptor");
}

void watch_stop(struct watch *watch)
{
    struct loop *loop = watch->loop;

    if (!loop)
        return;
    if (!control(loop, EPOLL_CTL_DEL, watch))
        abort_with_errno(loop, "cannot stop watching a descriptor");
    /* The batch that is being dispatched may still hold an event for this watch. */
    for (int i = 0; i < loop->event_count; i++)
        if (loop->events[i].data.ptr == watch)
            loop->events[i].data.ptr = NULL;
    watch->loop = NULL;
}

void watch_close(struct watch *watch)
{
    if (!watch->loop)
        return;
    watch_stop(watch);
    close(watch->fd);
}

void timer_init(struct timer *timer, struct loop *loop, loop_callback *fire, void *context)
{
    *timer = (struct timer){.loop = loop, .fire = fire, .context = context};
}

static void arm(struct timer *timer, micros due)
{
    struct timer_list *timers = &timer->loop->timers;

    timer_stop(timer);
    timer->due = due;
    timer->armed = true;

    struct timer *earlier = TAILQ_LAST(timers, timer_list);
    while (earlier && earlier->due > due)
        earlier = TAILQ_PREV(earlier, timer_list, link);
    if (earlier)
        TAILQ_INSERT_AFTER(timers, earlier, timer, link);
    else
        TAILQ_INSERT_HEAD(timers, timer, link);
}

void timer_start(struct timer *timer, micros delay)
{
    arm(timer, clock_now() + delay);
}

void timer_soon(struct timer *timer)
{
    if (!timer->armed || timer->due != 0)
        arm(timer, 0);
}

void timer_stop(struct timer *timer)
{
    if (timer->armed)
        TAILQ_REMOVE(&timer->loop->timers, timer, link);
    timer->armed = false;
}

bool wakeup_start(struct wakeup *wakeup, struct loop *loop, loop_callback *woken, void *context,
                  struct error *error)
{
    int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

    if (fd < 0)
        return FAIL_ERRNO(error, "cannot create an event descriptor");
    /* Every write is a new edge, so the counter never has to be read. */
    if (watch_start(&wakeup->watch, loop, fd, EPOLLIN | EPOLLET, woken, context, error))
        return true;
    close(fd);
    return false;
}

void wakeup_signal(struct wakeup *wakeup)
{
    (void)eventfd_write(wakeup->watch.fd, 1); /* This fails only after 2^64 signals. */
}

void wakeup_stop(struct wakeup *wakeup)
{
    watch_close(&wakeup->watch);
}
