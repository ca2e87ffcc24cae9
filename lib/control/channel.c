#include "control/channel.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "base/io.h"

#define READ_SIZE (64 * KIB)
#define INTRUSION "something else wrote into the control channel"

/* Thousands of idle channels must not each keep the buffer of their largest message. */
#define BUFFER_KEPT_MAX (4 * KIB)

static bool is_one_descriptor(const struct channel *channel)
{
    return channel->output_fd == channel->input.fd;
}

void channel_close(struct channel *channel)
{
    if (!channel_is_open(channel))
        return;
    timer_stop(&channel->flush);
    watch_stop(&channel->output);
    if (!is_one_descriptor(channel))
        close(channel->output_fd);
    watch_close(&channel->input);
    buffer_free(&channel->incoming);
    buffer_free(&channel->outgoing);
    buffer_free(&channel->early);
    exchange_destroy(channel->exchange);
    cipher_destroy(channel->sealer);
    cipher_destroy(channel->opener);
}

static void fail_channel(struct channel *channel, const char *cause)
{
    channel_close(channel);
    channel->broken(channel, cause);
}

/* A failed write drops the output, and leaves it to the reading side to find the end. */
static void write_some(struct channel *channel)
{
    struct buffer *outgoing = &channel->outgoing;
    size_t left = outgoing->length - channel->sent;
    ssize_t count = left > 0 ? write(channel->output_fd, outgoing->data + channel->sent, left) : 0;

    if (count >= 0)
        channel->sent += (size_t)count;
    else if (errno != EAGAIN && errno != EINTR)
        channel->sent = outgoing->length;
    /* Dropping moves the rest, so it waits until half is written, which keeps the cost linear. */
    if (2 * channel->sent < outgoing->length)
        return;
    buffer_drop(outgoing, channel->sent);
    channel->sent = 0;
    if (outgoing->length == 0 && outgoing->capacity > BUFFER_KEPT_MAX)
        buffer_free(outgoing);
}

static void flush(void *context)
{
    struct channel *channel = context;
    struct error error;

    if (channel->outgoing.failed || channel->early.failed) {
        fail_channel(channel, "out of memory");
        return;
    }
    write_some(channel);

    bool waiting = channel->outgoing.length > 0;
    if (is_one_descriptor(channel))
        watch_change(&channel->input, waiting ? EPOLLIN | EPOLLOUT : EPOLLIN);
    else if (!waiting)
        watch_stop(&channel->output);
    else if (!channel->output.loop &&
             !watch_start(&channel->output, channel->input.loop, channel->output_fd, EPOLLOUT,
                          flush, channel, &error))
        fail_channel(channel, error.text);
}

/* Each direction has a key of its own, salted with the sender's public key. */
static bool receive_key(struct channel *channel, struct span bytes, struct error *error)
{
    struct reader reader = reader_over(bytes);
    struct span ours = {channel->public_key.bytes, PUBLIC_KEY_SIZE};
    struct public_key theirs;
    struct key shared;

    wire_get_raw(&reader, theirs.bytes, PUBLIC_KEY_SIZE);
    if (!reader_finished(&reader) || memcmp(theirs.bytes, ours.data, ours.length) == 0)
        return FAIL(error, INTRUSION);
    if (!exchange_conclude(channel->exchange, &theirs, &shared, error) ||
        !(channel->opener = cipher_create(&shared, bytes, "relaycp channel", error)) ||
        !(channel->sealer = cipher_create(&shared, ours, "relaycp channel", error)))
        return false;
    if (channel->early.failed)
        return FAIL_MEMORY(error);
    exchange_destroy(channel->exchange);
    channel->exchange = NULL;
    for (struct reader early = reader_over(buffer_span(&channel->early)); early.left > 0;)
        channel_send(channel, wire_get_blob(&early));
    buffer_free(&channel->early);
    return true;
}

/* The first message is the other side's key. All later ones are decrypted in place. */
static void receive_message(struct channel *channel, struct span sealed)
{
    struct error error;

    if (channel->exchange) {
        if (!receive_key(channel, sealed, &error))
            fail_channel(channel, error.text);
    } else if (cipher_open(channel->opener, channel->opened_count++, (struct span){0}, sealed,
                           (uint8_t *)sealed.data)) {
        channel->received(channel, (struct span){sealed.data, sealed.length - SEAL_TAG_SIZE});
    } else {
        fail_channel(channel, INTRUSION);
    }
}

/*
 * Passes on each whole message. A callback may close the channel, which frees its buffers, so
 * `incoming` is moved out of the channel meanwhile.
 */
static void deliver(struct channel *channel)
{
    struct buffer incoming = channel->incoming;
    struct reader rest = reader_over(buffer_span(&incoming));

    channel->incoming = (struct buffer){0};
    while (channel_is_open(channel) && rest.left >= sizeof(uint32_t)) {
        struct reader ahead = rest;
        uint32_t length = wire_get_bounded(&ahead, 1, CHANNEL_MESSAGE_MAX);

        if (ahead.failed)
            fail_channel(channel, INTRUSION);
        if (ahead.failed || ahead.left < length)
            break;
        receive_message(channel, wire_get_blob(&rest));
    }
    buffer_drop(&incoming, incoming.length - rest.left);
    if (channel_is_open(channel) && (incoming.length > 0 || incoming.capacity <= BUFFER_KEPT_MAX))
        channel->incoming = incoming;
    else
        buffer_free(&incoming);
}

static void receive(void *context)
{
    struct channel *channel = context;
    uint8_t chunk[READ_SIZE];
    ssize_t count = read(channel->input.fd, chunk, sizeof chunk);

    /* On a single descriptor, this call may also mean that there is room to write. */
    if (channel->outgoing.length > 0)
        timer_soon(&channel->flush);
    if (count < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    if (count <= 0) {
        fail_channel(channel, count == 0 || errno == ECONNRESET ? NULL : error_describe(errno));
        return;
    }
    buffer_append(&channel->incoming, chunk, (size_t)count);
    if (channel->incoming.failed)
        fail_channel(channel, "out of memory");
    else
        deliver(channel);
}

static bool send_key(struct channel *channel, struct error *error)
{
    if (!(channel->exchange = exchange_create(&channel->public_key, error)))
        return false;
    wire_put_blob(&channel->outgoing, (struct span){channel->public_key.bytes, PUBLIC_KEY_SIZE});
    return !channel->outgoing.failed || FAIL_MEMORY(error);
}

bool channel_open(struct channel *channel, struct loop *loop, int input, int output,
                  struct error *error)
{
    timer_init(&channel->flush, loop, flush, channel);
    channel->output_fd = output;
    if (send_key(channel, error) && io_set_nonblocking(input, error) &&
        io_set_nonblocking(output, error) &&
        watch_start(&channel->input, loop, input, EPOLLIN, receive, channel, error)) {
        timer_soon(&channel->flush);
        return true;
    }
    buffer_free(&channel->outgoing);
    exchange_destroy(channel->exchange);
    if (output != input)
        close(output);
    close(input);
    return false;
}

void channel_send(struct channel *channel, struct span message)
{
    struct buffer *outgoing = &channel->outgoing;
    struct error error;

    if (!channel_is_open(channel))
        return;
    outgoing->failed |= message.length == 0;
    if (channel->exchange) {
        wire_put_blob(&channel->early, message);
    } else {
        wire_put_u32(outgoing, (uint32_t)(message.length + SEAL_TAG_SIZE));
        if (!cipher_seal(channel->sealer, channel->sealed_count++, (struct span){0}, &message, 1,
                         outgoing, &error))
            outgoing->failed = true;
    }
    timer_soon(&channel->flush);
}

void channel_drain(struct channel *channel, micros patience)
{
    for (micros deadline = clock_now() + patience;
         channel_is_open(channel) && channel->outgoing.length > 0 && clock_now() < deadline &&
         poll(&(struct pollfd){channel->output_fd, POLLOUT, 0}, 1, 50) >= 0;)
        write_some(channel);
}
