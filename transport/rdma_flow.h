/*
 * The state of an RDMA pair, the interface of a backend, and the traffic on a pair.
 *
 * Messages travel as records in packets. Each end keeps PACKETS_IN receives posted, and sends a
 * packet only against a credit, so every packet finds a receive. A tagged receive is advertised by
 * a record, and the sender then puts its bytes straight into the advertised buffer.
 */
#pragma once

#include "base/busy.h"
#include "base/memory.h"
#include "transport/interfaces.h"

enum {
    PACKETS_IN = 8,
    PACKETS_OUT = 4,
    PACKET_SIZE = PAIR_MESSAGE_MAX + 64,
    SENDS_STARTED_MAX = 64, /* The limit on one pair, with packets and writes counted in. */
    HELLO_SIZE_MAX = 512,
};

enum work_kind {
    WORK_PACKET_IN,
    WORK_RECEIVE,
    WORK_PACKET_OUT,
    WORK_SEND,
    WORK_WRITE,
    WORK_RECORDS, /* Records that wait for a free packet. No backend sees this kind. */
};

/* One request to the device, from when it is queued until its event has been given. */
struct work {
    void *scratch[8]; /* Room for libfabric's fi_context2, which must come first. */
    enum work_kind kind;
    struct rdma_pair *pair;
    struct pair_buffer buffer;
    struct remote_place place; /* Where a write goes. In the other kinds, `key` is a 48-bit tag. */
    uint64_t cookie;
    bool has_event; /* Its completion is an event for the caller. */
    bool pending;   /* For a packet: the device has it, or is about to. */
    size_t arrived; /* The bytes that a completed receive holds. */
    struct buffer records;
    TAILQ_ENTRY(work) link;
};

TAILQ_HEAD(works, work);

/* A receive that the other end has posted. */
struct advert {
    uint64_t tag;
    struct remote_place place;
    uint64_t capacity; /* The size of the buffer, or in a notice the length that was written. */
};

enum rdma_state {
    RDMA_AWAITING_HELLO,
    /* An acceptor sends nothing until a packet shows that the dialer is ready. */
    RDMA_AWAITING_PACKET,
    RDMA_OPEN,
    RDMA_REFUSED, /* An acceptor has said why it cannot connect, and waits for the dialer to close.
                   */
    RDMA_REPORTED_BROKEN,
    RDMA_CLOSED, /* The pair is kept only because the device still has some of its work. */
};

struct rdma_pair {
    struct pair pair;
    struct pair *side; /* The TCP connection over which the hellos travel. */
    enum rdma_state state;
    bool dialled;
    bool connected_due; /* PAIR_CONNECTED is yet to be reported. */
    struct error fault; /* Why the pair is broken, or empty. */

    uint8_t *packet_memory;
    struct region *packet_region;
    struct work incoming[PACKETS_IN];
    struct work outgoing[PACKETS_OUT];
    /* Packet n has the tag first_tag + n % PACKETS_IN, which keeps the order. */
    uint64_t first_tag;
    uint64_t their_first_tag;
    uint64_t packets_read;
    uint64_t packets_sent;
    /* The rest of the packet that is being read. Its `at` is NULL between packets. */
    struct reader reading;
    unsigned credits;      /* The packets that may be sent. */
    unsigned credits_owed; /* The credits that the next packet gives back. */

    struct works unposted; /* Receives for the device. No packet leaves before it has taken them. */
    struct works queued;   /* Records, sends and writes that wait to be started, in order. */
    struct works started;  /* Work that the device has. */
    struct works advertised; /* Receives that a write will fill. */
    struct works done;       /* Completed work whose events are due. */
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
    struct rdma *first;     /* The first rail, which may be this one. */
    struct transport *side; /* The first rail's TCP transport makes all side connections. */
    union ip_endpoint home; /* The device's IP address. Its family is AF_UNSPEC if it has none. */
    uint32_t network;       /* A hash of the subnet that the device is on, or 0 if unknown. */
    size_t piece_max;       /* The most bytes that the device moves at once. */
    uint64_t next_tag;
    bool stalled; /* Some work got START_LATER, and is to be tried again. */
    LIST_HEAD(, rdma_pair) pairs;
    struct busy_list busy;
};

enum start_result {
    START_DONE,
    START_LATER,
    START_FAILED,
};

struct rdma_backend {
    size_t pair_size; /* The size of the backend's pair, which begins with a struct rdma_pair. */

    /*
     * If true, the device matches sends to receives by tag, and keeps no order. If false, a send is
     * a write followed by a notice, and the device must land a write before any later packet.
     */
    bool matches_tags;

    /* Makes this end of the pair on the device, and appends its address to the hello. */
    bool (*open)(struct rdma_pair *pair, struct buffer *hello, struct error *error);

    /* Reads the other end's hello, and points this end at it. */
    bool (*connect)(struct rdma_pair *pair, struct reader *hello, struct error *error);

    /* Gives the work to the device. Only START_FAILED fills in `error`. */
    enum start_result (*start)(struct work *work, struct error *error);

    /* Returns true if the started work is dropped at once, and false if it will still complete. */
    bool (*close)(struct rdma_pair *pair);

    /* Calls work_complete for what has finished. Returns false if nothing has. */
    bool (*progress)(struct rdma *rdma);

    /* Arranges for progress to wake the descriptor. Returns false if there may be some already. */
    bool (*prepare_sleep)(struct rdma *rdma);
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

/* Makes the next poll look at the pair, and returns it. */
struct rdma_pair *rdma_wake(struct pair *pair);

/* Breaks the pair. The next poll reports the first cause that was given. */
void rdma_fault(struct rdma_pair *self, const char *cause);

/* A backend calls this when started work has ended. `failure` is NULL for success. */
void work_complete(struct work *work, size_t arrived, const char *failure);

void rdma_flow_init(struct rdma_pair *self);

/* Frees all of the pair's work. The device must no longer have any of it. */
void rdma_flow_free(struct rdma_pair *self);

/* Maps and registers the memory of the pair's packets, and sets its `first_tag`. */
bool rdma_flow_make_packets(struct rdma_pair *self, struct error *error);

/* Gives the waiting receives to the device. Returns false if it has not taken them all. */
bool rdma_flow_post_receives(struct rdma_pair *self);

/* Moves traffic until there is an event, or nothing more can move. It may set `fault`. */
bool rdma_flow_next(struct rdma_pair *self, struct pair_event *event);

/* The rest are members of struct transport_ops, where their contracts are. */
void rdma_post(struct pair *pair, struct span message);
void rdma_send(struct pair *pair, uint64_t tag, struct pair_buffer buffer, uint64_t cookie);
void rdma_receive(struct pair *pair, uint64_t tag, struct pair_buffer buffer);
void rdma_write(struct pair *pair, struct pair_buffer buffer, struct remote_place place,
                uint64_t cookie);
