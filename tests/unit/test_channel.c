/* Two ends of the control channel, with the test in between, where ssh or srun would be. */
#include "tests/unit/support.h"

#include <sys/socket.h>
#include <unistd.h>

#include "base/io.h"
#include "control/channel.h"

#define INTRUSION "something else wrote into the control channel"

struct end {
    struct channel channel;
    int wire;            /* The test's side of its socket. */
    struct buffer heard; /* The messages that it has received, run together. */
    bool broken;
    struct error cause;
};

static struct loop *loop;
static struct end agent, launcher;

static void record_message(struct channel *channel, struct span message)
{
    buffer_append(&CONTAINER_OF(channel, struct end, channel)->heard, message.data, message.length);
}

static void record_break(struct channel *channel, const char *cause)
{
    struct end *end = CONTAINER_OF(channel, struct end, channel);

    end->broken = true;
    error_set(&end->cause, "%s", cause ? cause : "");
}

static void open_end(struct end *end)
{
    int sockets[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, sockets), 0);
    *end = (struct end){{.received = record_message, .broken = record_break}, .wire = sockets[1]};
    assert_ok(channel_open(&end->channel, loop, sockets[0], sockets[0], &failure));
}

static void open_ends(void)
{
    assert_ok((loop = loop_create(&failure)));
    open_end(&agent);
    open_end(&launcher);
}

static void close_ends(void)
{
    struct end *ends[] = {&agent, &launcher};

    for (size_t i = 0; i < COUNT_OF(ends); i++) {
        channel_close(&ends[i]->channel);
        close(ends[i]->wire);
        buffer_free(&ends[i]->heard);
    }
    loop_destroy(loop);
}

/* Returns what the end has written since the last call. It lasts until the next. */
static struct span take_output(struct end *end)
{
    static uint8_t bytes[1024];

    assert_ok(loop_turn(loop, false, &failure));
    ssize_t count = read(end->wire, bytes, sizeof bytes);
    assert_true(count > 0);
    return (struct span){bytes, (size_t)count};
}

static void give_input(struct end *end, struct span bytes)
{
    if (!end->broken)
        assert_true(io_write_all(end->wire, bytes.data, bytes.length));
    assert_ok(loop_turn(loop, false, &failure));
}

static void exchange_keys(void)
{
    give_input(&agent, take_output(&launcher));
    give_input(&launcher, take_output(&agent));
}

static struct span seal(const char *message)
{
    channel_send(&agent.channel, span_of(message));
    return take_output(&agent);
}

static void assert_intrusion_after(const char *heard)
{
    assert_true(launcher.broken);
    assert_string_equal(launcher.cause.text, INTRUSION);
    assert_string_equal(buffer_text(&launcher.heard), heard);
}

static void messages_arrive_in_order_also_if_sent_before_the_keys(void **state)
{
    open_ends();
    channel_send(&agent.channel, span_of("early, "));
    exchange_keys();

    struct span sealed = seal("late");
    assert_null(memmem(sealed.data, sealed.length, "late", 4));
    for (size_t i = 0; i < sealed.length; i++)
        give_input(&launcher, (struct span){sealed.data + i, 1});
    assert_false(launcher.broken);
    assert_string_equal(buffer_text(&launcher.heard), "early, late");
    close_ends();
}

static void text_before_the_key_is_named(void **state)
{
    open_ends();
    give_input(&launcher, span_of("Last login: yesterday\n"));
    assert_intrusion_after("");
    close_ends();
}

static void an_echo_of_the_own_key_is_named(void **state)
{
    open_ends();
    give_input(&launcher, take_output(&launcher));
    assert_intrusion_after("");
    close_ends();
}

static void text_at_any_place_in_a_message_is_named_and_never_delivered(void **state)
{
    for (size_t at = 0, length = 1; at < length; at++) {
        open_ends();
        exchange_keys();
        give_input(&launcher, seal("first"));

        struct span sealed = seal("second");
        length = sealed.length;
        give_input(&launcher, (struct span){sealed.data, at});
        give_input(&launcher, span_of("\nBroadcast message from root: the system is going down\n"));
        give_input(&launcher, (struct span){sealed.data + at, sealed.length - at});
        /* Text inside the length can make that larger, and then only more bytes show it. */
        for (size_t filler = 0; !launcher.broken && filler < CHANNEL_MESSAGE_MAX; filler += 4096)
            give_input(&launcher, (struct span){(uint8_t[4096]){0}, 4096});
        assert_intrusion_after("first");
        close_ends();
    }
}

static void a_message_that_is_repeated_or_left_out_breaks_the_channel(void **state)
{
    for (int repeated = 0; repeated < 2; repeated++) {
        open_ends();
        exchange_keys();

        struct span first = seal("first");
        give_input(&launcher, first);
        if (!repeated)
            seal("second");
        give_input(&launcher, repeated ? first : seal("third"));
        assert_intrusion_after("first");
        close_ends();
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(messages_arrive_in_order_also_if_sent_before_the_keys),
        cmocka_unit_test(text_before_the_key_is_named),
        cmocka_unit_test(an_echo_of_the_own_key_is_named),
        cmocka_unit_test(text_at_any_place_in_a_message_is_named_and_never_delivered),
        cmocka_unit_test(a_message_that_is_repeated_or_left_out_breaks_the_channel),
    };

    return cmocka_run_group_tests_name("channel", tests, NULL, NULL);
}
