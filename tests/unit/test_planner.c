/* The planner's judgement, with real engines in simulated time. */
#include "tests/unit/support.h"

#include "relay/params.h"
#include "tests/sim/simulator.h"

enum {
    HOSTS = 8,
    BLOCKS = 3000, /* These take six seconds on one link. */
};

static struct simulation_result result;

/* Returns when the last host without a fault was done. */
static micros run(const struct scenario *scenario)
{
    micros last = 0;

    free(result.outcomes);
    assert_ok(simulate(scenario, &result, &failure));
    for (host_id host = 1; host <= scenario->hosts; host++) {
        bool faulty = false;

        for (size_t i = 0; i < scenario->fault_count; i++)
            faulty |= scenario->faults[i].host == host;
        if (!faulty) {
            assert_true(result.outcomes[host].done_at > 0 && !result.outcomes[host].found_slow);
            last = MAX(last, result.outcomes[host].done_at);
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
                assert_true(result.outcomes[host].found_slow);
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

/* The hosts send at the plain scenario's rate, over links that are `speed` times as fast. */
static struct scenario with_send_limit(struct scenario scenario, micros speed)
{
    scenario.send_gap = scenario.block_time;
    scenario.block_time /= speed;
    return scenario;
}

/* The hiccup leaves a queue at one host's limit for good, while the other hosts have none. */
static void a_send_limit_is_not_taken_for_a_slow_link(void **state)
{
    FOR_EACH_SCHEDULE (schedule) {
        for (host_id host = 1; host <= HOSTS; host++) {
            struct scenario lengthy = scenario_plain(HOSTS, 3ULL * BLOCKS, schedule);
            struct fault hiccup = {FAULT_FREEZE, SECOND, .duration = 50 * MILLISECOND,
                                   .host = host};
            struct scenario limited = with_fault(with_send_limit(lengthy, 20), hiccup);

            run(&limited);
            assert_int_equal(result.plans, 1);
        }
    }
}

static void a_link_far_below_the_send_limit_is_still_named(void **state)
{
    FOR_EACH_SCHEDULE (schedule) {
        for (host_id host = 1; host <= HOSTS; host++) {
            struct scenario clean = with_send_limit(scenario_plain(HOSTS, BLOCKS, schedule), 2);
            struct scenario slowed = with_fault(clean, (struct fault){FAULT_SLOW, .host = host});
            micros clean_time = run(&clean);

            assert_in_range(run(&slowed), 0, clean_time + 5 * SECOND);
            assert_true(result.outcomes[host].found_slow);
        }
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
            assert_true(result.outcomes[4].done_at > 17 * SECOND);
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
            assert_true(result.outcomes[host].done_at > 0 && !result.outcomes[host].found_slow);
        }
    }
}

static void a_host_that_gets_only_damage_is_given_up_alone(void **state)
{
    FOR_EACH_SCHEDULE (schedule) {
        struct scenario scenario = with_fault(scenario_plain(HOSTS, BLOCKS, schedule),
                                              (struct fault){FAULT_RUIN, SECOND, .host = 3});

        run(&scenario);
        assert_true(result.outcomes[3].given_up);
    }
}

static void a_source_that_nobody_reaches_fails_all_without_trying_each(void **state)
{
    struct scenario scenario = scenario_plain(200, 10, SCHEDULE_CHAIN);

    scenario.source_cut_off = true;
    free(result.outcomes);
    assert_ok(simulate(&scenario, &result, &failure));
    assert_true(result.outcomes[200].given_up);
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

enum payload {
    PAYLOAD_FILE,
    PAYLOAD_STREAM,
    PAYLOAD_ARCHIVE,
    PAYLOADS,
};

/* A shape is one kind of payload in one of the schedules that relay. */
enum {
    SHAPES = PAYLOADS * (SCHEDULE_BINOMIAL + 1)
};

/* Returns a transfer of six seconds in few blocks, for the tests that try many variants. */
static struct scenario coarse(unsigned shape)
{
    enum payload payload = shape % PAYLOADS;
    struct scenario scenario = scenario_plain(HOSTS, 600, shape / PAYLOADS);

    scenario.block_time = 10 * MILLISECOND;
    scenario.window = 16;
    scenario.slots = 64;
    scenario.paced = payload != PAYLOAD_FILE;
    scenario.hosts_keep = payload != PAYLOAD_ARCHIVE;
    scenario.fallback = payload == PAYLOAD_STREAM ? FALLBACK_DISKS : FALLBACK_SOURCE;
    return scenario;
}

/* Gives the fault to each host whose digit is in `hosts`. */
static struct scenario with_faults(struct scenario scenario, const char *hosts, struct fault fault)
{
    for (; *hosts; hosts++) {
        fault.host = (host_id)(*hosts - '0');
        scenario = with_fault(scenario, fault);
    }
    return scenario;
}

static void assert_named_slow(const char *hosts)
{
    for (; *hosts; hosts++)
        assert_true(result.outcomes[*hosts - '0'].found_slow);
}

static void hung_disks_hold_nobody_in_any_phase(void **state)
{
    const micros hang = 25 * SECOND;

    for (unsigned shape = 0; shape < SHAPES; shape++) {
        for (unsigned work = WORK_PREPARE; work <= WORK_READ_BACK; work *= 2) {
            struct scenario large = coarse(shape);
            struct fault fault = {FAULT_DISK_HANG, .duration = hang, .work = work};

            large.old_content = large.hosts_keep && (work & (WORK_HASH_OLD | WORK_READ_BACK));
            struct scenario small = large;
            struct scenario last = with_faults(large, "8", fault);
            small.blocks = 3;
            small = with_faults(small, "2", fault);
            large = with_faults(large, "125", fault);
            assert_in_range(run(&small), 0, 5 * SECOND);
            assert_in_range(run(&last), 0, 12 * SECOND);
            assert_in_range(run(&large), 0, hang - 5 * SECOND);
        }
    }
}

static void one_host_goes_on_while_all_others_wait_for_a_lock(void **state)
{
    for (unsigned shape = PAYLOAD_FILE; shape < SHAPES; shape += PAYLOADS) {
        struct scenario scenario = with_faults(
            coarse(shape), "1234678",
            (struct fault){FAULT_DISK_HANG, .duration = 100 * SECOND, .work = WORK_PREPARE});

        assert_in_range(run(&scenario), 0, 9 * SECOND);
        /* They then need little more than the time of one copy, and none is slow. */
        for (host_id host = 1; host <= HOSTS; host++) {
            assert_in_range(result.outcomes[host].done_at, 1, 109 * SECOND);
            assert_false(result.outcomes[host].found_slow);
        }
    }
}

static void crawling_disks_are_named_and_hold_nobody(void **state)
{
    for (unsigned shape = 0; shape < SHAPES; shape++) {
        for (int late = 0; late < 2; late++) {
            const char *hosts = late ? "8" : "125";
            struct scenario scenario = with_faults(
                coarse(shape), hosts,
                (struct fault){FAULT_DISK_CRAWL, 2 * SECOND * late, FOR_EVER, .work = WORK_ANY});

            assert_in_range(run(&scenario), 0, 20 * SECOND); /* The slow hosts take 60 s. */
            assert_named_slow(hosts);
        }
    }
}

static void disks_that_are_all_slow_cause_no_plan(void **state)
{
    for (unsigned shape = 0; shape < SHAPES; shape++) {
        struct scenario preparing = coarse(shape), writing = preparing;

        preparing.prepare_time = 20 * SECOND;
        preparing.prepare_spread = 5 * SECOND;
        run(&preparing);
        assert_int_equal(result.plans, 1);

        writing.blocks = 150;
        writing.disk_time = 5 * writing.block_time;
        run(&writing);
        assert_int_equal(result.plans, 1);
    }
}

static void hosts_that_get_ready_one_by_one_lose_little_to_the_plans(void **state)
{
    for (unsigned shape = 0; shape < SHAPES; shape++) {
        struct scenario scenario = coarse(shape);
        micros clean_time = run(&scenario);
        /* Hosts that keep no copy cannot help each other to catch up. */
        micros allowed = scenario.hosts_keep ? clean_time * 5 / 4 : clean_time * 2;

        scenario.prepare_spread = 12 * SECOND;
        assert_in_range(run(&scenario), 0, scenario.prepare_spread + allowed);
    }
}

static void several_slow_links_are_named_wherever_they_stand(void **state)
{
    static const char *const slow[] = {"12", "1234", "18", "136", "345"};

    for (unsigned shape = 0; shape < SHAPES; shape++) {
        for (size_t i = 0; i < COUNT_OF(slow); i++) {
            micros at = (micros)(i + shape) % 2 * 2 * SECOND;
            struct scenario scenario =
                with_faults(coarse(shape), slow[i], (struct fault){FAULT_SLOW, .at = at});

            assert_in_range(run(&scenario), 0, 20 * SECOND); /* The slow hosts take 60 s. */
            assert_named_slow(slow[i]);
        }
    }
}

static void a_pause_of_the_source_costs_only_its_length(void **state)
{
    const micros pause = 4 * SECOND;

    for (unsigned shape = 0; shape < SHAPES; shape++) {
        struct scenario clean = coarse(shape);
        struct scenario paused =
            with_fault(clean, (struct fault){FAULT_FREEZE, SECOND, pause, .host = SOURCE_HOST});
        micros clean_time = run(&clean);

        assert_in_range(run(&paused), 0, clean_time + pause + SECOND / 2);
    }
}

static void garbled_asks_cost_their_host_and_a_plan_a_second(void **state)
{
    for (unsigned shape = 0; shape < SHAPES; shape++) {
        struct scenario scenario =
            with_faults(coarse(shape), "2", (struct fault){.kind = FAULT_GARBLE});

        scenario.latency = 5 * MILLISECOND;
        assert_in_range(run(&scenario), 0, 12 * SECOND);
        assert_true(result.outcomes[2].given_up);
        assert_in_range(result.plans, 2, 10 + 62); /* The timeout is 60 s. */
    }
}

static void auto_follows_the_size_the_hosts_and_the_link(void **state)
{
    struct workload near = {.hosts = 16, .bytes = 1024 * MIB}, many = near, far = near;
    struct transfer_params params = {.block_size = params_choose_block_size(&near, SCHEDULE_CHAIN)};

    many.hosts = 4095;
    far.round_trip = 40 * MILLISECOND;
    params_choose_buffers(&near, &params);
    assert_int_equal(params_choose_schedule(&near, 0), SCHEDULE_CHAIN);
    assert_int_equal(params_choose_schedule(&many, 0), SCHEDULE_TREE);
    near.hosts = 1;
    assert_int_equal(params_choose_block_size(&near, SCHEDULE_CHAIN), 512 * KIB);
    near.is_in_memory = true;
    assert_int_equal(params_choose_block_size(&near, SCHEDULE_CHAIN), MIB);
    far.bytes = 16 * MIB;
    assert_int_equal(params_choose_schedule(&far, params.block_size), SCHEDULE_BINOMIAL);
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

/* In each of these, a healthy host depends on one that is supplied on its machine, or is one. */
static void sharing_a_machine_with_a_bad_host_costs_no_healthy_one(void **state)
{
    static const struct {
        uint64_t seed;
        host_id per_machine;
    } cases[] = {{2179, 3},  {5043, 4},  {18590, 3}, {22045, 4},
                 {37106, 2}, {48800, 4}, {60145, 2}, {71864, 2}};

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct scenario scenario = scenario_from_seed(cases[i].seed);

        scenario.per_machine = cases[i].per_machine;
        free(result.outcomes);
        assert_ok(simulate(&scenario, &result, &failure));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(auto_follows_the_size_the_hosts_and_the_link),
        cmocka_unit_test(the_planner_hears_no_more_of_many_blocks_than_of_few),
        cmocka_unit_test(a_clean_run_has_one_plan_and_the_source_sends_each_block_once),
        cmocka_unit_test(sharing_a_machine_with_a_bad_host_costs_no_healthy_one),
        cmocka_unit_test(nobody_starts_again_after_a_crash),
        cmocka_unit_test(the_slow_host_is_named_wherever_it_stands_and_nobody_else),
        cmocka_unit_test(in_sequence_the_source_alone_serves_a_silent_host),
        cmocka_unit_test(slow_neighbours_and_a_slow_uplink_get_out_of_the_way),
        cmocka_unit_test(a_long_clean_run_loses_little_to_the_trial),
        cmocka_unit_test(a_send_limit_is_not_taken_for_a_slow_link),
        cmocka_unit_test(a_link_far_below_the_send_limit_is_still_named),
        cmocka_unit_test(a_silent_host_is_off_the_path_within_seconds),
        cmocka_unit_test(a_dead_link_between_live_hosts_blames_neither),
        cmocka_unit_test(a_host_that_gets_only_damage_is_given_up_alone),
        cmocka_unit_test(a_source_that_nobody_reaches_fails_all_without_trying_each),
        cmocka_unit_test(hung_disks_hold_nobody_in_any_phase),
        cmocka_unit_test(one_host_goes_on_while_all_others_wait_for_a_lock),
        cmocka_unit_test(crawling_disks_are_named_and_hold_nobody),
        cmocka_unit_test(disks_that_are_all_slow_cause_no_plan),
        cmocka_unit_test(hosts_that_get_ready_one_by_one_lose_little_to_the_plans),
        cmocka_unit_test(several_slow_links_are_named_wherever_they_stand),
        cmocka_unit_test(a_pause_of_the_source_costs_only_its_length),
        cmocka_unit_test(garbled_asks_cost_their_host_and_a_plan_a_second),
        cmocka_unit_test(a_thousand_ranks_survive_crashes),
    };

    return cmocka_run_group_tests_name("planner", tests, NULL, NULL);
}
