#include "job/channel.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "base/io.h"

#define READ_SIZE (64 * KIB)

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
}

static void break_off(struct channel *channel, const char *cause)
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
    if (channel->sent < outgoing->length)
        return;
    channel->sent = outgoing->length = 0;
    if (outgoing->capacity > BUFFER_KEPT_MAX)
        buffer_free(outgoing);
}

static void flush(void *context)
{
    struct channel *channel = context;
    struct error error;

    if (channel->outgoing.failed) {
        break_off(channel, "out of memory");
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
        break_off(channel, error.text);
}

/* The buffer is taken out of the channel meanwhile, so that a callback may close that. */
static void deliver(struct channel *channel)
{
    struct buffer incoming = channel->incoming;
    struct reader rest = reader_over(buffer_span(&incoming));

    channel->incoming = (struct buffer){0};
    while (channel_is_open(channel) && rest.left >= sizeof(uint32_t)) {
        struct reader ahead = rest;
        uint32_t length = get_bounded(&ahead, 1, CHANNEL_MESSAGE_MAX);

        if (ahead.failed)
            break_off(channel, "something else wrote into the control channel");
        if (ahead.failed || ahead.left < length)
            break;
        channel->received(channel, get_blob(&rest));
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

    if (channel->outgoing.length > 0)
        timer_soon(&channel->flush);
    if (count < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    if (count <= 0) {
        break_off(channel, count == 0 || errno == ECONNRESET ? NULL : strerrordesc_np(errno));
        return;
    }
    put_raw(&channel->incoming, chunk, (size_t)count);
    if (channel->incoming.failed)
        break_off(channel, "out of memory");
    else
        deliver(channel);
}

bool channel_open(struct channel *channel, struct loop *loop, int input, int output,
                  struct error *error)
{
    timer_init(&channel->flush, loop, flush, channel);
    channel->output_fd = output;
    if (set_nonblocking(input, error) && set_nonblocking(output, error) &&
        watch_start(&channel->input, loop, input, EPOLLIN, receive, channel, error))
        return true;
    if (output != input)
        close(output);
    close(input);
    return false;
}

void channel_send(struct channel *channel, struct span message)
{
    if (!channel_is_open(channel))
        return;
    channel->outgoing.failed |= message.length == 0;
    put_blob(&channel->outgoing, message);
    timer_soon(&channel->flush);
}

void channel_drain(struct channel *channel, micros patience)
{
    for (micros deadline = clock_now() + patience;
         channel_is_open(channel) && channel->outgoing.length > 0 && clock_now() < deadline &&
         poll(&(struct pollfd){channel->output_fd, POLLOUT, 0}, 1, 50) >= 0;)
        write_some(channel);
}
