#include "tests/unit/support.h"

#include "schedules/schedule.h"

static uint64_t ceil_log2(uint32_t value)
{
    return value < 2 ? 0 : number_floor_log2(value - 1) + 1;
}

static void check_rounds(enum schedule_kind kind, const struct timetable *table, uint64_t rounds)
{
    uint64_t n = table->members, k = table->blocks, q = ceil_log2(table->members);

    if (kind == SCHEDULE_CHAIN)
        assert_int_equal(rounds, k + n - 2);
    else if (kind == SCHEDULE_SEQUENTIAL)
        assert_int_equal(rounds, k * (n - 1));
    else if (kind == SCHEDULE_TREE)
        assert_in_range(rounds, k - 1 + q, k + 2 * q - 2);
    else
        assert_in_range(rounds, k - 1 + q, k - 1 + q + table->open_ended);
}

/* Fills in the table, and checks that each block reaches each rank once, from one that holds it. */
static void check_hops(const struct schedule *schedule, struct timetable *table)
{
    uint32_t members = table->members, blocks = table->blocks;
    /* Each holds a round plus one, so that 0 means never. */
    uint64_t *arrived = test_calloc((size_t)members * blocks, sizeof *arrived);
    uint64_t *last_sent = test_calloc(members, sizeof *last_sent);
    uint64_t *last_received = test_calloc(members, sizeof *last_received);

    assert_ok(schedule_timetable(schedule, table, &failure));
    assert_int_equal(table->hop_count, (size_t)(members - 1) * blocks);
    for (const struct hop *hop = table->hops; hop < table->hops + table->hop_count; hop++) {
        assert_in_range(hop->receiver, 1, members - 1);
        assert_in_range(hop->sender, 0, members - 1);
        if (hop->sender != 0)
            assert_in_range(arrived[hop->sender * blocks + hop->block], 1, hop->round);
        assert_int_equal(arrived[hop->receiver * blocks + hop->block], 0);
        assert_true(last_sent[hop->sender] <= hop->round &&
                    last_received[hop->receiver] <= hop->round);
        arrived[hop->receiver * blocks + hop->block] = hop->round + 1;
        last_sent[hop->sender] = last_received[hop->receiver] = hop->round + 1;
        if (table->open_ended)
            assert_int_equal(hop->sender, schedule->supplier(members, hop->receiver, hop->block));
    }
    test_free(arrived);
    test_free(last_sent);
    test_free(last_received);
}

static void check_timetable(enum schedule_kind kind, uint32_t members, uint32_t blocks,
                            bool open_ended)
{
    struct timetable table = {.members = members, .blocks = blocks, .open_ended = open_ended};

    check_hops(schedule_get(kind), &table);
    check_rounds(kind, &table, table.hops[table.hop_count - 1].round + 1);
    free(table.hops);
}

static void each_block_reaches_each_rank_once_from_a_holder_in_the_stated_rounds(void **state)
{
    static const uint32_t block_counts[] = {1, 2, 7, 64};
    static const uint32_t large[] = {255, 257, 1000, 4097};

    for (enum schedule_kind kind = 0; kind < SCHEDULE_KINDS; kind++) {
        for (int open_ended = 0; open_ended < 2; open_ended++) {
            for (uint32_t members = 2; members <= 130; members++)
                for (size_t i = 0; i < COUNT_OF(block_counts); i++)
                    check_timetable(kind, members, block_counts[i], open_ended);
            for (size_t i = 0; i < COUNT_OF(large); i++)
                check_timetable(kind, large[i], 40, open_ended);
        }
    }
}

static void a_tree_takes_each_block_into_each_rack_once_and_one_copy_out_at_most(void **state)
{
    enum {
        RACKS_MAX = 20,
        RACK_SIZE_MAX = 17,
        BLOCKS = 6,
    };
    struct dice dice = {.seed = 3};

    for (int i = 0; i < 2000; i++) {
        uint32_t starts[RACKS_MAX + 1] = {0}, rack_of[RACKS_MAX * RACK_SIZE_MAX] = {0};
        uint32_t entered[RACKS_MAX] = {0}, left[RACKS_MAX] = {0};
        struct rack_layout racks = {2 + (uint32_t)roll(&dice, RACKS_MAX - 1), starts};
        uint64_t largest = 1 + roll(&dice, RACK_SIZE_MAX);

        for (uint32_t rack = 0; rack < racks.count; rack++) {
            starts[rack + 1] = starts[rack] + 1 + (uint32_t)roll(&dice, largest);
            for (uint32_t position = starts[rack]; position < starts[rack + 1]; position++)
                rack_of[position] = rack;
        }

        struct timetable table = {starts[racks.count], BLOCKS, .racks = &racks};
        check_hops(&tree_schedule, &table);
        for (const struct hop *hop = table.hops; hop < table.hops + table.hop_count; hop++) {
            bool crosses = rack_of[hop->sender] != rack_of[hop->receiver];

            entered[rack_of[hop->receiver]] += crosses;
            left[rack_of[hop->sender]] += crosses;
        }
        for (uint32_t rack = 0; rack < racks.count; rack++) {
            assert_int_equal(entered[rack], rack == 0 ? 0 : BLOCKS);
            assert_in_range(left[rack], 0, BLOCKS);
        }
        free(table.hops);
    }
}

static void one_rank_or_no_block_needs_no_transfer(void **state)
{
    for (enum schedule_kind kind = 0; kind < SCHEDULE_KINDS; kind++) {
        for (uint32_t one = 0; one < 2; one++) {
            struct timetable table = {.members = one ? 1 : 9, .blocks = one ? 9 : 0};

            assert_ok(schedule_timetable(schedule_get(kind), &table, &failure));
            assert_int_equal(table.hop_count, 0);
            free(table.hops);
        }
    }
}

static void the_listed_suppliers_cover_every_block(void **state)
{
    struct dice dice = {.seed = 2};
    uint32_t suppliers[SCHEDULE_SUPPLIERS_MAX];

    for (int i = 0; i < 4000; i++) {
        const struct schedule *schedule =
            schedule_get((enum schedule_kind)roll(&dice, SCHEDULE_KINDS));
        uint32_t members =
            i < 40 ? SCHEDULE_MEMBERS_MAX : 2 + (uint32_t)roll(&dice, 1U << roll(&dice, 17));
        uint32_t position = 1 + (uint32_t)roll(&dice, members - 1);
        uint64_t block = roll(&dice, 1ULL << 40);
        size_t count = schedule_suppliers(schedule, members, position, suppliers), found = 0;

        assert_in_range(count, 1, MAX(2 * ceil_log2(members) - 1, 2));
        assert_int_equal(suppliers[0], schedule->supplier(members, position, 0));
        for (size_t j = 0; j < count; j++)
            found += suppliers[j] == schedule->supplier(members, position, block);
        assert_int_equal(found, 1);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_block_reaches_each_rank_once_from_a_holder_in_the_stated_rounds),
        cmocka_unit_test(a_tree_takes_each_block_into_each_rack_once_and_one_copy_out_at_most),
        cmocka_unit_test(one_rank_or_no_block_needs_no_transfer),
        cmocka_unit_test(the_listed_suppliers_cover_every_block),
    };

    return cmocka_run_group_tests_name("schedules", tests, NULL, NULL);
}
