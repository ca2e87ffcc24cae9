/* The conformance suite of transport/pair.h. Every transport must pass all of it. */
#include "tests/unit/support.h"

#include <poll.h>

#include "transport/pair.h"

#define MEMORY_SIZE (24 * MIB)

enum {
    PATIENCE_MS = 20000,
    EVENTS_MAX = 1024,
};

typedef struct transport *transport_maker(const struct transport_options *options,
                                          struct error *error);

/* An event's message and cause last only until the next poll, so they are copied to `heard`. */
struct end {
    struct transport *transport;
    struct pair *pair;
    uint8_t *memory;
    struct region *region;
    struct pair_event events[EVENTS_MAX];
    size_t taken;
    size_t count;
    struct buffer heard;
};

static struct end dialer, acceptor;

static bool drain(struct end *end)
{
    size_t before = end->count;

    while (transport_poll(end->transport, &end->events[end->count])) {
        struct pair_event *event = &end->events[end->count++];

        assert_true(end->count < EVENTS_MAX);
        if (event->kind == PAIR_MESSAGE)
            put_blob(&end->heard, event->message);
        if (event->kind == PAIR_BROKEN)
            assert_true(strlen(event->cause) > 0);
    }
    return end->count > before;
}

/* It sleeps on the descriptors, so a transport that fails to wake its caller fails here. */
static struct pair_event expect(struct end *end, enum pair_event_kind kind)
{
    while (end->taken == end->count) {
        struct pollfd both[] = {{dialer.transport->descriptor, POLLIN, 0},
                                {acceptor.transport->descriptor, POLLIN, 0}};
        bool moved = drain(&dialer);

        if (!drain(&acceptor) && !moved)
            assert_true(poll(both, 2, PATIENCE_MS) > 0);
    }
    assert_int_equal(end->events[end->taken].kind, kind);
    return end->events[end->taken++];
}

static struct pair_buffer part(const struct end *end, size_t offset, size_t length)
{
    return (struct pair_buffer){end->region, offset, length};
}

static void open_end(struct end *end, transport_maker *make, uint64_t seed)
{
    *end = (struct end){.transport =
                            make(&(struct transport_options){.interface = "127.0.0.1"}, &failure)};
    assert_ok(end->transport);
    end->memory = test_malloc(MEMORY_SIZE);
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
    end->transport->ops->deregister_memory(end->transport, end->region);
    transport_destroy(end->transport);
    test_free(end->memory);
    buffer_free(&end->heard);
}

static int connect_ends(void **state)
{
    transport_maker *const *make = *state;

    open_end(&dialer, *make, 1);
    open_end(&acceptor, *make, 2);
    dialer.pair =
        transport_connect(dialer.transport, &acceptor.transport->addresses.items[0], &failure);
    assert_ok(dialer.pair);
    assert_ptr_equal(expect(&dialer, PAIR_CONNECTED).pair, dialer.pair);
    acceptor.pair = expect(&acceptor, PAIR_ACCEPTED).pair;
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
        put_blob(&sent[i % 2], message);
        ends[i % 2]->memory[i] ^= 0xff; /* the transport has its own copy */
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
    for (size_t i = count; i-- > 0;)
        pair_send(dialer.pair, UINT64_MAX - i, part(&dialer, 7 * i, lengths[i]), 100 + i);
    for (size_t i = count; i-- > 0;) {
        struct pair_event received = expect(&acceptor, PAIR_RECEIVED);
        const uint8_t *place = acceptor.memory + i * MIB + 1;

        assert_int_equal(received.cookie, UINT64_MAX - i);
        assert_int_equal(received.length, lengths[i]);
        assert_memory_equal(place, dialer.memory + 7 * i, lengths[i]);
        assert_true(place[-1] == 0x55 && place[lengths[i]] == 0x55);
        assert_int_equal(expect(&dialer, PAIR_SENT).cookie, 100 + i);
    }
    assert_true(acceptor.transport->ops->activity(acceptor.pair) > 0);
}

static void large_sends_both_ways_at_once_do_not_block_each_other(void **state)
{
    size_t half = MEMORY_SIZE / 2;

    pair_receive(dialer.pair, 1, part(&dialer, half, half));
    pair_receive(acceptor.pair, 1, part(&acceptor, half, half));
    pair_send(dialer.pair, 1, part(&dialer, 0, half), 0);
    pair_send(acceptor.pair, 1, part(&acceptor, 0, half), 0);
    while (dialer.count < 3 || acceptor.count < 3) {
        drain(&dialer);
        drain(&acceptor);
    }
    assert_memory_equal(dialer.memory + half, acceptor.memory, half);
    assert_memory_equal(acceptor.memory + half, dialer.memory, half);
}

static void a_send_without_a_receive_breaks_the_pair(void **state)
{
    pair_receive(acceptor.pair, 1, part(&acceptor, 0, 100));
    pair_send(dialer.pair, 2, part(&dialer, 0, 100), 0);
    expect(&acceptor, PAIR_BROKEN);
}

static void a_send_larger_than_its_receive_breaks_the_pair(void **state)
{
    uint8_t beyond = acceptor.memory[100];

    dialer.memory[100] = (uint8_t)~beyond;
    pair_receive(acceptor.pair, 1, part(&acceptor, 0, 100));
    pair_send(dialer.pair, 1, part(&dialer, 0, 101), 0);
    expect(&acceptor, PAIR_BROKEN);
    assert_int_equal(acceptor.memory[100], beyond);
}

static void closing_frees_the_buffers_and_breaks_the_other_end(void **state)
{
    pair_receive(acceptor.pair, 1, part(&acceptor, 0, MEMORY_SIZE));
    pair_send(dialer.pair, 1, part(&dialer, 0, MEMORY_SIZE), 0);
    pair_close(acceptor.pair);
    acceptor.pair = NULL;
    memset(acceptor.memory, 0, MEMORY_SIZE);
    expect(&dialer, PAIR_BROKEN);
    assert_false(drain(&acceptor));
    assert_memory_equal(acceptor.memory, acceptor.memory + 1, MEMORY_SIZE - 1);
}

static void dialling_an_address_that_is_gone_breaks_the_pair(void **state)
{
    struct transport *gone = (*(transport_maker **)*state)(
        &(struct transport_options){.interface = "127.0.0.1"}, &failure);
    struct pair_address address = gone->addresses.items[0];

    transport_destroy(gone);
    struct pair *pair = transport_connect(dialer.transport, &address, &failure);
    if (pair)
        assert_ptr_equal(expect(&dialer, PAIR_BROKEN).pair, pair);
    pair_close(pair);
    assert_null(transport_connect(dialer.transport, &(struct pair_address){.length = 3}, &failure));
}

static void a_remote_write_lands_before_a_later_message_and_only_in_its_region(void **state)
{
    const struct transport_ops *ops = acceptor.transport->ops;

    if (!ops->write) {
        skip();
        return;
    }

    struct region *exposed = ops->register_memory(acceptor.transport, acceptor.memory, MIB,
                                                  REGION_REMOTE_WRITE, &failure);
    ops->write(dialer.pair, part(&dialer, 3, MIB - 5), exposed->remote_key, 5, 42);
    pair_post(dialer.pair, span_of("written"));
    expect(&acceptor, PAIR_MESSAGE);
    assert_memory_equal(acceptor.memory + 5, dialer.memory + 3, MIB - 5);
    assert_int_equal(expect(&dialer, PAIR_SENT).cookie, 42);

    ops->write(dialer.pair, part(&dialer, 0, 2), exposed->remote_key, MIB - 1, 43);
    expect(&acceptor, PAIR_BROKEN);
    ops->deregister_memory(acceptor.transport, exposed);
}

static int run_suite(const char *name, transport_maker *make)
{
#define TEST(function) \
    cmocka_unit_test_prestate_setup_teardown(function, connect_ends, close_ends, &make)
    const struct CMUnitTest tests[] = {
        TEST(messages_of_any_size_keep_their_order_both_ways),
        TEST(sends_land_in_the_receive_with_their_tag_and_nowhere_else),
        TEST(large_sends_both_ways_at_once_do_not_block_each_other),
        TEST(a_send_without_a_receive_breaks_the_pair),
        TEST(a_send_larger_than_its_receive_breaks_the_pair),
        TEST(closing_frees_the_buffers_and_breaks_the_other_end),
        TEST(dialling_an_address_that_is_gone_breaks_the_pair),
        TEST(a_remote_write_lands_before_a_later_message_and_only_in_its_region),
    };

    return cmocka_run_group_tests_name(name, tests, NULL, NULL);
}

int main(void)
{
    return run_suite("tcp", tcp_create);
}
