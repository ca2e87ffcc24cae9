/* A packet is its kind, the pair's number, and for TUNNEL_DATA a piece of the framed stream. */
#include "transport/tunnel.h"

#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/io.h"
#include "transport/busy.h"
#include "transport/framing.h"

#define PIECE_SIZE (32 * KIB)
#define IN_FLIGHT_MIN (2 * PIECE_SIZE)
#define IN_FLIGHT_MAX (4 * MIB)
#define QUEUEING_GOAL (250 * MILLISECOND)

/* Set in the number of a pair that the packet's sender accepted. */
#define ACCEPTED_BIT (UINT32_C(1) << 31)

enum {
    PACKET_HEADER_SIZE = 5,
    VECTORS_PER_PIECE = 64,
    PAIRS_PER_END_MAX = 16,
};

enum packet_kind {
    TUNNEL_OPEN = 1,
    TUNNEL_DATA,
    TUNNEL_TAKEN, /* how many more bytes have arrived */
    TUNNEL_CLOSE,
};

enum tunnel_state {
    TUNNEL_DIALLED,
    TUNNEL_ACCEPTED,
    TUNNEL_RUNNING,
    TUNNEL_REPORTED_BROKEN,
};

struct tunnel_pair {
    struct pair pair;
    uint32_t end;
    uint32_t number; /* as this side sends it */
    enum tunnel_state state;
    const char *ending; /* why nothing will follow `arrived` */
    struct busy_mark busy;
    LIST_ENTRY(tunnel_pair) link;

    struct buffer arrived;
    size_t consumed; /* of `arrived` */

    size_t in_flight;
    size_t allowance; /* for `in_flight` */
    size_t taken_in_period;
    micros period_start;
    struct framing framing;
};

struct tunnel {
    struct transport transport;
    struct tunnel_carrier carrier;
    uint32_t dialled;
    LIST_HEAD(, tunnel_pair) pairs;
    struct busy_list busy;
    struct stream_regions regions;
    bool rung;
};

static struct tunnel *tunnel_of(struct transport *transport)
{
    return CONTAINER_OF(transport, struct tunnel, transport);
}

static struct tunnel_pair *wake(struct pair *pair)
{
    struct tunnel_pair *self = CONTAINER_OF(pair, struct tunnel_pair, pair);

    busy_add(&tunnel_of(pair->transport)->busy, &self->busy);
    return self;
}

/* For news from outside, of which the caller of transport_poll knows nothing. */
static void ring(struct tunnel_pair *self)
{
    struct tunnel *tunnel = tunnel_of(self->pair.transport);

    wake(&self->pair);
    if (!tunnel->rung)
        tunnel->rung = eventfd_write(tunnel->transport.descriptor, 1) == 0;
}

static struct buffer begin_packet(const struct tunnel_pair *self, enum packet_kind kind,
                                  uint8_t *storage, size_t capacity)
{
    struct buffer packet = buffer_over(storage, capacity);

    wire_put_u8(&packet, (uint8_t)kind);
    wire_put_u32(&packet, self->number);
    return packet;
}

static void carry(struct tunnel_pair *self, const struct buffer *packet)
{
    const struct tunnel_carrier *carrier = &tunnel_of(self->pair.transport)->carrier;

    if (!carrier->carry(carrier->context, self->end, buffer_span(packet)))
        self->ending = "no channel leads there";
}

static void carry_signal(struct tunnel_pair *self, enum packet_kind kind, size_t count)
{
    uint8_t storage[PACKET_HEADER_SIZE + sizeof(uint32_t)];
    struct buffer packet = begin_packet(self, kind, storage, sizeof storage);

    wire_put_u32(&packet, (uint32_t)count);
    carry(self, &packet);
}

static struct tunnel_pair *add_pair(struct tunnel *tunnel, uint32_t end, uint32_t number,
                                    enum tunnel_state state, struct error *error)
{
    struct tunnel_pair *self = memory_allocate(1, sizeof *self, error);

    if (!self)
        return NULL;
    self->pair.transport = &tunnel->transport;
    self->end = end;
    self->number = number;
    self->state = state;
    self->allowance = IN_FLIGHT_MIN;
    self->period_start = clock_now();
    framing_init(&self->framing, &tunnel->regions);
    LIST_INSERT_HEAD(&tunnel->pairs, self, link);
    return wake(&self->pair);
}

static struct pair *tunnel_connect(struct transport *transport, const struct pair_address *address,
                                   struct error *error)
{
    struct tunnel *tunnel = tunnel_of(transport);
    struct reader reader = reader_over((struct span){address->bytes, address->length});
    uint32_t end = wire_get_u32(&reader);

    if (!reader_finished(&reader)) {
        error_set(error, "not a tunnel's address");
        return NULL;
    }

    struct tunnel_pair *self =
        add_pair(tunnel, end, tunnel->dialled++ & ~ACCEPTED_BIT, TUNNEL_DIALLED, error);
    if (!self)
        return NULL;
    carry_signal(self, TUNNEL_OPEN, 0);
    return &self->pair;
}

static void free_pair(struct tunnel_pair *self)
{
    busy_remove(&tunnel_of(self->pair.transport)->busy, &self->busy);
    LIST_REMOVE(self, link);
    buffer_free(&self->arrived);
    framing_free(&self->framing);
    free(self);
}

static void tunnel_close(struct pair *pair)
{
    struct tunnel_pair *self = wake(pair);

    carry_signal(self, TUNNEL_CLOSE, 0);
    free_pair(self);
}

static bool try_sending(struct tunnel_pair *self)
{
    struct iovec vectors[VECTORS_PER_PIECE];
    uint8_t storage[PACKET_HEADER_SIZE + PIECE_SIZE];
    size_t count = self->ending || self->in_flight >= self->allowance
                       ? 0
                       : framing_output(&self->framing, vectors, COUNT_OF(vectors), PIECE_SIZE);

    if (count == 0)
        return false;

    struct buffer packet = begin_packet(self, TUNNEL_DATA, storage, sizeof storage);
    for (size_t i = 0; i < count; i++)
        buffer_append(&packet, vectors[i].iov_base, vectors[i].iov_len);
    self->in_flight += packet.length - PACKET_HEADER_SIZE;
    framing_output_done(&self->framing, packet.length - PACKET_HEADER_SIZE);
    carry(self, &packet);
    return true;
}

static bool try_receiving(struct tunnel_pair *self)
{
    struct iovec vectors[2];
    size_t before = self->consumed;

    if (self->consumed == self->arrived.length)
        return false;
    framing_input(&self->framing, vectors);
    for (size_t i = 0; i < 2; i++) {
        size_t length = MIN(vectors[i].iov_len, self->arrived.length - self->consumed);

        if (length > 0)
            memcpy(vectors[i].iov_base, self->arrived.data + self->consumed, length);
        self->consumed += length;
    }
    framing_input_done(&self->framing, self->consumed - before);
    if (self->consumed == self->arrived.length) {
        carry_signal(self, TUNNEL_TAKEN, self->consumed);
        self->consumed = self->arrived.length = 0;
    }
    return true;
}

static bool step(struct tunnel_pair *self, struct pair_event *event)
{
    if (self->state < TUNNEL_RUNNING) {
        bool accepted = self->state == TUNNEL_ACCEPTED;

        self->state = TUNNEL_RUNNING;
        *event = (struct pair_event){.kind = accepted ? PAIR_ACCEPTED : PAIR_CONNECTED};
        if (accepted || !self->ending)
            return true;
    }
    while (self->state == TUNNEL_RUNNING) {
        if (framing_next(&self->framing, event))
            return true;
        if (!self->framing.fault && (try_receiving(self) || try_sending(self)))
            continue;
        if (!self->framing.fault && !self->ending)
            break;
        self->state = TUNNEL_REPORTED_BROKEN;
        *event = (struct pair_event){
            .kind = PAIR_BROKEN, .cause = self->framing.fault ? self->framing.fault : self->ending};
        return true;
    }
    return false;
}

static bool tunnel_poll(struct transport *transport, struct pair_event *event)
{
    struct tunnel *tunnel = tunnel_of(transport);

    if (tunnel->rung)
        tunnel->rung = eventfd_read(transport->descriptor, &(eventfd_t){0}) < 0;
    for (struct busy_mark *mark; (mark = TAILQ_FIRST(&tunnel->busy));) {
        struct tunnel_pair *self = CONTAINER_OF(mark, struct tunnel_pair, busy);

        busy_remove(&tunnel->busy, mark);
        if (step(self, event)) {
            event->pair = &wake(&self->pair)->pair;
            return true;
        }
    }
    return false;
}

/* The allowance is what arrived in the last period. It grows at once, and shrinks at the end. */
static void take_receipt(struct tunnel_pair *self, size_t count)
{
    micros now = clock_now();

    if (now - self->period_start >= QUEUEING_GOAL) {
        self->allowance = MAX(self->taken_in_period, IN_FLIGHT_MIN);
        self->taken_in_period = 0;
        self->period_start = now;
    }
    self->in_flight -= MIN(count, self->in_flight);
    self->taken_in_period = MIN(self->taken_in_period + count, IN_FLIGHT_MAX);
    self->allowance = MAX(self->allowance, self->taken_in_period);
}

static void take_data(struct tunnel_pair *self, struct span bytes)
{
    if (self->arrived.length <= IN_FLIGHT_MAX)
        buffer_append(&self->arrived, bytes.data, bytes.length);
    else
        self->ending = "the other end sends out of turn";
    if (self->arrived.failed)
        self->ending = "out of memory";
}

void tunnel_deliver(struct transport *transport, uint32_t from, struct span packet)
{
    struct tunnel *tunnel = tunnel_of(transport);
    struct reader reader = reader_over(packet);
    enum packet_kind kind = wire_get_u8(&reader);
    uint32_t number = wire_get_u32(&reader) ^ ACCEPTED_BIT;
    struct tunnel_pair *self;
    struct error unanswered; /* the dialer gives up by itself */
    size_t others = 0;

    /* Stopping at another pair refuses an end that has too many. */
    LIST_FOREACH (self, &tunnel->pairs, link)
        if (self->end == from && (self->number == number || ++others == PAIRS_PER_END_MAX))
            break;
    if (!self && kind == TUNNEL_OPEN && !reader.failed)
        self = add_pair(tunnel, from, number, TUNNEL_ACCEPTED, &unanswered);
    if (!self || self->number != number || self->ending)
        return;
    if (kind == TUNNEL_DATA)
        take_data(self, wire_get_span(&reader, reader.left));
    else if (kind == TUNNEL_TAKEN)
        take_receipt(self, wire_get_u32(&reader));
    else if (kind != TUNNEL_OPEN)
        self->ending = "closed by the other end";
    ring(self);
}

void tunnel_lose(struct transport *transport, uint32_t end)
{
    struct tunnel_pair *self;

    LIST_FOREACH (self, &tunnel_of(transport)->pairs, link) {
        if (self->end == end) {
            self->ending = "its channel has closed";
            ring(self);
        }
    }
}

static void tunnel_trust(struct pair *pair)
{
    framing_trust(&wake(pair)->framing);
}

static void tunnel_post(struct pair *pair, struct span message)
{
    framing_post(&wake(pair)->framing, message);
}

static void tunnel_send(struct pair *pair, uint64_t tag, struct pair_buffer buffer, uint64_t cookie)
{
    framing_send(&wake(pair)->framing, tag, buffer, cookie);
}

static void tunnel_receive(struct pair *pair, uint64_t tag, struct pair_buffer buffer)
{
    framing_receive(&wake(pair)->framing, tag, buffer);
}

static void tunnel_write(struct pair *pair, struct pair_buffer buffer, struct remote_place place,
                         uint64_t cookie)
{
    framing_write(&wake(pair)->framing, buffer, place, cookie);
}

static struct region *tunnel_register(struct transport *transport, void *base, size_t length,
                                      enum region_access access, struct error *error)
{
    return stream_region_add(&tunnel_of(transport)->regions, base, length, access, error);
}

static void tunnel_describe(const struct pair_address *address, struct buffer *text)
{
    buffer_printf(text, "in the control channel");
}

static void tunnel_destroy(struct transport *transport)
{
    struct tunnel *tunnel = tunnel_of(transport);

    /* Callers that nobody has been told of. */
    for (struct tunnel_pair *self = LIST_FIRST(&tunnel->pairs), *next; self; self = next) {
        next = LIST_NEXT(self, link);
        free_pair(self);
    }
    io_close(&transport->descriptor);
    free(tunnel);
}

struct pair_address tunnel_address(uint32_t end)
{
    struct pair_address address = {.transport = TRANSPORT_TUNNEL, .length = sizeof end};
    struct buffer writer = buffer_over(address.bytes, sizeof address.bytes);

    wire_put_u32(&writer, end);
    return address;
}

struct transport *tunnel_create(const struct tunnel_carrier *carrier, struct error *error)
{
    static const struct transport_ops ops = {
        .kind = TRANSPORT_TUNNEL,
        .destroy = tunnel_destroy,
        .poll = tunnel_poll,
        .register_memory = tunnel_register,
        .deregister_memory = stream_region_remove,
        .describe = tunnel_describe,
        .connect = tunnel_connect,
        .close = tunnel_close,
        .trust = tunnel_trust,
        .post = tunnel_post,
        .send = tunnel_send,
        .receive = tunnel_receive,
        .write = tunnel_write,
    };
    struct tunnel *tunnel = memory_allocate(1, sizeof *tunnel, error);

    if (!tunnel)
        return NULL;
    TAILQ_INIT(&tunnel->busy);
    tunnel->carrier = *carrier;
    tunnel->transport.ops = &ops;
    tunnel->transport.name = "tunnel";
    tunnel->transport.descriptor = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (tunnel->transport.descriptor >= 0)
        return &tunnel->transport;
    error_set_errno(error, "cannot create an event descriptor");
    free(tunnel);
    return NULL;
}
