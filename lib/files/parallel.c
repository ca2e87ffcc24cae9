#include "files/parallel.h"

#include <stdatomic.h>

#include "base/memory.h"
#include "base/workers.h"

/* Loops run on several workers at once, and within each other, so the limit is for all of them. */
enum {
    HELPERS_MAX = 64
};

struct shared_loop {
    parallel_visitor *visit;
    void *context;
    atomic_uint_least64_t next;
    atomic_uint_least64_t end; /* It falls to an item that fails. */
    atomic_uint numbered;      /* The number of started threads that have taken a number. */
    pthread_mutex_t lock;      /* It guards `error`, and changes of `end`. */
    struct error *error;
};

static atomic_uint threads_in_process;

static void visit_items(struct shared_loop *loop, unsigned thread)
{
    struct error error;

    for (uint64_t item; (item = loop->next++) < loop->end;) {
        if (loop->visit(loop->context, thread, item, &error))
            continue;
        pthread_mutex_lock(&loop->lock);
        if (item < loop->end) {
            loop->end = item;
            *loop->error = error;
        }
        pthread_mutex_unlock(&loop->lock);
    }
}

static void *help(void *argument)
{
    struct shared_loop *loop = argument;

    visit_items(loop, ++loop->numbered);
    return NULL;
}

static bool start_helper(struct shared_loop *loop, pthread_t *thread)
{
    struct error ignored; /* With fewer threads it only takes longer. */

    if (threads_in_process++ < HELPERS_MAX && workers_start_thread(thread, help, loop, &ignored))
        return true;
    threads_in_process--;
    return false;
}

bool parallel_for(unsigned threads, uint64_t count, parallel_visitor *visit, void *context,
                  struct error *error)
{
    struct shared_loop loop = {.visit = visit,
                               .context = context,
                               .end = count,
                               .lock = PTHREAD_MUTEX_INITIALIZER,
                               .error = error};
    pthread_t helpers[HELPERS_MAX];
    size_t started = 0;

    while (started + 1 < MIN(threads, count) && started < COUNT_OF(helpers) &&
           loop.next < loop.end && start_helper(&loop, &helpers[started]))
        started++;
    visit_items(&loop, 0);
    for (; started > 0; threads_in_process--)
        (void)pthread_join(helpers[--started], NULL); /* It cannot fail for a thread of ours. */
    return loop.end == count;
}
