/* The plans for hosts in racks, judged by how many copies they take into each rack. */
#include "tests/unit/support.h"

#include "relay/params.h"
#include "relay/planner/planner_state.h"

enum {
    RACKS = 3,
    HOSTS = 1 + 6 * RACKS,
    BLOCKS = 60, /* Every period of suppliers divides it. */
};

static struct planner *planner;
static struct plan plans[HOSTS];
static uint32_t racks[HOSTS];
static micros now;

static void keep_plan(void *context, host_id host, const struct plan *plan)
{
    plans[host] = *plan;
}

static void run_planner(void)
{
    uint32_t number = plans[SOURCE_HOST].number;

    planner_run(planner, now += MILLISECOND);
    assert_int_equal(plans[SOURCE_HOST].number, number + 1);
}

/* The hosts are dealt to the racks in turn, and those from `first` on join. */
static void begin(enum schedule_kind schedule, bool paced, host_id first)
{
    planner_destroy(planner);
    memset(plans, 0, sizeof plans);
    for (host_id id = 0; id < HOSTS; id++)
        racks[id] = id % RACKS;
    planner = planner_create(
        &(struct planner_config){.host_count = HOSTS,
                                 .schedule = schedule,
                                 .window = 4,
                                 .paced = paced,
                                 .fallback = paced ? FALLBACK_DISKS : FALLBACK_SOURCE,
                                 .report_interval = SECOND,
                                 .timeout = 60 * SECOND,
                                 .racks = racks,
                                 .send_plan = keep_plan},
        &failure);
    assert_non_null(planner);
    for (host_id id = first; id < HOSTS; id++) {
        planner_on_join(planner, id, now);
        planner_on_report(planner, id, &(struct report){.low = 1000}, now);
    }
    run_planner();
}

static int end(void **state)
{
    planner_destroy(planner);
    planner = NULL;
    return 0;
}

static bool is_planned(host_id id)
{
    return plans[id].number == plans[SOURCE_HOST].number;
}

static void assert_one_copy_enters_each_rack(void)
{
    for (uint64_t block = 0; block < BLOCKS; block++) {
        unsigned entered[RACKS] = {0};

        for (host_id id = 1; id < HOSTS; id++) {
            if (!is_planned(id))
                continue;

            host_id supplier = plan_supplier_of(&plans[id], block);
            assert_true(is_planned(supplier));
            entered[racks[id]] += racks[supplier] != racks[id];
        }
        assert_memory_equal(entered, ((unsigned[RACKS]){0, 1, 1}), sizeof entered);
    }
}

static void one_copy_enters_each_rack_as_hosts_die(void **state)
{
    for (enum schedule_kind kind = SCHEDULE_CHAIN; kind <= SCHEDULE_TREE; kind++) {
        begin(kind, false, 1);
        assert_one_copy_enters_each_rack();
        for (host_id id = 1; id < 9; id++) {
            planner_on_loss(planner, id);
            run_planner();
            assert_one_copy_enters_each_rack();
        }
    }
}

static void a_late_member_of_a_chain_catches_up_inside_its_rack(void **state)
{
    begin(SCHEDULE_CHAIN, false, 2);
    planner_on_join(planner, 1, now);
    run_planner();
    assert_one_copy_enters_each_rack();
    assert_int_not_equal(plans[1].position, POSITION_LEAF);
    assert_int_equal(racks[plan_supplier_of(&plans[1], 0)], racks[1]);
}

static void late_leaves_of_a_stream_queue_up_inside_their_racks(void **state)
{
    for (enum schedule_kind kind = SCHEDULE_CHAIN; kind <= SCHEDULE_TREE; kind++) {
        begin(kind, true, 7);
        for (host_id id = 1; id < 7; id++)
            planner_on_join(planner, id, now);
        run_planner();
        assert_one_copy_enters_each_rack();
        for (host_id id = 4; id < 7; id++)
            assert_int_equal(plan_supplier_of(&plans[id], 0), id - RACKS);
        /* Only the last rack of a chain has a member with an uplink to spare. */
        assert_int_equal(plans[1].supplier_count, 4);
        assert_int_equal(plans[2].supplier_count, kind == SCHEDULE_CHAIN ? 1 : 4);
    }
}

static void racks_without_members_share_one_queue(void **state)
{
    begin(SCHEDULE_CHAIN, true, HOSTS - 1);
    for (host_id id = 1; id < HOSTS - 1; id++)
        planner_on_join(planner, id, now);
    run_planner();
    assert_one_copy_enters_each_rack();
    assert_int_equal(racks[plan_supplier_of(&plans[2], 0)], 1);
}

static void a_rack_whose_hosts_are_all_slow_still_gets_one_copy(void **state)
{
    begin(SCHEDULE_CHAIN, false, 1);
    for (host_id id = 1; id < HOSTS; id += RACKS) {
        planner_set_role(planner, &planner->hosts[id], ROLE_SLOW);
        run_planner();
        assert_one_copy_enters_each_rack();
    }
}

static void a_leaf_that_its_own_rack_fails_is_served_from_another(void **state)
{
    begin(SCHEDULE_CHAIN, false, HOSTS - 2 * RACKS);

    host_id leaf = HOSTS - RACKS, supplier = plan_supplier_of(&plans[leaf], 0);
    assert_int_equal(racks[supplier], racks[leaf]);
    planner_on_unreachable(planner, leaf, supplier);
    run_planner();
    supplier = plan_supplier_of(&plans[leaf], 0);
    assert_int_not_equal(racks[supplier], racks[leaf]);
    assert_int_not_equal(supplier, SOURCE_HOST);
}

static void auto_keeps_to_schedules_that_heed_racks(void **state)
{
    unsigned spared = 0;

    for (uint32_t hosts = 2; hosts <= 4096; hosts *= 2) {
        for (uint64_t bytes = 1; bytes <= 1024 * MIB; bytes *= 2) {
            struct workload workload = {.hosts = hosts, .bytes = bytes, .link_rate = 25000000};

            spared += params_choose_schedule(&workload, 0) == SCHEDULE_BINOMIAL;
            workload.racks = 2;
            assert_in_range(params_choose_schedule(&workload, 0), SCHEDULE_CHAIN, SCHEDULE_TREE);
        }
    }
    assert_true(spared > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(one_copy_enters_each_rack_as_hosts_die, end),
        cmocka_unit_test_teardown(a_late_member_of_a_chain_catches_up_inside_its_rack, end),
        cmocka_unit_test_teardown(late_leaves_of_a_stream_queue_up_inside_their_racks, end),
        cmocka_unit_test_teardown(racks_without_members_share_one_queue, end),
        cmocka_unit_test_teardown(a_rack_whose_hosts_are_all_slow_still_gets_one_copy, end),
        cmocka_unit_test_teardown(a_leaf_that_its_own_rack_fails_is_served_from_another, end),
        cmocka_unit_test(auto_keeps_to_schedules_that_heed_racks),
    };

    return cmocka_run_group_tests_name("positions", tests, NULL, NULL);
}
