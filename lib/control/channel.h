/*
 * The control channel: whole messages, each after its 32-bit length, over a byte stream. Each side
 * first sends a fresh P-256 public key, and all else is sealed, since srun carries it in clear.
 */
#pragma once

#include "base/loop.h"
#include "base/memory.h"
#include "base/seal.h"

#define CHANNEL_MESSAGE_MAX (4 * MIB)

struct channel {
    /* Set both callbacks before channel_open. They may close the channel, but must not free it. */
    void (*received)(struct channel *channel, struct span message);

    /* The channel is already closed. `cause` is NULL if the other side has simply ended it. */
    void (*broken)(struct channel *channel, const char *cause);

    struct watch input;
    struct watch output; /* It is used only if the output is a descriptor of its own. */
    struct timer flush;
    struct buffer incoming;
    struct buffer outgoing;
    size_t sent; /* How much of `outgoing` has been written. */
    int output_fd;

    struct exchange *exchange; /* It exists until the other side's key has come. */
    struct public_key public_key;
    struct buffer early; /* Blobs: the messages that wait for the other side's key. */
    struct cipher *sealer;
    struct cipher *opener;
    uint64_t sealed_count; /* The nonce of the next message to be sent. */
    uint64_t opened_count; /* The nonce of the next message to be received. */
};

/* Takes the descriptors over, also on failure. They may be one and the same. */
bool channel_open(struct channel *channel, struct loop *loop, int input, int output,
                  struct error *error);

/*
 * Queues a message. An empty one, which stands for a failure to build it, breaks the channel. On a
 * closed channel nothing happens.
 */
void channel_send(struct channel *channel, struct span message);

/* Blocks for up to `patience`, without running the loop, until what is queued has been written. */
void channel_drain(struct channel *channel, micros patience);

void channel_close(struct channel *channel);

static inline bool channel_is_open(const struct channel *channel)
{
    return channel->input.loop != NULL;
}
