/*
 * A packet holds its kind and the pair's number. In TUNNEL_DATA a piece of the pair's frames
 * follows, and in the other kinds a 32-bit count.
 */
#include "transport/tunnel.h"

#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/io.h"
#include "transport/framing.h"

#define PIECE_SIZE (32 * KIB)
#define IN_FLIGHT_MIN (2 * PIECE_SIZE)
#define IN_FLIGHT_MAX (4 * MIB)
#define QUEUEING_GOAL (250 * MILLISECOND)

/* This bit is set in a pair's number if the packet's sender accepted the pair. */
#define ACCEPTED_BIT (UINT32_C(1) << 31)

enum {
    PACKET_HEADER_SIZE = 5,
    VECTORS_PER_PIECE = 64,
    PAIRS_PER_END_MAX = 16,
};

enum packet_kind {
    TUNNEL_OPEN = 1,
    TUNNEL_DATA,
    TUNNEL_ACK, /* The count says how many more bytes have arrived. */
    TUNNEL_CLOSE,
};

enum tunnel_state {
    TUNNEL_DIALLED,  /* PAIR_CONNECTED is due. */
    TUNNEL_ACCEPTED, /* PAIR_ACCEPTED is due. */
    TUNNEL_RUNNING,
    TUNNEL_REPORTED_BROKEN,
};

struct tunnel_pair {
    struct framing framing;
    uint32_t end;
    uint32_t number; /* The pair's number, as this side sends it. */
    enum tunnel_state state;
    const char *ending; /* Why no more bytes will arrive, or NULL while they may. */
    LIST_ENTRY(tunnel_pair) link;

    struct buffer arrived;
    size_t consumed; /* The bytes of `arrived` that the framing has taken. */

    size_t in_flight; /* The bytes that were sent and are not yet acknowledged. */
    size_t window;    /* Sending pauses when this many bytes are in flight. */
    size_t acked_in_period;
    micros period_start;
};

struct tunnel {
    struct framed_transport framed;
    struct tunnel_carrier carrier;
    uint32_t next_number;
    LIST_HEAD(, tunnel_pair) pairs;
    bool signalled; /* The transport's descriptor is readable. */
};

static struct tunnel *tunnel_of(struct transport *transport)
{
    return CONTAINER_OF(transport, struct tunnel, framed.transport);
}

static struct tunnel_pair *pair_of(const struct pair *pair)
{
    return CONTAINER_OF(pair, struct tunnel_pair, framing.pair);
}

/* Also makes the descriptor readable, since nothing else would lead to the next poll. */
static void wake_from_outside(struct tunnel_pair *self)
{
    struct tunnel *tunnel = tunnel_of(self->framing.pair.transport);

    framing_wake(&self->framing.pair);
    if (!tunnel->signalled)
        tunnel->signalled = eventfd_write(tunnel->framed.transport.descriptor, 1) == 0;
}

static void put_header(struct buffer *packet, const struct tunnel_pair *self, enum packet_kind kind)
{
    wire_put_u8(packet, (uint8_t)kind);
    wire_put_u32(packet, self->number);
}

static void carry(struct tunnel_pair *self, const struct buffer *packet)
{
    const struct tunnel_carrier *carrier = &tunnel_of(self->framing.pair.transport)->carrier;

    if (!carrier->carry(carrier->context, self->end, buffer_span(packet)))
        self->ending = "no channel leads there";
}

static void carry_control(struct tunnel_pair *self, enum packet_kind kind, size_t count)
{
    STACK_BUFFER(packet, PACKET_HEADER_SIZE + sizeof(uint32_t));

    put_header(&packet, self, kind);
    wire_put_u32(&packet, (uint32_t)count);
    carry(self, &packet);
}

static struct tunnel_pair *add_pair(struct tunnel *tunnel, uint32_t end, uint32_t number,
                                    enum tunnel_state state, struct error *error)
{
    struct tunnel_pair *self = memory_allocate(1, sizeof *self, error);

    if (!self)
        return NULL;
    self->end = end;
    self->number = number;
    self->state = state;
    self->window = IN_FLIGHT_MIN;
    self->period_start = clock_now();
    framing_init(&self->framing, &tunnel->framed);
    LIST_INSERT_HEAD(&tunnel->pairs, self, link);
    framing_wake(&self->framing.pair);
    return self;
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
        add_pair(tunnel, end, tunnel->next_number++ & ~ACCEPTED_BIT, TUNNEL_DIALLED, error);
    if (!self)
        return NULL;
    carry_control(self, TUNNEL_OPEN, 0);
    return &self->framing.pair;
}

static void free_pair(struct tunnel_pair *self)
{
    LIST_REMOVE(self, link);
    buffer_free(&self->arrived);
    framing_free(&self->framing);
    free(self);
}

static void tunnel_close(struct pair *pair)
{
    carry_control(pair_of(pair), TUNNEL_CLOSE, 0);
    free_pair(pair_of(pair));
}

static bool try_sending(struct tunnel_pair *self)
{
    struct iovec vectors[VECTORS_PER_PIECE];
    STACK_BUFFER(packet, PACKET_HEADER_SIZE + PIECE_SIZE);
    size_t count = self->ending || self->in_flight >= self->window
                       ? 0
                       : framing_output(&self->framing, vectors, COUNT_OF(vectors), PIECE_SIZE);

    if (count == 0)
        return false;

    put_header(&packet, self, TUNNEL_DATA);
    for (size_t i = 0; i < count; i++)
        buffer_append(&packet, vectors[i].iov_base, vectors[i].iov_len);
    self->in_flight += packet.length - PACKET_HEADER_SIZE;
    framing_output_done(&self->framing, packet.length - PACKET_HEADER_SIZE);
    carry(self, &packet);
    return true;
}

static bool try_receiving(struct tunnel_pair *self)
{
    struct iovec vectors[FRAMING_INPUT_VECTORS];
    size_t before = self->consumed;

    if (self->consumed == self->arrived.length)
        return false;
    framing_input(&self->framing, vectors);
    for (size_t i = 0; i < FRAMING_INPUT_VECTORS; i++) {
        size_t length = MIN(vectors[i].iov_len, self->arrived.length - self->consumed);

        if (length > 0)
            memcpy(vectors[i].iov_base, self->arrived.data + self->consumed, length);
        self->consumed += length;
    }
    framing_input_done(&self->framing, self->consumed - before);
    if (self->consumed == self->arrived.length) {
        carry_control(self, TUNNEL_ACK, self->consumed);
        self->consumed = self->arrived.length = 0;
    }
    return true;
}

static bool step(struct framing *framing, struct pair_event *event)
{
    struct tunnel_pair *self = pair_of(&framing->pair);

    if (self->state < TUNNEL_RUNNING) {
        bool accepted = self->state == TUNNEL_ACCEPTED;

        self->state = TUNNEL_RUNNING;
        *event = (struct pair_event){.kind = accepted ? PAIR_ACCEPTED : PAIR_CONNECTED};
        if (accepted || !self->ending)
            return true;
    }
    while (self->state == TUNNEL_RUNNING) {
        if (framing_next(framing, event))
            return true;
        if (!framing->fault && (try_receiving(self) || try_sending(self)))
            continue;
        if (!framing->fault && !self->ending)
            break;
        self->state = TUNNEL_REPORTED_BROKEN;
        *event = (struct pair_event){.kind = PAIR_BROKEN,
                                     .cause = framing->fault ? framing->fault : self->ending};
        return true;
    }
    return false;
}

static bool tunnel_poll(struct transport *transport, struct pair_event *event)
{
    struct tunnel *tunnel = tunnel_of(transport);

    if (tunnel->signalled)
        tunnel->signalled = eventfd_read(transport->descriptor, &(eventfd_t){0}) < 0;
    return framing_poll(&tunnel->framed, step, event);
}

/*
 * The window is what was acknowledged in the last period, so that the bytes in flight take about
 * one period to drain. It grows at once, and shrinks only when a period ends.
 */
static void take_ack(struct tunnel_pair *self, size_t count)
{
    micros now = clock_now();

    if (now - self->period_start >= QUEUEING_GOAL) {
        self->window = MAX(self->acked_in_period, IN_FLIGHT_MIN);
        self->acked_in_period = 0;
        self->period_start = now;
    }
    self->in_flight -= MIN(count, self->in_flight);
    self->acked_in_period = MIN(self->acked_in_period + count, IN_FLIGHT_MAX);
    self->window = MAX(self->window, self->acked_in_period);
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
    struct error ignored; /* If memory runs out, the dialer gets no answer and gives up. */
    size_t others = 0;

    /* If the end has too many pairs, the search stops at a wrong one and the packet is dropped. */
    LIST_FOREACH (self, &tunnel->pairs, link)
        if (self->end == from && (self->number == number || ++others == PAIRS_PER_END_MAX))
            break;
    if (!self && kind == TUNNEL_OPEN && !reader.failed)
        self = add_pair(tunnel, from, number, TUNNEL_ACCEPTED, &ignored);
    if (!self || self->number != number || self->ending)
        return;
    if (kind == TUNNEL_DATA)
        take_data(self, wire_get_span(&reader, reader.left));
    else if (kind == TUNNEL_ACK)
        take_ack(self, wire_get_u32(&reader));
    else if (kind != TUNNEL_OPEN)
        self->ending = "closed by the other end";
    wake_from_outside(self);
}

void tunnel_lose(struct transport *transport, uint32_t end)
{
    struct tunnel_pair *self;

    LIST_FOREACH (self, &tunnel_of(transport)->pairs, link) {
        if (self->end == end) {
            self->ending = "its channel has closed";
            wake_from_outside(self);
        }
    }
}

static void tunnel_describe(const struct pair_address *address, struct buffer *text)
{
    buffer_printf(text, "in the control channel");
}

static void tunnel_destroy(struct transport *transport)
{
    struct tunnel *tunnel = tunnel_of(transport);

    /* Only accepted pairs that no poll has reported can be left. */
    FOR_EACH_SAFE (LIST, self, &tunnel->pairs, link)
        free_pair(self);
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
        FRAMING_SHARED_OPS,    .kind = TRANSPORT_TUNNEL,    .destroy = tunnel_destroy,
        .poll = tunnel_poll,   .describe = tunnel_describe, .connect = tunnel_connect,
        .close = tunnel_close,
    };
    struct tunnel *tunnel = memory_allocate(1, sizeof *tunnel, error);

    if (!tunnel)
        return NULL;
    TAILQ_INIT(&tunnel->framed.busy);
    tunnel->carrier = *carrier;
    tunnel->framed.transport.ops = &ops;
    tunnel->framed.transport.name = "tunnel";
    tunnel->framed.transport.descriptor = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (tunnel->framed.transport.descriptor >= 0)
        return &tunnel->framed.transport;
    error_set_errno(error, "cannot create an event descriptor");
    free(tunnel);
    return NULL;
}
