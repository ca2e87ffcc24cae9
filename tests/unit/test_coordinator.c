#include <string.h>
#include <time.h>

#include "broadcast/coordinator.h"
#include "broadcast/message.h"
#include "tests/faults/wrap.h"
#include "tests/unit/support.h"

enum {
    IDS = 10,
    SOURCE = 7,
    STRANGER = 4,
    NOBODY = IDS,
};

#define INTERVAL (200 * MILLISECOND)
#define SILENCE_LIMIT (10 * INTERVAL)

/* Some of the ids, in an order of their own. */
static const struct broadcast_host apart[] = {{SOURCE, "seven", .machine = 0},
                                              {2, "two", .machine = 0},
                                              {0, "zero", .machine = 0},
                                              {9, "nine", .machine = 0}};

static micros now;
static micros known_round_trip;
static struct loop *loop;
static struct coordinator *coordinator;

/* What each host was last sent. */
static struct plan plans[IDS];
static host_id to_call[IDS];
static unsigned silences[IDS];

WRAP(int, clock_gettime, clockid_t clock, struct timespec *time)
{
    *time = (struct timespec){now / SECOND, now % SECOND * 1000};
    return 0;
}

static void take_message(void *context, host_id host, struct span bytes)
{
    struct broadcast_message message;

    assert_true(broadcast_message_decode(bytes, IDS, &message));
    if (message.kind == BROADCAST_PLAN)
        plans[host] = message.plan;
    else
        to_call[host] = message.host;
}

static void refuse_to_give_up(void *context, host_id host, const char *trouble)
{
    fail_msg("host %u was given up", host);
}

static void count_silence(void *context, host_id host)
{
    silences[host]++;
}

static void ignore_line(void *context, bool is_trouble, const char *line)
{
}

static void settle(void)
{
    struct error error;

    now += MILLISECOND;
    assert_true(loop_turn(loop, true, &error));
}

static void tick(micros elapsed)
{
    now += elapsed;
    coordinator_tick(coordinator);
    settle();
}

static void create(const struct broadcast_host *hosts, bool waits_for_all)
{
    struct error error;

    now = 1000 * SECOND;
    memset(plans, 0, sizeof plans);
    memset(silences, 0, sizeof silences);
    for (size_t id = 0; id < IDS; id++)
        to_call[id] = NOBODY;
    loop = loop_create(&error);
    assert_non_null(loop);
    coordinator =
        coordinator_create(&(struct coordinator_config){.loop = loop,
                                                        .hosts = hosts,
                                                        .count = COUNT_OF(apart),
                                                        .host_count = IDS,
                                                        .workload.bytes = 1024 * MIB,
                                                        .workload.round_trip = known_round_trip,
                                                        .schedule = SCHEDULE_CHAIN,
                                                        .waits_for_all = waits_for_all,
                                                        .report_interval = INTERVAL,
                                                        .trouble_limit = 60 * SECOND,
                                                        .silence_limit = SILENCE_LIMIT,
                                                        .send = take_message,
                                                        .give_up = refuse_to_give_up,
                                                        .silent = count_silence,
                                                        .log = ignore_line},
                           &error);
    assert_non_null(coordinator);
}

static void begin(const struct broadcast_host *hosts)
{
    create(hosts, true);
    for (size_t i = 1; i < COUNT_OF(apart); i++)
        coordinator_join(coordinator, hosts[i].id);
    settle();
}

static int end(void **state)
{
    coordinator_destroy(coordinator);
    loop_destroy(loop);
    known_round_trip = 0;
    return 0;
}

static bool tell(host_id from, const struct broadcast_message *message)
{
    struct buffer bytes = {0};

    broadcast_message_put(&bytes, message);

    bool accepted = coordinator_receive(coordinator, from, buffer_span(&bytes));
    buffer_free(&bytes);
    settle();
    return accepted;
}

static void tell_of_link(host_id from, struct link_event event)
{
    assert_true(tell(from, &(struct broadcast_message){BROADCAST_LINK, .link = event}));
}

static host_id supplier_of(host_id host)
{
    assert_int_equal(plans[host].supplier_count, 1);
    return plans[host].suppliers[0].host;
}

static void plans_name_hosts_by_their_own_ids_whichever_is_the_source(void **state)
{
    begin(apart);
    assert_int_equal(plans[SOURCE].number, 1);
    assert_int_equal(plans[SOURCE].supplier_count, 0);
    assert_int_equal(supplier_of(2), SOURCE);
    assert_int_equal(supplier_of(0), 2);
    assert_int_equal(supplier_of(9), 0);
    assert_int_equal(plans[STRANGER].number, 0);

    coordinator_remove(coordinator, 0);
    settle();
    assert_int_equal(supplier_of(9), 2);
}

static void a_host_is_supplied_by_an_earlier_one_on_its_machine(void **state)
{
    begin((const struct broadcast_host[]){{SOURCE, "seven", .machine = 0},
                                          {2, "two", .machine = 55},
                                          {0, "zero", .machine = 0},
                                          {9, "nine", .machine = 55}});
    assert_int_equal(plans[SOURCE].members, 3);
    assert_int_equal(supplier_of(0), 2);
    assert_int_equal(supplier_of(9), 2);
}

static void the_rack_of_a_host_on_the_sources_machine_comes_first(void **state)
{
    struct error error;

    create((const struct broadcast_host[]){{SOURCE, "seven", .machine = 55},
                                           {2, "two", .rack = 1},
                                           {0, "zero", .rack = 2},
                                           {9, "nine", .rack = 2}},
           true);
    assert_true(coordinator_describe(coordinator, 9, 55, &(struct pair_addresses){0}, &error));
    for (size_t i = 1; i < COUNT_OF(apart); i++)
        coordinator_join(coordinator, apart[i].id);
    settle();
    assert_int_equal(supplier_of(0), SOURCE);
    assert_int_equal(supplier_of(2), 0);
}

static void the_first_plan_is_made_after_a_lull_in_the_joins(void **state)
{
    create(apart, false);
    coordinator_join(coordinator, 0);
    tick(INTERVAL);
    tick(INTERVAL);
    assert_false(coordinator_has_started(coordinator));
    tick(INTERVAL);
    assert_int_equal(supplier_of(0), SOURCE);
}

static void a_broadcast_that_waits_for_all_starts_when_the_last_host_is_removed(void **state)
{
    create(apart, true);
    coordinator_join(coordinator, 0);
    coordinator_join(coordinator, 9);
    for (int i = 0; i < 20; i++)
        tick(INTERVAL);
    assert_false(coordinator_has_started(coordinator));
    coordinator_remove(coordinator, 2);
    settle();
    assert_int_equal(supplier_of(9), 0);
}

static void a_call_is_passed_on_and_a_pair_that_cannot_connect_is_parted(void **state)
{
    begin(apart);
    tell_of_link(0, (struct link_event){LINK_EVENT_NEEDS_CALL, .host = STRANGER});
    assert_int_equal(to_call[STRANGER], NOBODY);
    tell_of_link(0, (struct link_event){LINK_EVENT_NEEDS_CALL, .host = 2});
    assert_int_equal(to_call[2], 0);

    tell_of_link(2, (struct link_event){LINK_EVENT_UNREACHABLE, .host = 0});
    assert_int_equal(supplier_of(9), 2);
    assert_int_equal(supplier_of(0), 9);
}

static void a_long_round_trip_widens_the_window(void **state)
{
    begin(apart);

    uint32_t before = plans[9].window;
    tell_of_link(9, (struct link_event){LINK_EVENT_ROUTE, 0,
                                        .route = {TRANSPORT_TCP, "tcp", "", 40 * MILLISECOND}});
    assert_true(plans[9].window > before);
    assert_string_equal(coordinator_progress(coordinator, 9).transport, "tcp");
}

static void a_broadcast_that_starts_from_the_last_round_trip_needs_one_plan(void **state)
{
    const struct link_event event = {LINK_EVENT_ROUTE, 0,
                                     .route = {TRANSPORT_TCP, "tcp", "", 40 * MILLISECOND}};

    begin(apart);
    tell_of_link(9, event);
    assert_int_equal(plans[9].number, 2);

    micros measured = coordinator_round_trip(coordinator);
    end(state);
    known_round_trip = measured;
    begin(apart);
    tell_of_link(9, event);
    assert_int_equal(plans[9].number, 1);
}

static void silence_is_told_once_and_a_pause_of_this_process_is_not_silence(void **state)
{
    begin(apart);
    coordinator_hear(coordinator, 2);
    tick(100 * SILENCE_LIMIT);
    assert_int_equal(silences[2], 0);
    for (int i = 0; i < 30; i++)
        tick(INTERVAL);
    assert_int_equal(silences[2], 1);
    assert_int_equal(silences[9], 0);
}

static void a_report_counts_only_if_its_consumers_are_in_the_broadcast(void **state)
{
    struct broadcast_message message = {
        BROADCAST_REPORT, .report = {.low = 5, .backlog_count = 1, .backlogs = {{0, .blocks = 3}}},
        .bytes = 99};

    begin(apart);
    assert_true(tell(2, &message));
    assert_int_equal(coordinator_progress(coordinator, 2).low, 5);
    assert_int_equal(coordinator_progress(coordinator, 2).bytes, 99);
    assert_int_equal(coordinator_progress(coordinator, 0).backlog, 3);
    message.report.backlogs[0].consumer = STRANGER;
    assert_false(tell(2, &message));
    message.report.backlogs[0].consumer = SOURCE;
    assert_false(tell(2, &message));
    assert_false(tell(2, &(struct broadcast_message){BROADCAST_CALL, .host = 0}));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(plans_name_hosts_by_their_own_ids_whichever_is_the_source, end),
        cmocka_unit_test_teardown(a_host_is_supplied_by_an_earlier_one_on_its_machine, end),
        cmocka_unit_test_teardown(the_rack_of_a_host_on_the_sources_machine_comes_first, end),
        cmocka_unit_test_teardown(the_first_plan_is_made_after_a_lull_in_the_joins, end),
        cmocka_unit_test_teardown(
            a_broadcast_that_waits_for_all_starts_when_the_last_host_is_removed, end),
        cmocka_unit_test_teardown(a_call_is_passed_on_and_a_pair_that_cannot_connect_is_parted,
                                  end),
        cmocka_unit_test_teardown(a_long_round_trip_widens_the_window, end),
        cmocka_unit_test_teardown(a_broadcast_that_starts_from_the_last_round_trip_needs_one_plan,
                                  end),
        cmocka_unit_test_teardown(silence_is_told_once_and_a_pause_of_this_process_is_not_silence,
                                  end),
        cmocka_unit_test_teardown(a_report_counts_only_if_its_consumers_are_in_the_broadcast, end),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
