/* The workers for blocks: who runs a task and its `done`, and what a stuck disk holds up. */
#include "tests/unit/support.h"

#include <semaphore.h>
#include <unistd.h>

#include "base/workers.h"

enum {
    THREADS = 3,
    ROUNDS = 2000,
};

struct probe {
    struct task task;
    pthread_t ran_on;
    unsigned done_as; /* Its place in the order of `done` calls, from 1. */
};

static struct loop *loop;
static struct workers *workers;
static struct probe probes[THREADS + 1];
static unsigned done_count, done_wanted;
static sem_t disk;

static struct probe *probe_of(struct task *task)
{
    return CONTAINER_OF(task, struct probe, task);
}

static void note_thread(struct task *task, unsigned worker)
{
    probe_of(task)->ran_on = pthread_self();
}

static void count_done(struct task *task)
{
    probe_of(task)->done_as = ++done_count;
    if (done_count == done_wanted)
        loop_quit(loop);
}

static void run_until_done(unsigned count)
{
    done_wanted = count;
    assert_ok(loop_run(loop, &failure));
}

static int start(void **state)
{
    memset(probes, 0, sizeof probes);
    done_count = 0;
    loop = loop_create(&failure);
    workers = loop ? workers_create_for_blocks(loop, THREADS, &failure) : NULL;
    return workers ? sem_init(&disk, 0, 0) : -1;
}

static int stop(void **state)
{
    bool stopped = workers_destroy(workers, 60 * SECOND);

    loop_destroy(loop);
    return stopped ? sem_destroy(&disk) : -1;
}

static void wait_for_disk(struct task *task, unsigned worker)
{
    sem_wait(&disk);
}

static void free_disk(struct task *task)
{
    count_done(task);
    for (size_t i = 0; i < THREADS; i++)
        sem_post(&disk);
}

static void a_brief_task_runs_while_as_many_others_as_threads_wait_for_a_disk(void **state)
{
    int ends[2];

    assert_int_equal(pipe(ends), 0);
    assert_ok(workers_watch(workers, ends[1], &failure));
    for (size_t i = 0; i < THREADS; i++) {
        probes[i].task = (struct task){.run = wait_for_disk, .done = count_done};
        workers_submit(workers, &probes[i].task);
    }
    assert_int_equal(usleep(50000), 0); /* This lets the others take every thread that they may. */
    probes[THREADS].task =
        (struct task){note_thread, free_disk, true, .fd = ends[1], .awaited = EPOLLOUT};
    workers_submit(workers, &probes[THREADS].task);
    assert_int_equal(workers_pending(workers), THREADS);
    run_until_done(THREADS + 1);
    assert_int_equal(probes[THREADS].done_as, 1);
    assert_int_equal(workers_completed(workers), THREADS);
    close(ends[0]);
    close(ends[1]);
}

static void report_first(struct task *task, unsigned worker)
{
    probes[1].task = (struct task){.done = count_done};
    workers_report(workers, worker, &probes[1].task);
}

static void news_of_a_task_comes_before_its_end(void **state)
{
    for (unsigned round = 0; round < ROUNDS; round++) {
        probes[0].task = (struct task){.run = report_first, .done = count_done};
        workers_submit(workers, &probes[0].task);
        run_until_done(2 * (round + 1));
        assert_int_equal(probes[1].done_as + 1, probes[0].done_as);
    }
}

static unsigned stood_in, moved_away;
static pthread_t loop_thread, submitted_on;

static void submit_next(struct task *task)
{
    bool came_from_stand_in = done_count > 0 && !pthread_equal(submitted_on, loop_thread);

    stood_in += came_from_stand_in;
    moved_away += came_from_stand_in && !pthread_equal(submitted_on, probe_of(task)->ran_on);
    submitted_on = pthread_self();
    count_done(task);
    if (done_count < done_wanted)
        workers_submit_here(workers, task);
}

static void a_stand_in_runs_what_it_submits_for_itself(void **state)
{
    loop_thread = pthread_self();
    probes[0].task = (struct task){.run = note_thread, .done = submit_next};
    workers_submit(workers, &probes[0].task);
    run_until_done(ROUNDS);
    assert_true(stood_in > 0);
    assert_int_equal(moved_away, 0);
}

static struct timer timer;
static pthread_t fired_on;

static void fire(void *context)
{
    fired_on = pthread_self();
    loop_quit(loop);
}

static void let_loop_sleep(struct task *task, unsigned worker)
{
    (void)usleep(20000);
}

static void start_timer(struct task *task)
{
    timer_soon(&timer);
}

static void a_stand_in_leaves_an_ordinary_timer_to_the_loops_thread_and_wakes_that(void **state)
{
    timer_init(&timer, loop, fire, NULL);
    probes[0].task = (struct task){.run = let_loop_sleep, .done = start_timer};
    workers_submit(workers, &probes[0].task);
    assert_ok(loop_run(loop, &failure));
    assert_true(pthread_equal(fired_on, pthread_self()));
}

int main(void)
{
#define TEST(function) cmocka_unit_test_setup_teardown(function, start, stop)
    const struct CMUnitTest tests[] = {
        TEST(a_brief_task_runs_while_as_many_others_as_threads_wait_for_a_disk),
        TEST(news_of_a_task_comes_before_its_end),
        TEST(a_stand_in_runs_what_it_submits_for_itself),
        TEST(a_stand_in_leaves_an_ordinary_timer_to_the_loops_thread_and_wakes_that),
    };

    return cmocka_run_group_tests_name("workers", tests, NULL, NULL);
}
