/*
 * A pair's messages, sends and writes as frames in one byte stream, for transports that have only
 * a stream. It does no I/O: the transport asks where bytes should go or come from, and says how
 * many did. Payloads move straight between the stream and the caller's buffers.
 *
 * A frame is a header (kind, length, tag, offset, and a checksum of those) and `length` bytes.
 */
#pragma once

#include <sys/queue.h>
#include <sys/uio.h>

#include "base/memory.h"
#include "transport/pair.h"

enum {
    FRAME_HEADER_SIZE = 25,
    FRAMING_INPUT_SIZE = FRAME_HEADER_SIZE + PAIR_MESSAGE_MAX,
};

struct stream_region {
    struct region region;
    LIST_ENTRY(stream_region) link;
};

LIST_HEAD(stream_regions, stream_region);

struct posted_receive {
    uint64_t tag;
    uint8_t *data;
    size_t capacity;
};

struct framing {
    const struct stream_regions *regions;
    const char *fault; /* why the stream is no longer usable, or NULL */
    bool trusted;      /* the other end may write into `regions` */

    STAILQ_HEAD(, outgoing_frame) unsent;
    STAILQ_HEAD(, outgoing_frame) sent; /* sends and writes whose event is due */
    size_t sent_of_first;
    size_t unsent_count;

    ARRAY(struct posted_receive) receives;
    struct {
        uint8_t *next;
        size_t missing;
        bool announce; /* a tagged send, as opposed to a write */
        uint64_t tag;
        size_t length;
    } payload;
    uint64_t bytes_in;
    size_t input_start;
    size_t input_end;
    uint8_t input[FRAMING_INPUT_SIZE];
};

struct region *stream_region_add(struct stream_regions *regions, void *base, size_t length,
                                 enum region_access access, struct error *error);
bool stream_region_remove(struct transport *transport, struct region *region);

/* `framing` must be all zeros. */
void framing_init(struct framing *framing, const struct stream_regions *regions);
void framing_free(struct framing *framing);

/* As the pair operations of the same names. */
void framing_trust(struct framing *framing);
void framing_post(struct framing *framing, struct span message);
void framing_send(struct framing *framing, uint64_t tag, struct pair_buffer buffer,
                  uint64_t cookie);
void framing_receive(struct framing *framing, uint64_t tag, struct pair_buffer buffer);
void framing_write(struct framing *framing, struct pair_buffer buffer, struct remote_place place,
                   uint64_t cookie);

/* Names up to `limit` bytes to send, in up to `capacity` vectors. Returns how many vectors. */
size_t framing_output(const struct framing *framing, struct iovec *vectors, size_t capacity,
                      size_t limit);
void framing_output_done(struct framing *framing, size_t bytes);

/* Names the room for arriving bytes. Call it only after framing_next has returned false. */
void framing_input(struct framing *framing, struct iovec vectors[static 2]);
void framing_input_done(struct framing *framing, size_t bytes);

/* Gives the next PAIR_SENT, PAIR_MESSAGE or PAIR_RECEIVED, but for its `pair`. May set `fault`. */
bool framing_next(struct framing *framing, struct pair_event *event);
