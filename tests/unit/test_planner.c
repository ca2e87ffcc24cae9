/* The planner's judgement, with real engines in simulated time. */
#include "tests/unit/support.h"

#include "relay/terms.h"
#include "tests/sim/simulator.h"

enum {
    HOSTS = 8,
    BLOCKS = 3000, /* six seconds on one link */
};

static struct simulation_result result;

/* Returns when the last host without a fault was done. */
static micros run(const struct scenario *scenario)
{
    micros last = 0;

    free(result.fates);
    assert_ok(simulate(scenario, &result, &failure));
    for (host_id host = 1; host <= scenario->hosts; host++) {
        bool faulty = false;

        for (size_t i = 0; i < scenario->fault_count; i++)
            faulty |= scenario->faults[i].host == host;
        if (!faulty) {
            assert_true(result.fates[host].done_at > 0 && !result.fates[host].found_slow);
            last = MAX(last, result.fates[host].done_at);
        }
    }
    return last;
}

static struct scenario with_fault(struct scenario scenario, struct fault fault)
{
    scenario.faults[scenario.fault_count++] = fault;
    return scenario;
}

static struct scenario as_stream(struct scenario scenario, bool stream)
{
    scenario.paced = stream;
    scenario.fallback = stream ? FALLBACK_DISKS : FALLBACK_SOURCE;
    return scenario;
}

#define FOR_EACH_SCHEDULE(schedule)                                                     \
    for (enum schedule_kind schedule = SCHEDULE_CHAIN; (schedule) <= SCHEDULE_BINOMIAL; \
         (schedule)++)

static void a_clean_run_has_one_plan_and_the_source_sends_each_block_once(void **state)
{
    FOR_EACH_SCHEDULE (schedule) {
        struct scenario scenario = scenario_plain(HOSTS, BLOCKS, schedule);

        run(&scenario);
        assert_int_equal(result.plans, 1);
        assert_int_equal(result.source_blocks_sent, BLOCKS);
    }
}

static void nobody_starts_again_after_a_crash(void **state)
{
    FOR_EACH_SCHEDULE (schedule) {
        for (host_id host = 1; host <= HOSTS; host++) {
            struct scenario scenario =
                with_fault(scenario_plain(HOSTS, BLOCKS, schedule),
                           (struct fault){FAULT_CRASH, 4 * SECOND, .host = host});

            run(&scenario);
            assert_in_range(result.source_blocks_sent, BLOCKS, BLOCKS + 4 * scenario.window);
        }
    }
}

static void the_slow_host_is_named_wherever_it_stands_and_nobody_else(void **state)
{
    FOR_EACH_SCHEDULE (schedule) {
        for (host_id host = 1; host <= HOSTS; host++) {
            for (int variant = 0; variant < 3; variant++) {
                struct scenario clean =
                    as_stream(scenario_plain(HOSTS, BLOCKS, schedule), variant == 1);
                struct scenario slowed = with_fault(
                    clean, (struct fault){FAULT_SLOW, variant == 2 ? 0 : 2 * SECOND, .host = host});
                micros clean_time = run(&clean);

                assert_in_range(run(&slowed), 0, clean_time + (variant == 2 ? 5 : 3) * SECOND);
                assert_true(result.fates[host].found_slow);
            }
        }
    }
}

static void in_sequence_the_source_alone_serves_a_silent_host(void **state)
{
    struct scenario scenario =
        with_fault(scenario_plain(HOSTS, BLOCKS / 10, SCHEDULE_SEQUENTIAL),
                   (struct fault){FAULT_FREEZE, SECOND, .duration = 2 * SECOND, .host = 1});

    run(&scenario);
    assert_in_range(result.plans, 2, 10);
    assert_in_range(result.source_blocks_sent, HOSTS * scenario.blocks,
                    (HOSTS + 1) * scenario.blocks);
}

static void slow_neighbours_and_a_slow_uplink_get_out_of_the_way(void **state)
{
    FOR_EACH_SCHEDULE (schedule) {
        for (host_id host = 1; host < HOSTS; host++) {
            struct scenario clean = scenario_plain(HOSTS, BLOCKS, schedule);
            struct fault fault = {FAULT_SLOW, 2 * SECOND, .host = host};
            struct scenario two = with_fault(
                with_fault(clean, fault), (struct fault){FAULT_SLOW, fault.at, .host = host + 1});
            struct scenario uplink =
                with_fault(clean, (struct fault){FAULT_SLOW_UPLINK, fault.at, .host = host});
            micros clean_time = run(&clean);

            assert_in_range(run(&two), 0, 2 * clean_time);
            assert_in_range(run(&uplink), 0, 2 * clean_time);
        }
    }
}

static void a_long_clean_run_loses_little_to_the_trial(void **state)
{
    FOR_EACH_SCHEDULE (schedule) {
        struct scenario brief = scenario_plain(HOSTS, BLOCKS, schedule),
                        lengthy = scenario_plain(HOSTS, 10ULL * BLOCKS, schedule);
        micros brief_time = run(&brief);

        assert_in_range(run(&lengthy), 0, 10 * brief_time * 102 / 100);
    }
}

static void a_silent_host_is_off_the_path_within_seconds(void **state)
{
    FOR_EACH_SCHEDULE (schedule) {
        for (int stream = 0; stream < 2; stream++) {
            struct scenario clean = as_stream(scenario_plain(HOSTS, BLOCKS, schedule), stream);
            struct scenario frozen =
                with_fault(clean, (struct fault){FAULT_FREEZE, 2 * SECOND, 15 * SECOND, .host = 4});
            micros clean_time = run(&clean);

            assert_in_range(run(&frozen), 0, clean_time + 3 * SECOND);
            assert_true(result.fates[4].done_at > 17 * SECOND);
        }
    }
}

static void a_dead_link_between_live_hosts_blames_neither(void **state)
{
    FOR_EACH_SCHEDULE (schedule) {
        for (host_id host = 1; host <= HOSTS; host++) {
            host_id supplier = schedule_get(schedule)->supplier(HOSTS + 1, host, 0);
            struct scenario scenario = with_fault(
                scenario_plain(HOSTS, BLOCKS, schedule),
                (struct fault){FAULT_PARTITION, SECOND, FOR_EVER, host, .other = supplier});

            run(&scenario);
            assert_true(result.fates[host].done_at > 0 && !result.fates[host].found_slow);
        }
    }
}

static void a_host_that_gets_only_damage_is_given_up_alone(void **state)
{
    FOR_EACH_SCHEDULE (schedule) {
        struct scenario scenario = with_fault(scenario_plain(HOSTS, BLOCKS, schedule),
                                              (struct fault){FAULT_RUIN, SECOND, .host = 3});

        run(&scenario);
        assert_true(result.fates[3].given_up);
    }
}

static void a_source_that_nobody_reaches_fails_all_without_trying_each(void **state)
{
    struct scenario scenario = scenario_plain(200, 10, SCHEDULE_CHAIN);

    scenario.source_cut_off = true;
    free(result.fates);
    assert_ok(simulate(&scenario, &result, &failure));
    assert_true(result.fates[200].given_up);
    assert_in_range(result.plans, 1, 30);
}

static void a_thousand_ranks_survive_crashes(void **state)
{
    FOR_EACH_SCHEDULE (schedule) {
        struct scenario scenario = scenario_plain(1000, 64, schedule);

        for (host_id i = 0; i < 4; i++)
            scenario = with_fault(
                scenario, (struct fault){FAULT_CRASH, 30 * MILLISECOND * (i + 1), .host = 512 - i});
        run(&scenario);
        assert_in_range(result.plans, 2, 8);
    }
}

static void auto_follows_the_size_the_hosts_and_the_link(void **state)
{
    struct workload near = {.hosts = 16, .bytes = 1024 * MIB}, many = near, far = near;
    struct terms terms = {.block_size = choose_block_size(&near, SCHEDULE_CHAIN)};

    many.hosts = 4095;
    far.round_trip = 40 * MILLISECOND;
    choose_buffers(&near, &terms);
    assert_int_equal(choose_schedule(&near, 0), SCHEDULE_CHAIN);
    assert_int_equal(choose_schedule(&many, 0), SCHEDULE_TREE);
    assert_int_equal(choose_window(&near, SCHEDULE_CHAIN, &terms), terms.window);
    assert_int_equal(choose_window(&far, SCHEDULE_CHAIN, &terms), terms.slots / 2);
    far.bytes = 16 * MIB;
    assert_int_equal(choose_schedule(&far, terms.block_size), SCHEDULE_BINOMIAL);
}

static void the_planner_hears_no_more_of_many_blocks_than_of_few(void **state)
{
    struct scenario few = scenario_plain(HOSTS, BLOCKS / 10, SCHEDULE_TREE), many = few;

    many.blocks *= 10;
    many.block_time /= 10;
    run(&few);

    uint64_t events = result.planner_events;
    run(&many);
    assert_in_range(result.planner_events, 1, 2 * events);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(auto_follows_the_size_the_hosts_and_the_link),
        cmocka_unit_test(the_planner_hears_no_more_of_many_blocks_than_of_few),
        cmocka_unit_test(a_clean_run_has_one_plan_and_the_source_sends_each_block_once),
        cmocka_unit_test(nobody_starts_again_after_a_crash),
        cmocka_unit_test(the_slow_host_is_named_wherever_it_stands_and_nobody_else),
        cmocka_unit_test(in_sequence_the_source_alone_serves_a_silent_host),
        cmocka_unit_test(slow_neighbours_and_a_slow_uplink_get_out_of_the_way),
        cmocka_unit_test(a_long_clean_run_loses_little_to_the_trial),
        cmocka_unit_test(a_silent_host_is_off_the_path_within_seconds),
        cmocka_unit_test(a_dead_link_between_live_hosts_blames_neither),
        cmocka_unit_test(a_host_that_gets_only_damage_is_given_up_alone),
        cmocka_unit_test(a_source_that_nobody_reaches_fails_all_without_trying_each),
        cmocka_unit_test(a_thousand_ranks_survive_crashes),
    };

    return cmocka_run_group_tests_name("planner", tests, NULL, NULL);
}
