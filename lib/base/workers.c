/*
 * Idle workers all wait on one epoll, for a descriptor that a task awaits or for the bell. Linux
 * wakes the one that came last, so only as many threads are in use as the work needs.
 */
#include "base/workers.h"

#include <errno.h>
#include <signal.h>
#include <sys/eventfd.h>

#include "base/io.h"
#include "base/memory.h"

enum {
    KEPT_MAX = 2 /* This is enough to send a block to both children in a tree. */
};

STAILQ_HEAD(task_list, task);

/* Apart from `thread`, only the worker itself uses this. */
struct worker {
    struct workers *workers;
    pthread_t thread;
    struct task_list kept;     /* What it has submitted for itself, and will run next. */
    struct task_list to_watch; /* What it has submitted to wait for a descriptor. */
    unsigned kept_count;
};

struct workers {
    struct loop *loop;
    int epoll;
    int bell; /* An eventfd. Each write wakes one idle worker, unless one is waking already. */
    atomic_uint watches; /* See watch_for. */
    bool may_stand_in;
    unsigned slow_max;           /* The most tasks that are not brief, and run at the same time. */
    pthread_mutex_t standing_in; /* Workers queue here, so that they never find each other in. */

    pthread_mutex_t lock; /* It guards the fields from `brief` to `stopping`. */
    struct task_list brief;
    struct task_list slow;
    struct task_list finished;
    unsigned slow_running;
    unsigned idle;
    bool stopping;

    /* These are used only on the loop. */
    struct wakeup wakeup;
    struct worker *stand_in; /* The worker that holds the loop's lock, or NULL. */
    size_t pending;
    uint64_t completed;
    unsigned count;
    struct worker threads[];
};

bool workers_start_thread(pthread_t *thread, void *(*run)(void *), void *argument,
                          struct error *error)
{
    sigset_t all, saved;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    int code = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    errno = code;
    return code == 0 || FAIL_ERRNO(error, "cannot start a thread");
}

bool workers_join_thread(pthread_t thread, micros patience)
{
    struct timespec deadline = clock_timespec(clock_read(CLOCK_REALTIME) + patience);

    return pthread_timedjoin_np(thread, NULL, &deadline) == 0;
}

static void ring_bell(const struct workers *workers)
{
    (void)eventfd_write(workers->bell, 1); /* This fails only after 2^64 rings. */
}

static bool may_start_slow(const struct workers *workers)
{
    return workers->slow_running < workers->slow_max;
}

/* Releases the lock, and wakes an idle worker if there is a task for it. */
static void unlock_and_share(struct workers *workers)
{
    bool has_task = !STAILQ_EMPTY(&workers->brief) ||
                    (!STAILQ_EMPTY(&workers->slow) && may_start_slow(workers));
    bool must_ring = workers->idle > 0 && (has_task || workers->stopping);

    pthread_mutex_unlock(&workers->lock);
    if (must_ring)
        ring_bell(workers);
}

static struct task *take_first(struct task_list *list)
{
    struct task *task = STAILQ_FIRST(list);

    if (task)
        STAILQ_REMOVE_HEAD(list, link);
    return task;
}

static void enqueue(struct workers *workers, struct task *task)
{
    STAILQ_INSERT_TAIL(task->is_brief ? &workers->brief : &workers->slow, task, link);
}

/*
 * Another worker may take the task before the system call has returned. `watches` publishes the
 * task to that one, and `watching` keeps the task from ending, and its descriptor from being
 * closed, until then. If the descriptor cannot be watched, the task runs at once, and finds out for
 * itself.
 */
static void watch_for(struct workers *workers, struct task *task)
{
    struct epoll_event event = {task->awaited | EPOLLONESHOT, {.ptr = task}};

    pthread_mutex_lock(&task->watching);
    workers->watches++;
    bool is_watched = epoll_ctl(workers->epoll, EPOLL_CTL_MOD, task->fd, &event) == 0;
    pthread_mutex_unlock(&task->watching);
    if (is_watched)
        return;
    pthread_mutex_lock(&workers->lock);
    enqueue(workers, task);
    unlock_and_share(workers);
}

static void collect(void *context)
{
    struct workers *workers = context;
    struct task_list finished = STAILQ_HEAD_INITIALIZER(finished);

    pthread_mutex_lock(&workers->lock);
    STAILQ_CONCAT(&finished, &workers->finished);
    pthread_mutex_unlock(&workers->lock);

    FOR_EACH_SAFE (STAILQ, task, &finished, link) {
        workers->pending -= !task->is_brief;
        workers->completed += !task->is_brief;
        task->done(task);
    }
}

static void collect_as_stand_in(void *context)
{
    struct worker *worker = context;

    worker->workers->stand_in = worker;
    collect(worker->workers);
}

static void end_standing_in(void *context)
{
    ((struct worker *)context)->workers->stand_in = NULL;
}

static bool stand_in(struct worker *worker)
{
    struct workers *workers = worker->workers;

    pthread_mutex_lock(&workers->standing_in);
    bool stood_in = loop_stand_in(workers->loop, collect_as_stand_in, end_standing_in, worker);
    pthread_mutex_unlock(&workers->standing_in);

    /* This may wake other workers, and so is left until the loop is free for them. */
    for (struct task *task; (task = take_first(&worker->to_watch));)
        watch_for(workers, task);
    return stood_in;
}

/* Has the task's `done` called, after that of all tasks that have finished before. */
static void finish(struct worker *worker, struct task *task, bool ends_slow_task)
{
    struct workers *workers = worker->workers;

    pthread_mutex_lock(&workers->lock);
    workers->slow_running -= ends_slow_task;
    STAILQ_INSERT_TAIL(&workers->finished, task, link);
    pthread_mutex_unlock(&workers->lock);
    if (!workers->may_stand_in || !stand_in(worker))
        wakeup_signal(&workers->wakeup);
}

static void run(struct worker *worker, struct task *task)
{
    task->awaited = 0;
    task->run(task, (unsigned)(worker - worker->workers->threads));
    pthread_mutex_lock(&task->watching);
    pthread_mutex_unlock(&task->watching);
    if (task->awaited)
        watch_for(worker->workers, task);
    else
        finish(worker, task, !task->is_brief);
}

/*
 * Takes the worker's next kept task, if it may run that now. It keeps no others during a slow one,
 * which could hold them up for any time. The caller holds the lock.
 */
static struct task *take_kept(struct worker *worker, bool only_brief)
{
    struct workers *workers = worker->workers;
    struct task *task = take_first(&worker->kept);

    if (task && task->is_brief) {
        worker->kept_count--;
        return task;
    }
    if (task && (only_brief || !may_start_slow(workers))) {
        enqueue(workers, task);
        task = NULL;
    }
    for (struct task *other; (other = take_first(&worker->kept));)
        enqueue(workers, other);
    worker->kept_count = 0;
    return task;
}

/* Waits with the lock released. Returns a task whose descriptor is ready, or NULL for the bell. */
static struct task *await_event(struct workers *workers)
{
    struct epoll_event event;

    workers->idle++;
    pthread_mutex_unlock(&workers->lock);
    int count = epoll_wait(workers->epoll, &event, 1, -1); /* It can only be interrupted. */
    pthread_mutex_lock(&workers->lock);
    workers->idle--;
    (void)atomic_load(&workers->watches);
    return count == 1 && !workers->stopping ? event.data.ptr : NULL;
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    struct workers *workers = worker->workers;

    pthread_mutex_lock(&workers->lock);
    while (!workers->stopping) {
        struct task *task = take_kept(worker, false);

        if (!task)
            task = take_first(&workers->brief);
        if (!task && may_start_slow(workers))
            task = take_first(&workers->slow);
        if (!task && !(task = await_event(workers)))
            continue;
        workers->slow_running += !task->is_brief;
        unlock_and_share(workers);
        run(worker, task);
        pthread_mutex_lock(&workers->lock);
    }
    unlock_and_share(workers);
    return NULL;
}

void workers_report(struct workers *workers, unsigned worker, struct task *news)
{
    struct worker *self = &workers->threads[worker];

    news->is_brief = true;
    finish(self, news, false);
    for (;;) {
        pthread_mutex_lock(&workers->lock);
        struct task *task = take_kept(self, true);
        unlock_and_share(workers);
        if (!task)
            return;
        run(self, task);
    }
}

static bool open_epoll(struct workers *workers, struct error *error)
{
    /* Every write is a new edge, so the bell never has to be read. */
    struct epoll_event rung = {.events = EPOLLIN | EPOLLET};

    workers->epoll = epoll_create1(EPOLL_CLOEXEC);
    workers->bell = workers->epoll < 0 ? -1 : eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return (workers->bell >= 0 &&
            epoll_ctl(workers->epoll, EPOLL_CTL_ADD, workers->bell, &rung) == 0) ||
           FAIL_ERRNO(error, "cannot create an event descriptor");
}

static struct workers *create(struct loop *loop, unsigned count, bool for_blocks,
                              struct error *error)
{
    struct workers *workers =
        memory_allocate(1, sizeof *workers + count * sizeof *workers->threads, error);

    if (!workers)
        return NULL;
    workers->loop = loop;
    workers->may_stand_in = for_blocks;
    workers->slow_max = for_blocks && count > 1 ? count - 1 : count;
    workers->lock = workers->standing_in = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    STAILQ_INIT(&workers->brief);
    STAILQ_INIT(&workers->slow);
    STAILQ_INIT(&workers->finished);

    bool ok =
        open_epoll(workers, error) && wakeup_start(&workers->wakeup, loop, collect, workers, error);
    while (ok && workers->count < count) {
        struct worker *worker = &workers->threads[workers->count];

        worker->workers = workers;
        STAILQ_INIT(&worker->kept);
        STAILQ_INIT(&worker->to_watch);
        ok = workers_start_thread(&worker->thread, work, worker, error);
        workers->count += ok;
    }
    if (ok)
        return workers;
    workers_destroy(workers, SECOND);
    return NULL;
}

struct workers *workers_create(struct loop *loop, unsigned count, struct error *error)
{
    return create(loop, count, false, error);
}

struct workers *workers_create_for_blocks(struct loop *loop, unsigned count, struct error *error)
{
    return create(loop, count, true, error);
}

unsigned workers_slow_max(const struct workers *workers)
{
    return workers->slow_max;
}

/* A hang-up before the first task waits has no task to name, and passes for the bell. */
bool workers_watch(struct workers *workers, int fd, struct error *error)
{
    return epoll_ctl(workers->epoll, EPOLL_CTL_ADD, fd,
                     &(struct epoll_event){.events = EPOLLONESHOT}) == 0 ||
           FAIL_ERRNO(error, "cannot watch a descriptor");
}

void workers_submit(struct workers *workers, struct task *task)
{
    workers->pending += !task->is_brief;
    if (task->awaited && workers->stand_in) {
        STAILQ_INSERT_TAIL(&workers->stand_in->to_watch, task, link);
    } else if (task->awaited) {
        watch_for(workers, task);
    } else {
        pthread_mutex_lock(&workers->lock);
        enqueue(workers, task);
        /* A stand-in may be free to run the task itself, and otherwise rings soon. */
        if (workers->stand_in)
            pthread_mutex_unlock(&workers->lock);
        else
            unlock_and_share(workers);
    }
}

void workers_submit_here(struct workers *workers, struct task *task)
{
    struct worker *worker = workers->stand_in;

    if (!worker || worker->kept_count == KEPT_MAX || task->awaited) {
        workers_submit(workers, task);
        return;
    }
    workers->pending += !task->is_brief;
    worker->kept_count++;
    STAILQ_INSERT_TAIL(&worker->kept, task, link);
}

size_t workers_pending(const struct workers *workers)
{
    return workers->pending;
}

uint64_t workers_completed(const struct workers *workers)
{
    return workers->completed;
}

bool workers_destroy(struct workers *workers, micros patience)
{
    if (!workers)
        return true;
    pthread_mutex_lock(&workers->lock);
    workers->stopping = true;
    unlock_and_share(workers); /* Each worker that ends wakes the next. */

    for (unsigned i = 0; i < workers->count; i++) {
        if (!workers_join_thread(workers->threads[i].thread, patience)) {
            watch_stop(&workers->wakeup.watch);
            return false;
        }
    }
    wakeup_stop(&workers->wakeup);
    io_close(&workers->epoll);
    io_close(&workers->bell);
    free(workers);
    return true;
}
