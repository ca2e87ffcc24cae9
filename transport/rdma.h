/*
 * What the verbs and fabric transports share. Each supplies a backend, which only starts work on a
 * device and says when it is complete.
 *
 * A pair begins as a TCP connection, the side line. The ends swap cards over it, which say how to
 * reach them on the device. After that the line is silent, and only its end has a meaning.
 *
 * Messages travel as records in packets. Each end keeps PACKETS_IN receives posted and sends only
 * against credits, so a packet never finds none. A tagged receive is advertised by a record, and
 * the sender puts its bytes straight there.
 */
#pragma once

#include <sys/queue.h>

#include "base/memory.h"
#include "transport/busy.h"
#include "transport/interfaces.h"

enum {
    PACKETS_IN = 8,
    PACKETS_OUT = 4,
    PACKET_SIZE = PAIR_MESSAGE_MAX + 64,
    SENDS_STARTED_MAX = 64, /* on one pair, packets and writes included */
    CARD_SIZE_MAX = 512,
};

enum work_kind {
    WORK_PACKET_IN,
    WORK_RECEIVE,
    WORK_PACKET_OUT,
    WORK_SEND,
    WORK_WRITE,
    WORK_RECORDS, /* waits for room in a packet; no backend sees it */
};

struct work {
    void *scratch[8]; /* libfabric's fi_context2, which must come first */
    enum work_kind kind;
    struct rdma_pair *pair;
    struct pair_buffer buffer;
    struct remote_place place; /* of all but a write, `key` is a 48-bit tag */
    uint64_t cookie;
    bool announce; /* its completion is an event for the caller */
    bool pending;  /* of a packet: the device has it, or is about to */
    size_t arrived;
    struct buffer records;
    TAILQ_ENTRY(work) link;
};

TAILQ_HEAD(works, work);

/* A receive that the other end has posted. */
struct advert {
    uint64_t tag;
    struct remote_place place;
    uint64_t capacity; /* in a notice: the length that was written */
};

enum rdma_state {
    RDMA_AWAITING_CARD,
    RDMA_JOINED, /* an acceptor waits for the first packet, which shows that the dialer is ready */
    RDMA_OPEN,
    RDMA_REPORTED_BROKEN,
    RDMA_CLOSED, /* kept only because the device still has some of its work */
};

struct rdma_pair {
    struct pair pair;
    struct pair *side;
    enum rdma_state state;
    bool dialled;
    bool connected_due; /* PAIR_CONNECTED is yet to be reported */
    struct error fault; /* empty while the pair is sound */

    uint8_t *packet_memory;
    struct region *packet_region;
    struct work incoming[PACKETS_IN];
    struct work outgoing[PACKETS_OUT];
    uint64_t inbox; /* packet n has the tag inbox + n % PACKETS_IN, which keeps the order */
    uint64_t their_inbox;
    uint64_t packets_read;
    uint64_t packets_sent;
    struct reader reading; /* the rest of packet `packets_read`; `at` is NULL between packets */
    unsigned credits;      /* packets that may be sent */
    unsigned owed;         /* credits to give back */

    struct works unposted; /* receives; no packet leaves before them */
    struct works queued;
    struct works started;
    struct works advertised; /* receives that a write will fill */
    struct works done;       /* their events are due */
    size_t queued_count;
    size_t receive_count;
    unsigned sends_started;
    unsigned writes_started;
    ARRAY(struct advert) adverts;
    uint64_t activity;

    struct busy_mark busy;
    LIST_ENTRY(rdma_pair) link;
};

struct rdma {
    struct transport transport;
    const struct rdma_backend *backend;
    struct transport *side;
    size_t piece_max; /* the most that the device moves at once */
    uint64_t next_tag;
    bool stalled; /* some work is to be tried again */
    LIST_HEAD(, rdma_pair) pairs;
    struct busy_list busy;
};

enum start_result {
    START_DONE,
    START_LATER,
    START_FAILED,
};

struct rdma_backend {
    size_t pair_size; /* of its own structure, which begins with a struct rdma_pair */

    /*
     * The device matches sends to receives by tag, and keeps no order. If not, a send is a write
     * followed by a notice, and a write must land before any later packet.
     */
    bool matches_tags;

    /* Makes this end, and appends its card. */
    bool (*open)(struct rdma_pair *pair, struct buffer *card, struct error *error);
    bool (*join)(struct rdma_pair *pair, struct reader *card, struct error *error);
    enum start_result (*start)(struct work *work, struct error *error);

    /* True if the started work is dropped at once. Else each still leads to work_complete. */
    bool (*close)(struct rdma_pair *pair);

    /* Calls work_complete for what has finished. False if nothing has. */
    bool (*progress)(struct rdma *rdma);

    /* Arranges to wake the descriptor. False if there may be progress to make first. */
    bool (*rest)(struct rdma *rdma);
};

static inline struct rdma *rdma_of(const struct transport *transport)
{
    return CONTAINER_OF(transport, struct rdma, transport);
}

static inline bool work_is_receive(const struct work *work)
{
    return work->kind == WORK_PACKET_IN || work->kind == WORK_RECEIVE;
}

static inline uint8_t *work_data(const struct work *work)
{
    return work->buffer.region->base + work->buffer.offset;
}

/* For backends. `rdma` must be all zeros but for its `ops` and `backend`. */
bool rdma_open(struct rdma *rdma, struct error *error);
bool rdma_listen(struct rdma *rdma, const struct transport_options *options, struct error *error);
bool rdma_wake_on(struct rdma *rdma, int fd, struct error *error);

/* Call it once the device can no longer touch any work, also if rdma_open failed. */
void rdma_close(struct rdma *rdma);

/* Whether a closed pair's work may still touch the region. */
bool rdma_region_in_use(const struct rdma *rdma, const struct region *region);

/* `failure` is NULL for success. */
void work_complete(struct work *work, size_t arrived, const char *failure);

/* As the transport operations of the same names. */
bool rdma_poll(struct transport *transport, struct pair_event *event);
struct pair *rdma_dial(struct transport *transport, const struct pair_address *address,
                       struct error *error);
void rdma_hang_up(struct pair *pair);
void rdma_post(struct pair *pair, struct span message);
void rdma_send(struct pair *pair, uint64_t tag, struct pair_buffer buffer, uint64_t cookie);
void rdma_receive(struct pair *pair, uint64_t tag, struct pair_buffer buffer);
void rdma_write(struct pair *pair, struct pair_buffer buffer, struct remote_place place,
                uint64_t cookie);
uint64_t rdma_activity(const struct pair *pair);

#define RDMA_SHARED_OPS                                                                            \
    .poll = rdma_poll, .describe = endpoint_describe, .connect = rdma_dial, .close = rdma_hang_up, \
    .post = rdma_post, .send = rdma_send, .receive = rdma_receive, .write = rdma_write,            \
    .activity = rdma_activity

/* Between rdma.c (a pair's life) and rdma_flow.c (its traffic). */

/* Has the next poll look at the pair. */
struct rdma_pair *rdma_wake(struct pair *pair);
void rdma_fault(struct rdma_pair *self, const char *cause);
void flow_init(struct rdma_pair *self);
bool flow_make_packets(struct rdma_pair *self, struct error *error);
bool flow_post_receives(struct rdma_pair *self);

/* Moves traffic until there is an event, or nothing more can move. May set `fault`. */
bool flow_next(struct rdma_pair *self, struct pair_event *event);
void flow_free(struct rdma_pair *self);
