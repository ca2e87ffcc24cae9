/* A window of asks flows over lanes of given speeds, from a supplier that has every block. */
#include "tests/unit/support.h"

#include "links/spread.h"

enum {
    BLOCKS = 20000
};

struct flow {
    struct spread spread;
    uint32_t lanes;
    micros block_times[LANES_MAX];
    micros free_at[LANES_MAX];
    micros arrives_at[BLOCKS]; /* It is 0 once the block has arrived. */
    uint64_t low, asked;
    micros now;
};

static void fill_window(struct flow *flow, uint32_t window)
{
    for (; flow->asked < MIN(flow->low + window, BLOCKS); flow->asked++) {
        uint32_t lane = spread_choose(&flow->spread, flow->now);

        assert_in_range(lane, 0, flow->lanes - 1);
        assert_ok(spread_add(&flow->spread, flow->asked, lane, &failure));
        assert_int_equal(spread_find(&flow->spread, flow->asked), lane);
        flow->free_at[lane] = MAX(flow->free_at[lane], flow->now) + flow->block_times[lane];
        flow->arrives_at[flow->asked] = flow->free_at[lane];
    }
}

static void take_next_arrival(struct flow *flow)
{
    uint64_t next = flow->low;

    for (uint64_t block = flow->low; block < flow->asked; block++)
        if (flow->arrives_at[block] != 0 && flow->arrives_at[block] < flow->arrives_at[next])
            next = block;
    flow->now = flow->arrives_at[next];
    flow->arrives_at[next] = 0;
    spread_finish(&flow->spread, next, spread_find(&flow->spread, next), flow->now);
    while (flow->low < flow->asked && flow->arrives_at[flow->low] == 0)
        flow->low++;
}

/* Returns the rate in percent of what all lanes together could carry. The list ends with 0. */
static unsigned percent_used(uint32_t window, const micros *block_times)
{
    static struct flow flow;
    double capacity = 0;

    flow = (struct flow){.now = SECOND};
    for (; block_times[flow.lanes] != 0; flow.lanes++) {
        flow.block_times[flow.lanes] = block_times[flow.lanes];
        capacity += 1.0 / (double)block_times[flow.lanes];
        spread_set_usable(&flow.spread, flow.lanes, true);
    }
    while (flow.low < BLOCKS) {
        fill_window(&flow, window);
        take_next_arrival(&flow);
    }
    assert_int_equal(flow.spread.open.count, 0);
    spread_free(&flow.spread);
    return (unsigned)(100 * BLOCKS / (double)(flow.now - SECOND) / capacity);
}

#define PERCENT_USED(window, ...) percent_used(window, (const micros[]){__VA_ARGS__, 0})

static void equal_lanes_are_all_kept_full(void **state)
{
    assert_in_range(PERCENT_USED(8, 100, 100), 99, 100);
    assert_in_range(PERCENT_USED(24, 100, 100, 100, 100, 100, 100, 100, 100), 99, 100);
}

static void unequal_lanes_carry_what_their_speeds_allow(void **state)
{
    assert_in_range(PERCENT_USED(24, 100, 250), 95, 100);
    assert_in_range(PERCENT_USED(24, 400, 100), 95, 100);
    /* Three connections share one member of a bond, two share each of two, and one has its own. */
    assert_in_range(PERCENT_USED(24, 300, 300, 300, 200, 200, 200, 200, 100), 90, 100);
}

static void a_lane_that_is_far_slower_costs_the_others_little(void **state)
{
    assert_in_range(PERCENT_USED(8, 100, 10000), 95, 100);
    assert_in_range(PERCENT_USED(8, 10000, 100), 90, 100);
    assert_in_range(PERCENT_USED(24, 100, 100, 100, 100, 10000, 10000, 10000, 10000), 85, 100);
}

static void only_the_same_transfer_can_overtake_an_ask(void **state)
{
    const uint64_t other_transfer = UINT64_C(1) << 32;
    struct spread spread = {0};

    spread_set_usable(&spread, 0, true);
    spread_set_usable(&spread, 1, true);
    assert_ok(spread_add(&spread, 0, 1, &failure));
    for (uint64_t tag = 1; tag < 20; tag++) {
        assert_ok(spread_add(&spread, other_transfer + tag, 0, &failure));
        spread_finish(&spread, other_transfer + tag, 0, SECOND);
    }
    assert_false(spread.open.items[0].late_since);
    for (uint64_t tag = 1; tag < 20; tag++) {
        assert_ok(spread_add(&spread, tag, 0, &failure));
        spread_finish(&spread, tag, 0, SECOND);
    }
    assert_true(spread.open.items[0].late_since);
    spread_free(&spread);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(equal_lanes_are_all_kept_full),
        cmocka_unit_test(unequal_lanes_carry_what_their_speeds_allow),
        cmocka_unit_test(a_lane_that_is_far_slower_costs_the_others_little),
        cmocka_unit_test(only_the_same_transfer_can_overtake_an_ask),
    };

    return cmocka_run_group_tests_name("spread", tests, NULL, NULL);
}
