#include "base/crew.h"

#include "base/memory.h"
#include "base/workers.h"

#define NO_TASK UINT64_MAX

/* Crews work on several workers at once, and within each other, so the limit is for all of them. */
enum {
    HELPERS_IN_PROCESS_MAX = 64
};

static atomic_uint helpers_in_process;

struct helper {
    struct crew *crew;
    pthread_t thread;
    uint64_t task; /* The task that it is running, or NO_TASK. The crew's lock guards it. */
};

struct crew {
    crew_task *run;
    void *context;
    unsigned helpers_max; /* Only the owner uses these two counts. */
    unsigned helper_count;

    pthread_mutex_t lock; /* It guards the fields below it. */
    pthread_cond_t task_added;
    pthread_cond_t task_ended;
    uint64_t added;
    uint64_t begun;
    unsigned busy_helpers;
    bool stopping;
    uint64_t failed_task; /* The first task that has failed, or NO_TASK. */
    struct error failure;
    struct helper helpers[];
};

struct crew *crew_create(unsigned threads, crew_task *run, void *context, struct error *error)
{
    struct crew *crew =
        memory_allocate(1, sizeof *crew + (threads - 1) * sizeof *crew->helpers, error);

    if (crew)
        *crew = (struct crew){.run = run,
                              .context = context,
                              .helpers_max = threads - 1,
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .task_added = PTHREAD_COND_INITIALIZER,
                              .task_ended = PTHREAD_COND_INITIALIZER,
                              .failed_task = NO_TASK};
    return crew;
}

void crew_destroy(struct crew *crew)
{
    if (!crew)
        return;
    pthread_mutex_lock(&crew->lock);
    crew->stopping = true;
    pthread_mutex_unlock(&crew->lock);
    pthread_cond_broadcast(&crew->task_added);
    for (unsigned i = 0; i < crew->helper_count; i++)
        (void)pthread_join(crew->helpers[i].thread, NULL); /* It cannot fail for one of ours. */
    helpers_in_process -= crew->helper_count;
    free(crew);
}

static bool has_task(const struct crew *crew)
{
    return crew->begun < crew->added && crew->failed_task == NO_TASK;
}

/* The caller holds the lock, which is released while the task runs. */
static void run_next(struct crew *crew, unsigned thread)
{
    uint64_t number = crew->begun++;
    struct error error;

    pthread_mutex_unlock(&crew->lock);
    bool ok = crew->run(crew->context, thread, number, &error);
    pthread_mutex_lock(&crew->lock);
    if (!ok && number < crew->failed_task) {
        crew->failed_task = number;
        crew->failure = error;
    }
}

static void *help(void *argument)
{
    struct helper *helper = argument;
    struct crew *crew = helper->crew;

    pthread_mutex_lock(&crew->lock);
    while (!crew->stopping) {
        if (!has_task(crew)) {
            pthread_cond_wait(&crew->task_added, &crew->lock);
            continue;
        }
        helper->task = crew->begun;
        crew->busy_helpers++;
        run_next(crew, 1 + (unsigned)(helper - crew->helpers));
        crew->busy_helpers--;
        helper->task = NO_TASK;
        pthread_cond_signal(&crew->task_ended);
    }
    pthread_mutex_unlock(&crew->lock);
    return NULL;
}

static void start_helper(struct crew *crew)
{
    struct helper *helper = &crew->helpers[crew->helper_count];
    struct error ignored; /* With fewer threads it only takes longer. */

    *helper = (struct helper){.crew = crew, .task = NO_TASK};
    if (helpers_in_process++ < HELPERS_IN_PROCESS_MAX &&
        workers_start_thread(&helper->thread, help, helper, &ignored)) {
        crew->helper_count++;
        return;
    }
    helpers_in_process--;
    crew->helpers_max = crew->helper_count;
}

/* The latest task wakes nobody, since an owner that is about to wait for it is quicker alone. */
void crew_add(struct crew *crew, uint64_t count)
{
    pthread_mutex_lock(&crew->lock);
    crew->added += count;
    uint64_t earlier = has_task(crew) ? crew->added - crew->begun - 1 : 0;
    uint64_t free_helpers = crew->helper_count - crew->busy_helpers;
    pthread_mutex_unlock(&crew->lock);

    for (uint64_t i = 0; i < MIN(MIN(earlier, count), free_helpers); i++)
        pthread_cond_signal(&crew->task_added);
    for (uint64_t i = free_helpers; i < earlier && crew->helper_count < crew->helpers_max; i++)
        start_helper(crew);
}

/* Returns the number below which all tasks have ended. */
static uint64_t first_unfinished(const struct crew *crew)
{
    uint64_t first = crew->begun;

    for (unsigned i = 0; i < crew->helper_count; i++)
        first = MIN(first, crew->helpers[i].task);
    return first;
}

bool crew_wait(struct crew *crew, uint64_t count, struct error *error)
{
    pthread_mutex_lock(&crew->lock);
    while (first_unfinished(crew) < (crew->failed_task == NO_TASK ? count : crew->begun)) {
        if (has_task(crew))
            run_next(crew, 0);
        else
            pthread_cond_wait(&crew->task_ended, &crew->lock);
    }

    bool ok = crew->failed_task == NO_TASK;
    if (!ok)
        *error = crew->failure;
    pthread_mutex_unlock(&crew->lock);
    return ok;
}

bool crew_for(unsigned threads, uint64_t count, crew_task *run, void *context, struct error *error)
{
    struct crew *crew = crew_create(MAX(threads, 1), run, context, error);

    if (!crew)
        return false;
    crew_add(crew, count);

    bool ok = crew_wait(crew, count, error);
    crew_destroy(crew);
    return ok;
}
