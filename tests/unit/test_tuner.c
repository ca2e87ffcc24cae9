/* The tuner against a network that is given by a few numbers, and the limit on memory. */
#include "tests/unit/support.h"

#include "relay/codec.h"
#include "relay/tuner.h"

#define INTERVAL (200 * MILLISECOND)
#define GIB (1024 * (uint64_t)MIB)

/* The rates are in bytes a second. */
struct network_model {
    double link_rate;
    double lane_rate;
    micros round_trip;
};

static struct tuner tuner;
static struct flow_mark mark;
static struct report report;
static unsigned ticks_with_lanes;
static micros source_wait; /* In each interval. */

static void begin(struct workload workload)
{
    struct transfer_params params = {0};
    enum schedule_kind schedule = params_choose(&workload, SCHEDULE_CHAIN, false, &params);

    tuner_init(&tuner, &workload, &params, schedule, true);
    tuner_on_size(&tuner, workload.bytes / params.block_size);
    mark = (struct flow_mark){0};
    report = (struct report){0};
    ticks_with_lanes = 0;
}

static uint64_t window_bytes(void)
{
    return (uint64_t)tuner.tuning.window * tuner.params.block_size;
}

/* Returns the rate of the last interval. */
static double run_for(micros span, struct network_model network)
{
    double rate = 0;

    tuner_on_round_trip(&tuner, false, network.round_trip);
    for (micros end = report.at + span; report.at < end;) {
        rate = MIN(MIN(network.link_rate, network.lane_rate * MAX(tuner.tuning.lanes, 1)),
                   (double)window_bytes() / clock_seconds(network.round_trip));
        report.at += INTERVAL;
        report.received += (uint64_t)(rate * clock_seconds(INTERVAL));
        report.low = report.received / tuner.params.block_size;
        ticks_with_lanes += tuner.tuning.lanes > 1;
        tuner_on_report(&tuner, &mark, &report);
        tuner_on_source_report(
            &tuner, &(struct report){.backlog_count = 1, .backlogs = {{.load_wait = source_wait}}});
        tuner_tick(&tuner);
    }
    return rate;
}

static void a_long_link_is_filled_within_two_seconds(void **state)
{
    begin((struct workload){.hosts = 8, .bytes = 100 * GIB});
    assert_true(run_for(2 * SECOND, (struct network_model){1.25e9, 1.25e9, 40 * MILLISECOND}) ==
                1.25e9);
    begin((struct workload){.hosts = 8, .bytes = 100 * GIB});
    assert_true(run_for(2 * SECOND, (struct network_model){12.5e9, 12.5e9, 2 * MILLISECOND}) ==
                12.5e9);
}

static void a_slow_link_keeps_the_first_pool_however_long_it_is(void **state)
{
    begin((struct workload){.hosts = 8, .bytes = 100 * GIB, .link_rate = 1250000000});
    run_for(60 * SECOND, (struct network_model){25e6, 25e6, 40 * MILLISECOND});
    assert_int_equal(params_widen(&tuner.params, tuner.tuning.window).slots, tuner.params.slots);
}

static void the_end_of_a_stall_at_the_source_does_not_pass_for_a_gain(void **state)
{
    begin((struct workload){.hosts = 8, .bytes = 100 * GIB});
    source_wait = INTERVAL / 2;
    run_for(4 * INTERVAL, (struct network_model){10e6, 10e6, 50});
    source_wait = 0;
    run_for(3 * SECOND, (struct network_model){25e6, 25e6, 50});
    assert_int_equal(tuner.tuning.lanes, 1);
}

static void lanes_are_kept_where_each_flow_is_limited(void **state)
{
    begin((struct workload){.hosts = 8, .bytes = 100 * GIB});
    assert_true(run_for(2 * SECOND, (struct network_model){3e9, 6e8, 100}) == 3e9);
    assert_true(run_for(10 * SECOND, (struct network_model){3e9, 6e8, 100}) == 3e9);
    assert_int_equal(tuner.tuning.lanes, LANES_WIDE);
}

static void elsewhere_they_are_tried_ever_more_seldom(void **state)
{
    begin((struct workload){.hosts = 8, .bytes = 100 * GIB});
    run_for(600 * SECOND, (struct network_model){25e6, 25e6, 100});
    assert_in_range(ticks_with_lanes, 1, 600 * SECOND / INTERVAL / 100);
    assert_int_equal(tuner.tuning.lanes, 1);
}

static void they_are_not_tried_in_a_short_job_or_at_the_send_limit(void **state)
{
    begin((struct workload){.hosts = 8, .bytes = 64 * MIB});
    run_for(4 * SECOND, (struct network_model){25e6, 25e6, 100});
    assert_int_equal(ticks_with_lanes, 0);
    begin((struct workload){.hosts = 8, .bytes = GIB, .send_limit = 25000000});
    run_for(20 * SECOND, (struct network_model){25e6, 25e6, 100});
    assert_int_equal(ticks_with_lanes, 0);
}

static void a_fast_interface_needs_no_trial_and_a_small_job_no_rails(void **state)
{
    begin((struct workload){.hosts = 8, .bytes = GIB, .link_rate = 12500000000});
    assert_int_equal(tuner.tuning.lanes, LANES_WIDE);
    assert_true(window_bytes() > 12 * MIB);
    begin((struct workload){.hosts = 8, .bytes = MIB, .link_rate = 12500000000});
    assert_int_equal(tuner.tuning.lanes, 0);
}

/* A host of a stream holds two windows for its reader, beside its pool. */
static void no_window_takes_a_host_past_the_limit_on_memory(void **state)
{
    struct dice dice = {.seed = 1};

    for (int round = 0; round < 20000; round++) {
        uint32_t block_size =
            roll(&dice, 2) ? 0 : (uint32_t)(BLOCK_SIZE_MIN + roll(&dice, 4 * MIB));
        struct workload workload = {.hosts = 1 + (uint32_t)roll(&dice, 100),
                                    .bytes = GIB,
                                    .paced = roll(&dice, 2),
                                    .memory = MIB + roll(&dice, MIB << roll(&dice, 12))};
        struct transfer_params params = {.block_size = block_size,
                                         .sums_only = roll(&dice, 4) == 0};

        if (!params_check_memory(workload.memory, block_size, &failure))
            continue;
        params_choose(&workload, SCHEDULE_KINDS, roll(&dice, 2) && !workload.paced, &params);

        struct transfer_params wide = params_widen(&params, (uint32_t)roll(&dice, 4096));
        uint64_t for_reader = workload.paced ? 2 * (uint64_t)wide.window * wide.block_size : 0;
        assert_in_range(wide.slots * codec_packed_size_max(&wide) + for_reader, 0, workload.memory);
        assert_in_range(wide.slots, wide.window + MAX(wide.lead, wide.window), params.slots_max);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_long_link_is_filled_within_two_seconds),
        cmocka_unit_test(a_slow_link_keeps_the_first_pool_however_long_it_is),
        cmocka_unit_test(lanes_are_kept_where_each_flow_is_limited),
        cmocka_unit_test(elsewhere_they_are_tried_ever_more_seldom),
        cmocka_unit_test(the_end_of_a_stall_at_the_source_does_not_pass_for_a_gain),
        cmocka_unit_test(they_are_not_tried_in_a_short_job_or_at_the_send_limit),
        cmocka_unit_test(a_fast_interface_needs_no_trial_and_a_small_job_no_rails),
        cmocka_unit_test(no_window_takes_a_host_past_the_limit_on_memory),
    };

    return cmocka_run_group_tests_name("tuner", tests, NULL, NULL);
}
