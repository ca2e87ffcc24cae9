/*
 * What the transports that have only a byte stream share: TCP, shm and the tunnel. Messages, tagged
 * sends and remote writes all travel as frames. A frame is a header (kind, length, tag, offset, and
 * a checksum of those) followed by `length` bytes.
 *
 * This module does no I/O. The transport asks where bytes should go or come from, and says how many
 * did. A frame's bytes move straight between the byte stream and the caller's buffers.
 */
#pragma once

#include <sys/uio.h>

#include "base/busy.h"
#include "base/memory.h"
#include "transport/pair.h"

enum {
    FRAME_HEADER_SIZE = 25,
    FRAMING_INPUT_SIZE = FRAME_HEADER_SIZE + PAIR_MESSAGE_MAX,
    PAYLOAD_PARTS = 2, /* A caller's buffer has the bytes that lie apart, and then the rest. */
    FRAMING_INPUT_VECTORS = PAYLOAD_PARTS + 1,
};

/* The first member of a transport's own structure. `busy` needs TAILQ_INIT. */
struct framed_transport {
    struct transport transport;
    struct busy_list busy;
    LIST_HEAD(, framed_region) regions;
};

struct posted_receive {
    uint64_t tag;
    struct pair_buffer buffer;
};

/* The first member of a transport's own structure for a pair. */
struct framing {
    struct pair pair;
    struct busy_mark busy;
    const char *fault; /* Why the byte stream is no longer usable, or NULL. */
    bool trusted;      /* The other end may write into the transport's regions. */

    STAILQ_HEAD(, outgoing_frame) unsent;
    STAILQ_HEAD(, outgoing_frame) sent; /* Sends and writes whose PAIR_SENT is due. */
    size_t sent_of_first;               /* The bytes of the first unsent frame that have left. */
    size_t unsent_count;

    ARRAY(struct posted_receive) receives;
    struct framing *receiver; /* The pair whose `receives` tagged sends land in, often this one. */
    /* The tagged send or the write that is arriving. */
    struct {
        struct iovec parts[PAYLOAD_PARTS]; /* The room for what is missing. */
        size_t missing;
        bool has_event; /* It is a tagged send, so its end is reported. */
        uint64_t tag;
        size_t length;
    } payload;
    uint64_t bytes_in;
    size_t input_start;
    size_t input_end;
    uint8_t input[FRAMING_INPUT_SIZE]; /* Bytes that have arrived and are not parsed yet. */
};

/* `framing` must be all zeros. */
void framing_init(struct framing *framing, struct framed_transport *transport);
void framing_free(struct framing *framing);

/* Makes the next framing_poll look at the pair, and returns its framing. */
struct framing *framing_wake(struct pair *pair);

/* Calls `step` for the woken pairs in turn until one gives an event. Returns false if none does. */
bool framing_poll(struct framed_transport *transport,
                  bool (*step)(struct framing *framing, struct pair_event *event),
                  struct pair_event *event);

/* Fills up to `capacity` vectors with up to `limit` bytes to send. Returns how many it filled. */
size_t framing_output(const struct framing *framing, struct iovec *vectors, size_t capacity,
                      size_t limit);
/* Returns the bytes that the first unsent frame still has to send. There must be such a frame. */
size_t framing_rest_of_first(const struct framing *framing);
/* Whether that frame ends in a buffer that the caller has lent. */
bool framing_first_is_lent(const struct framing *framing);
void framing_output_done(struct framing *framing, size_t bytes);

/* Names the room for arriving bytes. Call it only after framing_next has returned false. */
void framing_input(struct framing *framing, struct iovec vectors[static FRAMING_INPUT_VECTORS]);
void framing_input_done(struct framing *framing, size_t bytes);

/*
 * Gives the next PAIR_SENT, PAIR_MESSAGE or PAIR_RECEIVED, with its `pair` left NULL. Bad input
 * sets `fault`.
 */
bool framing_next(struct framing *framing, struct pair_event *event);

/* The rest are members of struct transport_ops, where their contracts are. */
struct region *framing_register(struct transport *transport, void *base, size_t length,
                                enum region_access access, struct error *error);
bool framing_deregister(struct transport *transport, struct region *region);
void framing_trust(struct pair *pair);
void framing_post(struct pair *pair, struct span message);
void framing_send(struct pair *pair, uint64_t tag, struct pair_buffer buffer, uint64_t cookie);
void framing_receive(struct pair *pair, uint64_t tag, struct pair_buffer buffer);
void framing_write(struct pair *pair, struct pair_buffer buffer, struct remote_place place,
                   uint64_t cookie);

#define FRAMING_SHARED_OPS                                                        \
    .register_memory = framing_register, .deregister_memory = framing_deregister, \
    .trust = framing_trust, .post = framing_post, .send = framing_send,           \
    .receive = framing_receive, .write = framing_write
