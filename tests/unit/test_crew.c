#include <sched.h>
#include <stdatomic.h>

#include "base/crew.h"
#include "base/workers.h"
#include "tests/unit/support.h"

enum {
    TASKS = 2000,
    THREADS = 64,
};

static pthread_t owner;
static unsigned runs[TASKS];
static atomic_uint arrived;

static bool count_run(void *context, unsigned thread, uint64_t number, struct error *error)
{
    sched_yield();
    runs[number]++;
    return true;
}

static bool insist_on_owner(void *context, unsigned thread, uint64_t number, struct error *error)
{
    return pthread_equal(pthread_self(), owner) || FAIL(error, "a helper ran it");
}

/* No task ends until all threads have one, and the first to fail is the last in order. */
static bool fail_backwards(void *context, unsigned thread, uint64_t number, struct error *error)
{
    arrived++;
    while (arrived < 2 * THREADS - 1 - number)
        sched_yield();
    runs[number]++;
    arrived++;
    return FAIL(error, "task %u has failed", (unsigned)number);
}

static struct crew *begin(unsigned threads, crew_task *run)
{
    struct crew *crew = crew_create(threads, run, NULL, &failure);

    assert_non_null(crew);
    memset(runs, 0, sizeof runs);
    owner = pthread_self();
    return crew;
}

static void each_task_has_run_once_when_it_has_been_waited_for(void **state)
{
    for (unsigned threads = 1; threads <= THREADS; threads *= 4) {
        struct crew *crew = begin(threads, count_run);

        for (unsigned added = 0, done = 0; done < TASKS; done++) {
            for (; added < MIN(done + 100, TASKS); added++)
                crew_add(crew, 1);
            assert_ok(crew_wait(crew, done + 1, &failure));
            assert_int_equal(runs[done], 1);
        }
        crew_destroy(crew);
    }
}

static void tasks_that_come_one_by_one_start_no_thread(void **state)
{
    struct crew *crew = begin(THREADS, insist_on_owner);

    for (unsigned count = 1; count <= TASKS; count++) {
        crew_add(crew, 1);
        sched_yield();
        assert_ok(crew_wait(crew, count, &failure));
    }
    crew_destroy(crew);
}

static void the_first_failure_in_order_is_reported_and_no_more_tasks_begin(void **state)
{
    struct crew *crew = begin(THREADS, fail_backwards);

    for (unsigned i = 0; i < THREADS; i++)
        crew_add(crew, 1);
    assert_fails_with(crew_wait(crew, THREADS, &failure), "task 0 has failed");
    crew_add(crew, 1);
    assert_fails_with(crew_wait(crew, THREADS + 1, &failure), "task 0 has failed");
    crew_destroy(crew);
    for (unsigned i = 0; i <= THREADS; i++)
        assert_int_equal(runs[i], i < THREADS);
}

enum {
    ROWS = 100
};

static atomic_uint visits[ROWS][ROWS];

static bool count_visit(void *row, unsigned thread, uint64_t item, struct error *error)
{
    ((atomic_uint *)row)[item]++;
    return thread < THREADS || FAIL(error, "there is no thread %u", thread);
}

static bool visit_row(void *context, unsigned thread, uint64_t item, struct error *error)
{
    return crew_for(THREADS, ROWS, count_visit, visits[item], error);
}

static void crews_within_crews_run_every_task_once(void **state)
{
    assert_ok(crew_for(THREADS, 0, visit_row, NULL, &failure));
    assert_ok(crew_for(THREADS, ROWS, visit_row, NULL, &failure));
    for (size_t row = 0; row < ROWS; row++)
        for (size_t item = 0; item < ROWS; item++)
            assert_int_equal(visits[row][item], 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_task_has_run_once_when_it_has_been_waited_for),
        cmocka_unit_test(crews_within_crews_run_every_task_once),
        cmocka_unit_test(tasks_that_come_one_by_one_start_no_thread),
        cmocka_unit_test(the_first_failure_in_order_is_reported_and_no_more_tasks_begin),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
