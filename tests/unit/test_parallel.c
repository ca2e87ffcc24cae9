#include <inttypes.h>
#include <sched.h>
#include <stdatomic.h>

#include "files/parallel.h"
#include "tests/unit/support.h"

enum {
    THREADS = 12,
    ITEMS = 100,
};

static atomic_uint visits[ITEMS][ITEMS];

static bool count_visit(void *row, unsigned thread, uint64_t item, struct error *error)
{
    ((atomic_uint *)row)[item]++;
    return thread < THREADS || FAIL(error, "there is no thread %u", thread);
}

static bool visit_row(void *context, unsigned thread, uint64_t item, struct error *error)
{
    return parallel_for(THREADS, ITEMS, count_visit, visits[item], error);
}

static void loops_within_loops_visit_every_item_once(void **state)
{
    assert_ok(parallel_for(THREADS, 0, visit_row, NULL, &failure));
    assert_ok(parallel_for(THREADS, ITEMS, visit_row, NULL, &failure));
    for (size_t row = 0; row < ITEMS; row++)
        for (size_t item = 0; item < ITEMS; item++)
            assert_int_equal(visits[row][item], 1);
}

/* No visit ends until every thread is in one. */
static bool fail_together(void *context, unsigned thread, uint64_t item, struct error *error)
{
    atomic_uint *arrived = context;

    for (++*arrived; *arrived < THREADS;)
        (void)sched_yield();
    return FAIL(error, "item %" PRIu64, item);
}

static void visits_overlap_and_the_lowest_failure_ends_them(void **state)
{
    atomic_uint arrived = 0;

    assert_false(parallel_for(THREADS, ITEMS, fail_together, &arrived, &failure));
    assert_string_equal(failure.text, "item 0");
    assert_int_equal(arrived, THREADS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(loops_within_loops_visit_every_item_once),
        cmocka_unit_test(visits_overlap_and_the_lowest_failure_ends_them),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
