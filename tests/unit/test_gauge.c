#include "files/gauge.h"
#include "tests/unit/support.h"

/* The time that one MiB takes, by each way and on the link. */
struct costs {
    micros cached, direct, link;
};

static struct gauge gauge;
static micros now;

static int reset(void **state)
{
    gauge = GAUGE_INITIALIZER;
    now = SECOND;
    return 0;
}

/* Moves 64 GiB, and returns the percentage of the time that was spent on direct I/O's turns. */
static uint64_t direct_share(struct costs costs)
{
    micros began = now, direct_time = 0;

    for (unsigned i = 0; i < 64 * 1024; i++) {
        bool is_direct = gauge_begin(&gauge, now);
        micros cost = is_direct ? costs.direct : costs.cached;

        gauge_end(&gauge, MIB, now + cost);
        now += MAX(cost, costs.link);
        direct_time += is_direct ? MAX(cost, costs.link) : 0;
    }
    return (uint64_t)number_divide_up((uint64_t)(100 * direct_time), (uint64_t)(now - began));
}

static void a_slow_link_never_leaves_the_cache(void **state)
{
    assert_int_equal(direct_share((struct costs){.cached = 500, .direct = 100, .link = 8000}), 0);
}

static void direct_is_used_where_it_is_faster(void **state)
{
    assert_in_range(direct_share((struct costs){.cached = 600, .direct = 200}), 90, 100);
}

static void direct_is_used_where_the_link_makes_them_equal(void **state)
{
    assert_in_range(direct_share((struct costs){.cached = 500, .direct = 700, .link = 900}), 95,
                    100);
}

static void direct_costs_little_where_it_is_far_slower(void **state)
{
    assert_in_range(direct_share((struct costs){.cached = 600, .direct = 30000}), 1, 5);
}

static void the_choice_follows_a_disk_that_changes(void **state)
{
    direct_share((struct costs){.cached = 600, .direct = 200});
    assert_in_range(direct_share((struct costs){.cached = 600, .direct = 1200}), 1, 30);
    assert_in_range(direct_share((struct costs){.cached = 600, .direct = 200}), 50, 100);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(a_slow_link_never_leaves_the_cache, reset),
        cmocka_unit_test_setup(direct_is_used_where_it_is_faster, reset),
        cmocka_unit_test_setup(direct_is_used_where_the_link_makes_them_equal, reset),
        cmocka_unit_test_setup(direct_costs_little_where_it_is_far_slower, reset),
        cmocka_unit_test_setup(the_choice_follows_a_disk_that_changes, reset),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
