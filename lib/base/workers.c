#include "base/workers.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>

#include "base/memory.h"

STAILQ_HEAD(task_list, task);

struct workers {
    pthread_mutex_t lock; /* It guards the fields from `waiting` to `numbered`. */
    pthread_cond_t wake;
    struct task_list waiting;
    struct task_list finished;
    bool stopping;
    unsigned numbered; /* The number of threads that have taken a number. */

    struct wakeup wakeup;
    size_t pending; /* Only the loop's thread uses the counts. */
    uint64_t completed;
    unsigned count;
    pthread_t threads[WORKERS_MAX];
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

unsigned workers_suggested(void)
{
    cpu_set_t cores;

    if (sched_getaffinity(0, sizeof cores, &cores) < 0)
        return WORKERS_MAX; /* There are more cores than the set can name. */
    return (unsigned)MIN(MAX(CPU_COUNT(&cores) - 1, 2), WORKERS_MAX);
}

static void *work(void *argument)
{
    struct workers *workers = argument;

    pthread_mutex_lock(&workers->lock);
    unsigned number = workers->numbered++;
    while (!workers->stopping) {
        struct task *task = STAILQ_FIRST(&workers->waiting);

        if (!task) {
            pthread_cond_wait(&workers->wake, &workers->lock);
            continue;
        }
        STAILQ_REMOVE_HEAD(&workers->waiting, link);
        pthread_mutex_unlock(&workers->lock);
        task->run(task, number);

        pthread_mutex_lock(&workers->lock);
        bool first = STAILQ_EMPTY(&workers->finished);
        STAILQ_INSERT_TAIL(&workers->finished, task, link);
        if (first) {
            /* The lock is released first, or the loop would wake only to wait for it. */
            pthread_mutex_unlock(&workers->lock);
            wakeup_signal(&workers->wakeup);
            pthread_mutex_lock(&workers->lock);
        }
    }
    pthread_mutex_unlock(&workers->lock);
    return NULL;
}

static void collect(void *context)
{
    struct workers *workers = context;
    struct task_list finished = STAILQ_HEAD_INITIALIZER(finished);

    pthread_mutex_lock(&workers->lock);
    STAILQ_CONCAT(&finished, &workers->finished);
    pthread_mutex_unlock(&workers->lock);

    FOR_EACH_SAFE (STAILQ, task, &finished, link) {
        workers->pending--;
        workers->completed++;
        task->done(task);
    }
}

struct workers *workers_create(struct loop *loop, unsigned count, struct error *error)
{
    struct workers *workers = memory_allocate(1, sizeof *workers, error);

    if (!workers)
        return NULL;
    workers->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    workers->wake = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    STAILQ_INIT(&workers->waiting);
    STAILQ_INIT(&workers->finished);

    bool ok = wakeup_start(&workers->wakeup, loop, collect, workers, error);
    while (ok && workers->count < count) {
        ok = workers_start_thread(&workers->threads[workers->count], work, workers, error);
        workers->count += ok;
    }
    if (ok)
        return workers;
    workers_destroy(workers, SECOND);
    return NULL;
}

void workers_submit(struct workers *workers, struct task *task)
{
    workers->pending++;
    pthread_mutex_lock(&workers->lock);
    STAILQ_INSERT_TAIL(&workers->waiting, task, link);
    pthread_mutex_unlock(&workers->lock);
    pthread_cond_signal(&workers->wake);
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
    pthread_mutex_unlock(&workers->lock);
    pthread_cond_broadcast(&workers->wake);

    for (unsigned i = 0; i < workers->count; i++) {
        if (!workers_join_thread(workers->threads[i], patience)) {
            watch_stop(&workers->wakeup.watch);
            return false;
        }
    }
    wakeup_stop(&workers->wakeup);
    free(workers);
    return true;
}
