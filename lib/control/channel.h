/*
 * The control channel: whole messages, each after its 32-bit length, over a byte stream. Each side
 * first sends a fresh X25519 public key, and all else is sealed, since srun carries it in clear.
 */
#pragma once

#include "base/loop.h"
#include "base/memory.h"
#include "base/seal.h"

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

    struct exchange *exchange; /* until the other side's key has come */
    struct key public_key;
    struct buffer early; /* messages that wait for that, as blobs */
    struct cipher *sealer;
    struct cipher *opener;
    uint64_t sealed_count;
    uint64_t opened_count;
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
