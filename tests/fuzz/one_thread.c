#include "tests/fuzz/one_thread.h"

#include <string.h>
#include <unistd.h>

#include "base/kernel.h"
#include "base/workers.h"
#include "tests/faults/wrap.h"

static STAILQ_HEAD(, task) tasks = STAILQ_HEAD_INITIALIZER(tasks);
static micros now = SECOND;

bool run_tasks(void)
{
    bool any = !STAILQ_EMPTY(&tasks);

    for (struct task *task; (task = STAILQ_FIRST(&tasks));) {
        STAILQ_REMOVE_HEAD(&tasks, link);
        task->run(task, 0);
        task->done(task);
    }
    return any;
}

void pass_time(micros span)
{
    now += span;
}

WRAP(struct workers *, workers_create, struct loop *loop, unsigned count, struct error *error)
{
    return (struct workers *)&tasks;
}

WRAP(struct workers *, workers_create_for_blocks, struct loop *loop, unsigned count,
     struct error *error)
{
    return (struct workers *)&tasks;
}

WRAP(void, workers_report, struct workers *workers, unsigned worker, struct task *news)
{
    news->done(news);
}

WRAP(void, workers_submit_here, struct workers *workers, struct task *task)
{
    STAILQ_INSERT_TAIL(&tasks, task, link);
}

WRAP(void, workers_submit, struct workers *workers, struct task *task)
{
    STAILQ_INSERT_TAIL(&tasks, task, link);
}

WRAP(bool, workers_destroy, struct workers *workers, micros patience)
{
    STAILQ_INIT(&tasks);
    return true;
}

WRAP(int, clock_gettime, clockid_t clock, struct timespec *time)
{
    *time = (struct timespec){now / SECOND, now % SECOND * 1000};
    return 0;
}

WRAP(bool, kernel_random, void *data, size_t length)
{
    memset(data, 1, length);
    return true;
}
