/* Who is called slow, from scripted reports. */
#include "tests/unit/support.h"

#include "relay/planner.h"

#define INTERVAL (200 * MILLISECOND)

enum {
    LAST = 3, /* The host whose pace varies. */
    WINDOW = 32,
    BLOCKS = 2000,
    FULL_PACE = 40, /* A pace is in blocks a report. */
    SLOW_PACE = 4,
};

static struct planner *planner;
static uint64_t held[LAST + 1];
static micros now;
static uint32_t plan_number;
static bool last_is_leaf;

static void record_plan(void *context, host_id host, const struct plan *plan)
{
    plan_number = plan->number;
    if (host == LAST)
        last_is_leaf = plan->position == POSITION_LEAF;
}

/* Lets time pass, while `waiting` blocks are there for the last host. */
static void advance(int reports, uint64_t last_pace, uint32_t waiting)
{
    while (reports-- > 0) {
        now += INTERVAL;
        for (host_id host = 0; host <= LAST; host++) {
            held[host] = MIN(held[host] + (host == LAST ? last_pace : FULL_PACE), BLOCKS);

            struct report report = {.at = now,
                                    .plan = plan_number,
                                    .low = held[host],
                                    .received = held[host] * 128 * KIB,
                                    .backlog_count = host == LAST - 1 && held[LAST] < BLOCKS,
                                    .backlogs = {{LAST, .blocks = waiting}}};
            planner_on_report(planner, host, &report, now);
        }
        planner_run(planner, now);
    }
}

static int start(void **state)
{
    struct planner_config config = {.host_count = LAST + 1,
                                    .schedule = SCHEDULE_CHAIN,
                                    .window = WINDOW,
                                    .report_interval = INTERVAL,
                                    .timeout = 30 * SECOND,
                                    .send_plan = record_plan};

    planner = planner_create(&config, &failure);
    assert_non_null(planner);
    now = SECOND;
    memset(held, 0, sizeof held);
    for (host_id host = 1; host <= LAST; host++)
        planner_on_join(planner, host, now);
    planner_on_size(planner, BLOCKS);
    planner_run(planner, now);
    return 0;
}

static int start_with_a_leaf(void **state)
{
    start(state);
    advance(6, FULL_PACE, 1);
    advance(3, SLOW_PACE, WINDOW);
    assert_true(last_is_leaf && !planner_found_slow(planner, LAST));
    return 0;
}

static int finish(void **state)
{
    planner_destroy(planner);
    return 0;
}

static void a_leaf_is_slow_although_only_one_of_four_links_has_a_pile(void **state)
{
    advance(6, SLOW_PACE, WINDOW / 4);
    assert_true(planner_found_slow(planner, LAST));
}

static void a_leaf_for_which_nothing_waits_is_not_slow(void **state)
{
    advance(12, SLOW_PACE, 0);
    assert_false(planner_found_slow(planner, LAST));
}

static void a_leaf_that_catches_up_with_the_others_is_cleared(void **state)
{
    advance(6, SLOW_PACE, WINDOW);
    assert_true(planner_found_slow(planner, LAST));
    advance(9, 2ULL * FULL_PACE, WINDOW / 8);
    assert_false(last_is_leaf || planner_found_slow(planner, LAST));
}

static void a_leaf_that_recovers_after_the_others_have_finished_is_still_named(void **state)
{
    advance(BLOCKS / FULL_PACE, SLOW_PACE, WINDOW);
    advance(3, BLOCKS, WINDOW);
    assert_true(last_is_leaf && planner_found_slow(planner, LAST));
}

/* The first host's links take `first_delay` for a block, and the last link `last_delay`. */
static void advance_timed(int reports, uint64_t pace, micros first_delay, micros last_delay)
{
    while (reports-- > 0) {
        now += INTERVAL;
        for (host_id host = 0; host <= LAST; host++) {
            held[host] += pace;

            struct report report = {.at = now,
                                    .plan = plan_number,
                                    .low = host ? held[host] : BLOCKS,
                                    .received = held[host] * 128 * KIB,
                                    .backlog_count = host < LAST,
                                    .backlogs = {{host + 1, host == 0 ? WINDOW : 1, 128 * KIB,
                                                  host < LAST - 1 ? first_delay : last_delay, 0}}};
            planner_on_report(planner, host, &report, now);
        }
        planner_run(planner, now);
    }
}

static void a_queue_that_forms_on_a_full_link_makes_no_host_narrow(void **state)
{
    advance_timed(6, FULL_PACE, 3000, 800);
    advance_timed(18, FULL_PACE, 20000, 800);
    assert_int_equal(plan_number, 1);
}

static void the_same_delays_from_the_start_do(void **state)
{
    advance_timed(12, FULL_PACE, 20000, 800);
    assert_true(plan_number > 1);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, start_with_a_leaf, finish)
    const struct CMUnitTest tests[] = {
        TEST(a_leaf_is_slow_although_only_one_of_four_links_has_a_pile),
        TEST(a_leaf_for_which_nothing_waits_is_not_slow),
        TEST(a_leaf_that_catches_up_with_the_others_is_cleared),
        TEST(a_leaf_that_recovers_after_the_others_have_finished_is_still_named),
        cmocka_unit_test_setup_teardown(a_queue_that_forms_on_a_full_link_makes_no_host_narrow,
                                        start, finish),
        cmocka_unit_test_setup_teardown(the_same_delays_from_the_start_do, start, finish),
    };

    return cmocka_run_group_tests_name("slow_hosts", tests, NULL, NULL);
}
