/* Orders of events that the simulator is too unlikely to come upon. */
#include "tests/unit/support.h"

#include "relay/engine.h"

enum {
    SELF = 1,
    WIDE_WINDOW = 16,
    NARROW_WINDOW = 4,
};

/* The asks that the host has sent to itself, and that no hang-up has dropped since. */
struct open_asks {
    uint32_t slots[WIDE_WINDOW];
    bool is_open[WIDE_WINDOW];
};

static void record(void *context, const struct action *action)
{
    struct open_asks *asks = context;

    if (action->kind == ACTION_DISCONNECT) {
        *asks = (struct open_asks){0};
    } else if (action->kind == ACTION_ASK) {
        asks->slots[action->block] = action->slot;
        asks->is_open[action->block] = true;
    }
}

static void connect_and_ask(struct engine *engine)
{
    engine_run(engine, SECOND);
    engine_on_supplier_up(engine, SELF, false);
    engine_run(engine, SECOND);
}

static void a_source_gets_all_of_its_copy_if_the_first_plan_narrows_its_window(void **state)
{
    struct open_asks asks = {0};
    struct error error;
    struct engine *engine = engine_create(
        &(struct engine_config){.self = SELF,
                                .source = SELF,
                                .receives = true,
                                .buffers = {.window = WIDE_WINDOW, .slots = 2 * WIDE_WINDOW},
                                .slots_max = 2 * WIDE_WINDOW,
                                .can_load = true,
                                .forgets_from = NO_BLOCK,
                                .perform = record,
                                .context = &asks},
        &error);

    assert_non_null(engine);
    engine_on_offer(engine, 0, WIDE_WINDOW);
    engine_on_room(engine, WIDE_WINDOW, false);
    connect_and_ask(engine);
    assert_true(asks.is_open[WIDE_WINDOW - 1]);

    /* When the plan comes, the only open asks lie beyond its window. */
    uint32_t answered[NARROW_WINDOW];
    for (uint64_t block = 0; block < NARROW_WINDOW; block++)
        engine_on_answer(engine, answered[block] = asks.slots[block], 1);
    engine_on_plan(engine, &(struct plan){.number = 1, .window = NARROW_WINDOW});

    for (uint64_t block = 0; block < WIDE_WINDOW; block++) {
        connect_and_ask(engine);

        uint32_t slot = block < NARROW_WINDOW ? answered[block] : asks.slots[block];
        if (block >= NARROW_WINDOW) {
            assert_true(asks.is_open[block]);
            engine_on_answer(engine, slot, 1);
            engine_run(engine, SECOND);
        }
        engine_on_checked(engine, slot);
        engine_on_written(engine, slot, true);
    }
    assert_int_equal(engine_low(engine), WIDE_WINDOW);
    engine_destroy(engine);
}

/* A relay, which has got block 0 bare from its supplier. */
struct relay {
    struct engine *engine;
    struct action last[ACTION_RELEASE + 1]; /* The latest action of each kind. */
    unsigned counts[ACTION_RELEASE + 1];
};

enum {
    SUPPLIER = 0,
    NEAR_CONSUMER = 2,
    FAR_CONSUMER = 3,
};

static void record_latest(void *context, const struct action *action)
{
    struct relay *relay = context;

    relay->last[action->kind] = *action;
    relay->counts[action->kind]++;
}

static void start_relay(struct relay *relay)
{
    struct error error;
    struct engine *engine = relay->engine = engine_create(
        &(struct engine_config){.self = SELF,
                                .source = SUPPLIER,
                                .receives = true,
                                .buffers = {.window = NARROW_WINDOW, .slots = WIDE_WINDOW},
                                .slots_max = WIDE_WINDOW,
                                .can_load = true,
                                .answers_in_place = true,
                                .perform = record_latest,
                                .context = relay},
        &error);

    assert_non_null(engine);
    engine_on_room(engine, 1, false);
    engine_on_plan(engine, &(struct plan){.number = 1,
                                          .members = 2,
                                          .position = 1,
                                          .window = NARROW_WINDOW,
                                          .supplier_count = 1,
                                          .suppliers = {{0, SUPPLIER}}});
    engine_run(engine, SECOND);
    engine_on_supplier_up(engine, SUPPLIER, true);
    engine_run(engine, SECOND);
    assert_true(relay->last[ACTION_ASK].is_bare);
    engine_on_answer(engine, relay->last[ACTION_ASK].slot, 1);
    engine_run(engine, SECOND);
    engine_on_checked(engine, relay->last[ACTION_ASK].slot);
    engine_on_written(engine, relay->last[ACTION_ASK].slot, true);
}

static void ask_relay(struct relay *relay, host_id consumer)
{
    assert_true(engine_on_ask(relay->engine, consumer,
                              &(struct ask){.is_bare = consumer == NEAR_CONSUMER}));
    engine_run(relay->engine, SECOND);
}

static void a_bare_answer_is_never_forwarded_over_the_network(void **state)
{
    struct relay relay = {0};

    start_relay(&relay);
    ask_relay(&relay, FAR_CONSUMER);
    assert_int_equal(relay.counts[ACTION_ANSWER], 0);
    assert_int_equal(relay.counts[ACTION_LOAD], 1);
    assert_false(relay.last[ACTION_LOAD].is_bare);
    assert_int_not_equal(relay.last[ACTION_LOAD].slot, relay.last[ACTION_ASK].slot);

    ask_relay(&relay, NEAR_CONSUMER);
    assert_int_equal(relay.counts[ACTION_ANSWER], 1);
    assert_int_equal(relay.last[ACTION_ANSWER].slot, relay.last[ACTION_ASK].slot);
    engine_destroy(relay.engine);
}

static void a_block_is_not_released_while_it_is_sent_bare_nor_touched_afterwards(void **state)
{
    struct relay relay = {0};

    start_relay(&relay);
    ask_relay(&relay, NEAR_CONSUMER);
    engine_on_settled(relay.engine, 1);
    engine_run(relay.engine, SECOND);
    assert_int_equal(relay.counts[ACTION_RELEASE], 0);
    engine_on_sent(relay.engine, NEAR_CONSUMER, 0);
    engine_run(relay.engine, SECOND);
    assert_int_equal(relay.counts[ACTION_RELEASE], 1);

    ask_relay(&relay, NEAR_CONSUMER);
    ask_relay(&relay, FAR_CONSUMER);
    assert_int_equal(relay.counts[ACTION_GONE], 2);
    assert_int_equal(relay.counts[ACTION_ANSWER], 1);
    assert_int_equal(relay.counts[ACTION_LOAD], 0);
    engine_destroy(relay.engine);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_source_gets_all_of_its_copy_if_the_first_plan_narrows_its_window),
        cmocka_unit_test(a_bare_answer_is_never_forwarded_over_the_network),
        cmocka_unit_test(a_block_is_not_released_while_it_is_sent_bare_nor_touched_afterwards),
    };

    return cmocka_run_group_tests_name("engine", tests, NULL, NULL);
}
