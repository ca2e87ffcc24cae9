/*
 * The conformance suite of transport/pair.h. Every transport must pass all of it.
 *
 *   test_pair [INTERFACE TRANSPORT...]
 */
#include "tests/unit/support.h"

#include <poll.h>

#include "links/network.h"

#define MEMORY_SIZE (24 * MIB)
#define SEND_MAX (8 * MIB) /* This is Soft-RoCE's limit, and libfabric does not split a send. */

enum {
    PATIENCE_MS = 20000,
    EVENTS_MAX = 1024,
};

/* An event's message and cause last only until the next poll, so they are copied to `heard`. */
struct end {
    struct network network;
    struct transport *transport;
    struct pair *pair;
    struct pair *earlier; /* The first pair, in a test that makes a second. */
    uint8_t *memory;
    struct region *region;
    struct region *exposed; /* A region that is open to remote writes, or NULL. */
    struct pair_event events[EVENTS_MAX];
    size_t taken;
    size_t count;
    struct buffer heard;
};

static struct network_options options = {.transport.interface = "127.0.0.1"};
static struct end dialer, acceptor;

static bool drain(struct end *end)
{
    size_t before = end->count;

    while (transport_poll(end->transport, &end->events[end->count])) {
        struct pair_event *event = &end->events[end->count++];

        assert_true(end->count < EVENTS_MAX);
        if (event->kind == PAIR_MESSAGE)
            wire_put_blob(&end->heard, event->message);
        if (event->kind == PAIR_BROKEN)
            assert_true(strlen(event->cause) > 0);
    }
    return end->count > before;
}

/* It sleeps on the descriptors, so a transport that fails to wake its caller fails here. */
static void await_events(void)
{
    struct pollfd both[] = {{dialer.transport->descriptor, POLLIN, 0},
                            {acceptor.transport->descriptor, POLLIN, 0}};
    bool moved = drain(&dialer);

    if (!drain(&acceptor) && !moved)
        assert_true(poll(both, 2, PATIENCE_MS) > 0);
}

static struct pair_event expect(struct end *end, enum pair_event_kind kind)
{
    while (end->taken == end->count)
        await_events();
    if (end->events[end->taken].kind == PAIR_BROKEN && kind != PAIR_BROKEN)
        fail_msg("the pair broke: %s", end->events[end->taken].cause);
    assert_int_equal(end->events[end->taken].kind, kind);
    return end->events[end->taken++];
}

static struct pair_buffer part(const struct end *end, size_t offset, size_t length)
{
    return (struct pair_buffer){end->region, offset, .length = length};
}

/* The dialer is end 0 and the acceptor end 1. A test polls, so nothing is called back at once. */
static bool carry(void *context, uint32_t to, struct span packet)
{
    struct transport *transport = to == 0 ? dialer.transport : to == 1 ? acceptor.transport : NULL;

    if (transport)
        tunnel_deliver(transport, !to, packet);
    return transport != NULL;
}

static struct transport *open_transport(struct network *network)
{
    assert_ok(network_open(network, &options, &(struct tunnel_carrier){carry, NULL}, &failure));
    return network->transports[options.shares_memory ? TRANSPORT_SHM : options.kind];
}

static struct pair_address address_of(const struct transport *transport, uint32_t end)
{
    return options.kind == TRANSPORT_TUNNEL ? tunnel_address(end) : transport->addresses.items[0];
}

/* A receiver asks by message, so that is how the other end learns of its receives. */
static void ask(struct end *receiver, struct end *sender)
{
    pair_post(receiver->pair, span_of("send"));
    expect(sender, PAIR_MESSAGE);
}

/* Waits for a fault that either end may find. The other may first be told of a send. */
static void expect_break(void)
{
    for (size_t broken = 0; broken == 0;) {
        await_events();
        for (; dialer.taken < dialer.count; dialer.taken++)
            broken += dialer.events[dialer.taken].kind == PAIR_BROKEN;
        if (acceptor.taken < acceptor.count)
            broken += expect(&acceptor, PAIR_BROKEN).pair == acceptor.pair;
    }
}

static void open_end(struct end *end, uint64_t seed)
{
    *end = (struct end){0};
    end->transport = open_transport(&end->network);
    end->memory = malloc(MEMORY_SIZE);
    assert_non_null(end->memory);
    fill_randomly(&(struct dice){.seed = seed}, end->memory, 65521);
    for (size_t i = 65521; i < MEMORY_SIZE; i += 65521)
        memcpy(end->memory + i, end->memory, MIN(65521, MEMORY_SIZE - i));
    end->region = end->transport->ops->register_memory(end->transport, end->memory, MEMORY_SIZE,
                                                       REGION_LOCAL, &failure);
    assert_ok(end->region);
}

static void close_end(struct end *end)
{
    pair_close(end->pair);
    pair_close(end->earlier);
    end->transport->ops->deregister_memory(end->transport, end->region);
    if (end->exposed)
        end->transport->ops->deregister_memory(end->transport, end->exposed);
    network_close(&end->network);
    end->transport = NULL;
    free(end->memory);
    buffer_free(&end->heard);
}

static void connect_pair(void)
{
    struct pair_address address = address_of(acceptor.transport, 1);

    dialer.pair = transport_connect(dialer.transport, &address, &failure);
    assert_ok(dialer.pair);
    assert_ptr_equal(expect(&dialer, PAIR_CONNECTED).pair, dialer.pair);
    acceptor.pair = expect(&acceptor, PAIR_ACCEPTED).pair;
}

static int connect_untrusted(void **state)
{
    open_end(&dialer, 1);
    open_end(&acceptor, 2);
    connect_pair();
    return 0;
}

/* The pair is trusted only after a message has crossed it, as in lib/links. */
static int connect_ends(void **state)
{
    connect_untrusted(state);
    ask(&dialer, &acceptor);
    buffer_free(&acceptor.heard);
    pair_trust(dialer.pair);
    pair_trust(acceptor.pair);
    return 0;
}

static int close_ends(void **state)
{
    close_end(&dialer);
    close_end(&acceptor);
    return 0;
}

static void messages_of_any_size_keep_their_order_both_ways(void **state)
{
    struct end *ends[] = {&dialer, &acceptor};
    struct buffer sent[2] = {0};
    struct dice dice = {.seed = 3};

    for (size_t i = 0; i < 1000; i++) {
        size_t length = i < 2 ? 0 : i < 4 ? PAIR_MESSAGE_MAX : roll(&dice, PAIR_MESSAGE_MAX);
        struct span message = {ends[i % 2]->memory + i, length};

        pair_post(ends[i % 2]->pair, message);
        wire_put_blob(&sent[i % 2], message);
        ends[i % 2]->memory[i] ^= 0xff; /* The transport must have its own copy. */
    }
    for (size_t i = 0; i < 1000; i++)
        expect(ends[i % 2], PAIR_MESSAGE);
    assert_true(span_equal(buffer_span(&acceptor.heard), buffer_span(&sent[0])));
    assert_true(span_equal(buffer_span(&dialer.heard), buffer_span(&sent[1])));
    buffer_free(&sent[0]);
    buffer_free(&sent[1]);
}

static void sends_land_in_the_receive_with_their_tag_and_nowhere_else(void **state)
{
    static const size_t lengths[] = {0, 1, 4095, 70001, 6 * MIB};
    size_t count = COUNT_OF(lengths);

    for (size_t i = 0; i < count; i++) {
        memset(acceptor.memory + i * MIB, 0x55, lengths[i] + 2);
        pair_receive(acceptor.pair, UINT64_MAX - i, part(&acceptor, i * MIB + 1, lengths[i] + 1));
    }
    ask(&acceptor, &dialer);
    for (size_t i = count; i-- > 0;)
        pair_send(dialer.pair, UINT64_MAX - i, part(&dialer, 7 * i, lengths[i]), 100 + i);
    unsigned seen = 0;
    for (size_t turn = 0; turn < count; turn++) {
        struct pair_event received = expect(&acceptor, PAIR_RECEIVED);
        size_t i = UINT64_MAX - received.cookie;

        assert_true(i < count);
        const uint8_t *place = acceptor.memory + i * MIB + 1;
        assert_int_equal(received.length, lengths[i]);
        assert_memory_equal(place, dialer.memory + 7 * i, lengths[i]);
        assert_true(place[-1] == 0x55 && place[lengths[i]] == 0x55);
        seen |= 1U << i | 1U << (count + expect(&dialer, PAIR_SENT).cookie - 100);
    }
    assert_int_equal(seen, (1U << 2 * count) - 1);
    if (acceptor.transport->ops->activity)
        assert_true(acceptor.transport->ops->activity(acceptor.pair) > 0);
}

static void large_sends_both_ways_at_once_do_not_block_each_other(void **state)
{
    size_t half = MEMORY_SIZE / 2, quarter = half / 2;

    for (size_t i = 0; i < 2; i++) {
        pair_receive(dialer.pair, i, part(&dialer, half + i * quarter, quarter));
        pair_receive(acceptor.pair, i, part(&acceptor, half + i * quarter, quarter));
    }
    ask(&acceptor, &dialer);
    ask(&dialer, &acceptor);
    for (size_t i = 0; i < 2; i++) {
        pair_send(dialer.pair, i, part(&dialer, i * quarter, quarter), 0);
        pair_send(acceptor.pair, i, part(&acceptor, i * quarter, quarter), 0);
    }
    while (dialer.count < dialer.taken + 4 || acceptor.count < acceptor.taken + 4)
        await_events();
    assert_memory_equal(dialer.memory + half, acceptor.memory, half);
    assert_memory_equal(acceptor.memory + half, dialer.memory, half);
}

static void a_send_without_a_receive_breaks_the_pair(void **state)
{
    pair_receive(acceptor.pair, 1, part(&acceptor, 0, 100));
    ask(&acceptor, &dialer);
    pair_send(dialer.pair, 2, part(&dialer, 0, 100), 0);
    expect_break();
}

static void a_send_larger_than_its_receive_breaks_the_pair(void **state)
{
    uint8_t beyond = acceptor.memory[100];

    dialer.memory[100] = (uint8_t)~beyond;
    pair_receive(acceptor.pair, 1, part(&acceptor, 0, 100));
    ask(&acceptor, &dialer);
    pair_send(dialer.pair, 1, part(&dialer, 0, 101), 0);
    expect_break();
    assert_int_equal(acceptor.memory[100], beyond);
}

static void closing_frees_the_buffers_and_breaks_the_other_end(void **state)
{
    pair_receive(acceptor.pair, 1, part(&acceptor, 0, SEND_MAX));
    ask(&acceptor, &dialer);
    pair_send(dialer.pair, 1, part(&dialer, 0, SEND_MAX), 0);
    pair_close(acceptor.pair);
    acceptor.pair = NULL;
    memset(acceptor.memory, 0, MEMORY_SIZE);
    expect(&dialer, PAIR_BROKEN);
    assert_false(drain(&acceptor));
    assert_memory_equal(acceptor.memory, acceptor.memory + 1, MEMORY_SIZE - 1);
}

static void a_message_for_a_closed_pair_does_not_disturb_the_next_caller(void **state)
{
    pair_close(acceptor.pair);
    pair_post(dialer.pair, span_of("too late"));
    expect(&dialer, PAIR_BROKEN);
    assert_false(drain(&acceptor));
    close_end(&dialer);
    open_end(&dialer, 1);
    connect_pair();
    ask(&dialer, &acceptor);
}

/* This runs only over TCP, since other transports may not have sent a message after one poll. */
static void a_last_message_is_heard_although_a_send_meets_the_closed_end(void **state)
{
    pair_post(acceptor.pair, span_of("farewell"));
    drain(&acceptor);
    pair_close(acceptor.pair);
    acceptor.pair = NULL;
    pair_post(dialer.pair, span_of("too late"));
    expect(&dialer, PAIR_MESSAGE);
    expect(&dialer, PAIR_BROKEN);
}

static void dialling_an_address_that_is_gone_breaks_the_pair(void **state)
{
    struct network gone = {0};
    struct pair_address address = address_of(open_transport(&gone), 2);

    network_close(&gone);
    struct pair *pair = transport_connect(dialer.transport, &address, &failure);
    if (pair)
        assert_ptr_equal(expect(&dialer, PAIR_BROKEN).pair, pair);
    pair_close(pair);
    assert_null(transport_connect(dialer.transport, &(struct pair_address){.length = 3}, &failure));
}

/* Opens the acceptor's first MiB to remote writes, or skips the test if the transport has none. */
static struct region *expose_to_writes(void)
{
    const struct transport_ops *ops = acceptor.transport->ops;

    if (!ops->write)
        skip();
    acceptor.exposed = ops->register_memory(acceptor.transport, acceptor.memory, MIB,
                                            REGION_REMOTE_WRITE, &failure);
    assert_ok(acceptor.exposed);
    return acceptor.exposed;
}

static void a_remote_write_lands_before_a_later_message_and_only_in_its_region(void **state)
{
    const struct transport_ops *ops = acceptor.transport->ops;
    struct region *exposed = expose_to_writes();
    struct remote_place place = {exposed->remote.key, exposed->remote.address + 5};
    ops->write(dialer.pair, part(&dialer, 3, MIB - 5), place, 42);
    pair_post(dialer.pair, span_of("written"));
    expect(&acceptor, PAIR_MESSAGE);
    assert_memory_equal(acceptor.memory + 5, dialer.memory + 3, MIB - 5);
    assert_int_equal(expect(&dialer, PAIR_SENT).cookie, 42);

    uint8_t beyond = acceptor.memory[MIB];
    dialer.memory[1] = (uint8_t)~beyond;
    place.address = exposed->remote.address + MIB - 1;
    ops->write(dialer.pair, part(&dialer, 0, 2), place, 43);
    expect_break();
    assert_int_equal(acceptor.memory[MIB], beyond);
}

/* The write must break the pair, and leave the memory as it was. */
static void expect_refusal(const struct region *target)
{
    /* All of libfabric's pairs share one endpoint, so only its keys protect memory. */
    if (options.kind == TRANSPORT_FABRIC)
        skip();
    ask(&dialer, &acceptor);
    acceptor.memory[0] = (uint8_t)~dialer.memory[0];
    acceptor.transport->ops->write(dialer.pair, part(&dialer, 0, 1), target->remote, 1);
    pair_post(dialer.pair, span_of("written"));
    expect_break();
    assert_int_not_equal(acceptor.memory[0], dialer.memory[0]);
}

static void a_stranger_cannot_write_into_an_exposed_region_even_with_its_key(void **state)
{
    expect_refusal(expose_to_writes());
}

static void a_stranger_cannot_write_into_the_pool_even_with_its_key(void **state)
{
    expose_to_writes();
    expect_refusal(acceptor.region);
}

static void trust_in_one_pair_does_not_extend_to_the_next(void **state)
{
    dialer.earlier = dialer.pair;
    acceptor.earlier = acceptor.pair;
    connect_pair();
    expect_refusal(expose_to_writes());
}

static int run_suite(const char *name)
{
#define TEST(function) cmocka_unit_test_setup_teardown(function, connect_ends, close_ends)
#define UNTRUSTED_TEST(function) \
    cmocka_unit_test_setup_teardown(function, connect_untrusted, close_ends)
    const struct CMUnitTest tests[] = {
        TEST(messages_of_any_size_keep_their_order_both_ways),
        TEST(sends_land_in_the_receive_with_their_tag_and_nowhere_else),
        TEST(large_sends_both_ways_at_once_do_not_block_each_other),
        TEST(a_send_without_a_receive_breaks_the_pair),
        TEST(a_send_larger_than_its_receive_breaks_the_pair),
        TEST(closing_frees_the_buffers_and_breaks_the_other_end),
        TEST(a_message_for_a_closed_pair_does_not_disturb_the_next_caller),
        TEST(dialling_an_address_that_is_gone_breaks_the_pair),
        TEST(a_remote_write_lands_before_a_later_message_and_only_in_its_region),
        UNTRUSTED_TEST(a_stranger_cannot_write_into_an_exposed_region_even_with_its_key),
        UNTRUSTED_TEST(a_stranger_cannot_write_into_the_pool_even_with_its_key),
        TEST(trust_in_one_pair_does_not_extend_to_the_next),
    };
    const struct CMUnitTest tcp_tests[] = {
        TEST(a_last_message_is_heard_although_a_send_meets_the_closed_end),
    };

    options.shares_memory = strcmp(name, "shm") == 0;
    if (!network_parse_transport(options.shares_memory ? "tcp" : name, &options, &failure))
        return 1;

    int failures = cmocka_run_group_tests_name(name, tests, NULL, NULL);
    if (options.kind == TRANSPORT_TCP)
        failures += cmocka_run_group_tests_name("only tcp and shm", tcp_tests, NULL, NULL);
    return failures;
}

int main(int count, char **arguments)
{
    int failures = 0;

    if (count == 1)
        return run_suite("tcp") + run_suite("shm") + run_suite("tunnel");
    options.transport.interface = arguments[1];
    for (int i = 2; i < count; i++)
        failures += run_suite(arguments[i]);
    return failures;
}
