#include "base/loop.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/memory.h"

enum {
    EVENTS_PER_BATCH = 256,
    BATCHES_PER_TURN = 32,
    TIMERS_PER_TURN = 4096, /* A timer that keeps re-arming must not starve descriptors. */
};

struct loop {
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
    loop->epoll = epoll_create1(EPOLL_CLOEXEC);
    if (loop->epoll < 0) {
        error_set_errno(error, "cannot create an event loop");
        free(loop);
        return NULL;
    }
    return loop;
}

void loop_destroy(struct loop *loop)
{
    if (loop)
        close(loop->epoll);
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

static int milliseconds_to_sleep(const struct loop *loop)
{
    const struct timer *next = TAILQ_FIRST(&loop->timers);

    if (!next)
        return -1;
    micros left = next->due - clock_now();
    return left <= 0 ? 0 : (int)MIN(left / MILLISECOND + 1, INT32_MAX);
}

/* Returns whether more events may be waiting. With `to_the_end`, it ignores loop_quit. */
static bool dispatch_events(struct loop *loop, int milliseconds, bool to_the_end)
{
    loop->event_count = epoll_wait(loop->epoll, loop->events, EVENTS_PER_BATCH, milliseconds);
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
    while (!loop->quitting) {
        bool more = dispatch_events(loop, milliseconds_to_sleep(loop), false);

        /*
         * All waiting events come before the timers, or a timeout would blame a host whose message
         * has arrived and is only unread.
         */
        for (int batch = 1; more && batch < BATCHES_PER_TURN && !loop->quitting; batch++)
            more = dispatch_events(loop, 0, false);
        dispatch_timers(loop);
    }
    loop->quitting = loop->aborted;
    if (loop->aborted)
        *error = loop->cause;
    return !loop->aborted;
}

bool loop_turn(struct loop *loop, bool timers_only, struct error *error)
{
    if (!timers_only)
        dispatch_events(loop, 0, true); /* A wakeup that is skipped is not reported again. */
    dispatch_timers(loop);

    bool aborted = loop->aborted;
    if (aborted)
        *error = loop->cause;
    loop->aborted = loop->quitting = false; /* The caller needs more turns to shut down. */
    return !aborted;
}

int loop_descriptor(const struct loop *loop)
{
    return loop->epoll;
}

micros loop_next_due(const struct loop *loop)
{
    return TAILQ_EMPTY(&loop->timers) ? INT64_MAX : TAILQ_FIRST(&loop->timers)->due;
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
