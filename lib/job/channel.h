/* The control channel: whole messages, each after its 32-bit length, over a byte stream. */
#pragma once

#include "base/loop.h"
#include "base/memory.h"
#include "base/wire.h"

#define CHANNEL_MESSAGE_MAX (4 * MIB)

struct channel {
    /* Set these before channel_open. Either may close the channel, but must not free it. */
    void (*received)(struct channel *channel, struct span message);
    void (*broken)(struct channel *channel,
                   const char *cause); /* NULL for a plain end; it is closed */

    struct watch input;
    struct watch output;
    struct timer flush;
    struct buffer incoming;
    struct buffer outgoing;
    size_t sent; /* of `outgoing` */
    int output_fd;
};

/* Takes the descriptors over, also on failure. They may be one and the same. */
bool channel_open(struct channel *channel, struct loop *loop, int input, int output,
                  struct error *error);

/* Queues a message. An empty one breaks the channel; on a closed channel nothing happens. */
void channel_send(struct channel *channel, struct span message);

/* Waits up to `patience` for what is queued to leave, without the loop. */
void channel_drain(struct channel *channel, micros patience);

void channel_close(struct channel *channel);

static inline bool channel_is_open(const struct channel *channel)
{
    return channel->input.loop != NULL;
}
