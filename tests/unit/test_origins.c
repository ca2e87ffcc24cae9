/* Broadcasts with several origins, and with hosts that hold the payload, in simulated time. */
#include "tests/unit/support.h"

#include "tests/sim/simulator.h"

enum {
    HOSTS = 8,
    BLOCKS = 2000,
};

static struct simulation_result result;

/* Returns the time until the last host was done, in times of one copy over one link. */
static double run(const struct scenario *scenario)
{
    micros last = 0;

    free(result.outcomes);
    assert_ok(simulate(scenario, &result, &failure));
    for (host_id host = 1; host <= scenario->hosts; host++)
        last = MAX(last, result.outcomes[host].done_at);
    return (double)(last - result.started_at) /
           ((double)scenario->blocks * (double)scenario->block_time);
}

static struct scenario with_fault(struct scenario scenario, struct fault fault)
{
    scenario.faults[scenario.fault_count++] = fault;
    return scenario;
}

static struct host_outcome most_of_any_host(host_id hosts)
{
    struct host_outcome most = {0};

    for (const struct host_outcome *host = result.outcomes + 1; host <= result.outcomes + hosts;
         host++) {
        most.blocks_sent = MAX(most.blocks_sent, host->blocks_sent);
        most.blocks_read = MAX(most.blocks_read, host->blocks_read);
        most.slots_touched = MAX(most.slots_touched, host->slots_touched);
        most.suppliers = MAX(most.suppliers, host->suppliers);
    }
    return most;
}

static void the_transfer_takes_each_block_of_the_payload_once_and_origins_in_turn(void **state)
{
    struct dice dice = {.seed = 1};

    for (int trial = 0; trial < 200; trial++) {
        struct origins origins = {.end_block = 3,
                                  .at_once = 1 + (uint32_t)roll(&dice, ORIGINS_AT_ONCE_MAX)};
        uint64_t next[20] = {0};

        for (host_id host = 0, count = 1 + (host_id)roll(&dice, COUNT_OF(next)); host < count;
             host++) {
            next[host] = origins.end_block;
            assert_ok(ARRAY_PUSH(&origins.ranges, ((struct origin_range){next[host], host, host}),
                                 &failure));
            origins.end_block += 1 + roll(&dice, 12);
        }
        assert_null(origins_find(&origins, 2));
        assert_null(origins_find(&origins, origins.end_block));
        for (uint64_t block = 3; block < origins.end_block; block++) {
            host_id host = origins_find(&origins, block)->host;
            struct origins batch = origins_batch(&origins, host);

            assert_int_equal(origins_payload_block(&origins, block), next[host]);
            assert_int_equal(origins_payload_block(&batch, block), next[host]++);
            if (block - 3 < MIN(origins.at_once, origins.ranges.count))
                assert_int_equal(host, block - 3);
        }
        for (size_t i = 1; i < origins.ranges.count; i++)
            assert_int_equal(next[i - 1], origins.ranges.items[i].first_block);
        origins_free(&origins);
    }
}

static void every_block_goes_round_the_ring_once(void **state)
{
    for (enum origin_kind kind = ORIGINS_IN_TURNS; kind <= ORIGINS_FIXED; kind++) {
        struct scenario scenario = scenario_ring(HOSTS, BLOCKS, kind);

        /* A host does not receive its own eighth, but long turns do not gain from that. */
        assert_true(run(&scenario) < (kind == ORIGINS_FIXED ? 0.89 : 1.05));
        assert_int_equal(result.plans, 1);
        assert_int_equal(result.source_blocks_sent, 1);
        assert_in_range(most_of_any_host(HOSTS).blocks_sent, BLOCKS * 3 / 4, BLOCKS * 9 / 10);

        assert_in_range(most_of_any_host(HOSTS).blocks_read, BLOCKS / HOSTS,
                        BLOCKS / HOSTS * 11 / 10);
    }
}

static void a_gather_fills_its_one_link_from_any_number_of_origins(void **state)
{
    for (host_id hosts = 2; hosts < 500; hosts *= 6) {
        struct scenario scenario = scenario_ring(hosts, BLOCKS, ORIGINS_GATHERED);

        assert_true(run(&scenario) < 1.02);
        assert_int_equal(result.outcomes[1].blocks_sent, 0);
    }
}

static void a_long_ring_takes_one_copy(void **state)
{
    struct scenario scenario = scenario_ring(60, 3 * BLOCKS, ORIGINS_FIXED);

    assert_true(run(&scenario) < 1.03);
    assert_int_equal(result.plans, 1);
}

static void a_gather_adds_up_the_links_of_slow_origins(void **state)
{
    struct scenario scenario = scenario_ring(HOSTS + 1, BLOCKS, ORIGINS_GATHERED);

    for (host_id host = 2; host <= scenario.hosts; host++)
        scenario = with_fault(scenario, (struct fault){FAULT_SLOW, .host = host});
    assert_true(run(&scenario) < 1.03 * 10 / HOSTS);
}

static void origins_that_need_nothing_send_only_their_own_blocks(void **state)
{
    struct scenario scenario = scenario_ring(HOSTS, BLOCKS, ORIGINS_FIXED);

    scenario.idle_origins = 5;
    assert_true(run(&scenario) < 1.03);
    assert_int_equal(result.outcomes[HOSTS].blocks_sent, BLOCKS / HOSTS);
}

static void a_host_that_cannot_read_or_dies_gives_its_turns_to_the_others(void **state)
{
    const enum fault_kind kinds[] = {FAULT_NO_SOURCE, FAULT_CRASH};

    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        struct scenario scenario = with_fault(scenario_ring(HOSTS, BLOCKS, ORIGINS_IN_TURNS),
                                              (struct fault){kinds[i], SECOND, .host = 3});

        assert_true(run(&scenario) < 1.05);
        assert_int_equal(result.passes, 1);
        assert_in_range(result.source_blocks_sent, 1, 10);
    }
}

static void a_slow_origin_holds_up_only_its_own_blocks(void **state)
{
    struct scenario scenario = with_fault(scenario_ring(HOSTS, 4 * BLOCKS, ORIGINS_FIXED),
                                          (struct fault){FAULT_SLOW, .host = 3});
    micros one_copy = (micros)scenario.blocks * scenario.block_time;

    run(&scenario);
    /* Its eighth takes ten times as long. */
    for (host_id host = 1; host <= HOSTS; host++)
        assert_true(host == 3 || result.outcomes[host].done_at < one_copy * 14 / 10);
}

static void after_the_loss_of_an_origin_only_the_rest_is_sent(void **state)
{
    struct scenario scenario = with_fault(scenario_ring(HOSTS, BLOCKS, ORIGINS_FIXED),
                                          (struct fault){FAULT_CRASH, 3 * SECOND, .host = HOSTS});

    run(&scenario);
    assert_int_equal(result.passes, 2);
    assert_in_range(most_of_any_host(HOSTS).blocks_sent, 1, BLOCKS / 3);
    for (host_id host = 1; host < HOSTS; host++)
        assert_true(result.outcomes[host].done_at > 0);
}

static void an_allgather_among_a_thousand_hosts_keeps_to_the_pool_of_a_push(void **state)
{
    struct scenario push = scenario_plain(1000, 1001, SCHEDULE_CHAIN);
    struct scenario allgather = scenario_ring(1000, 1001, ORIGINS_FIXED);

    run(&push);

    struct host_outcome pushed = most_of_any_host(1000);
    run(&allgather);
    /* An origin loads its own block into one slot, and receives it in another. */
    assert_in_range(most_of_any_host(1000).slots_touched, 1, 2 * pushed.slots_touched);
    assert_in_range(most_of_any_host(1000).suppliers, 1, pushed.suppliers + 1);
}

static void hosts_that_hold_the_payload_refill_those_before_them(void **state)
{
    for (enum schedule_kind schedule = SCHEDULE_CHAIN; schedule <= SCHEDULE_TREE; schedule++) {
        for (host_id empty = 1; empty <= 5; empty += 2) {
            struct scenario scenario = scenario_plain(HOSTS, BLOCKS, schedule);

            scenario.old_content = true;
            scenario.empty_hosts = empty;
            run(&scenario);
            /* The simulator sends no early reports, so the first tenth passes unnoticed. */
            assert_in_range(result.source_blocks_sent, 0, BLOCKS / 8);
            assert_in_range(result.plans, 1, 3);
        }
    }
}

static int free_result(void **state)
{
    free(result.outcomes);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_transfer_takes_each_block_of_the_payload_once_and_origins_in_turn),
        cmocka_unit_test(every_block_goes_round_the_ring_once),
        cmocka_unit_test(a_gather_fills_its_one_link_from_any_number_of_origins),
        cmocka_unit_test(a_long_ring_takes_one_copy),
        cmocka_unit_test(a_gather_adds_up_the_links_of_slow_origins),
        cmocka_unit_test(origins_that_need_nothing_send_only_their_own_blocks),
        cmocka_unit_test(a_host_that_cannot_read_or_dies_gives_its_turns_to_the_others),
        cmocka_unit_test(a_slow_origin_holds_up_only_its_own_blocks),
        cmocka_unit_test(after_the_loss_of_an_origin_only_the_rest_is_sent),
        cmocka_unit_test(an_allgather_among_a_thousand_hosts_keeps_to_the_pool_of_a_push),
        cmocka_unit_test(hosts_that_hold_the_payload_refill_those_before_them),
    };

    return cmocka_run_group_tests(tests, NULL, free_result);
}
