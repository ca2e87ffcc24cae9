#include "api/message/bulk.h"

#include <string.h>
#include <sys/mman.h>

#include "base/checksum.h"

#define PIECE_SIZE (128 * KIB)
#define WRITTEN_PIECE_SIZE MIB

/* A nonce, the data, and a seal. */
#define PIECE_OVERHEAD (sizeof(uint64_t) + SEAL_TAG_SIZE)
#define BUFFER_SIZE (PIECE_SIZE + 64)

/* In a cookie, beside the serial. Any other cookie is a buffer's number. */
#define COOKIE_OF_WRITE (UINT64_C(1) << 63)

enum {
    BUFFERS_MAX = 32,  /* in each direction */
    SHARE_OF_POOL = 5, /* a fifth, where registered memory is limited */
    DAMAGE_MAX = 3,
    NOBODY = -1,
};

enum bulk_note {
    BULK_FETCH = 1, /* serial, ticket, offset, length, and perhaps a place to write to */
    BULK_WRITTEN,   /* serial, ticket, checksum */
    BULK_TAKEN,     /* serial */
};

/* Its number is its ticket, and that of its buffer. */
struct piece {
    relaycp_request *request; /* NULL while free */
    size_t offset;
    size_t length;
    unsigned damage;
};

/* A piece that another rank has asked for. */
struct order {
    int rank;
    uint64_t serial;
    uint32_t ticket;
    size_t offset;
    size_t length;
};

/* A rank that this one fetches from. */
struct partner {
    struct cipher *cipher; /* of what it sends */
    struct request_queue fetching;
    unsigned pieces;
    bool in_turn;
    TAILQ_ENTRY(partner) link;
};

struct bulk {
    uint32_t buffers; /* for receiving; as many for sending follow */
    uint8_t *pool;
    struct memory memory;
    struct partner *partners;
    TAILQ_HEAD(, partner) turns;
    struct piece pieces[BUFFERS_MAX];
    int sending_to[BUFFERS_MAX];
    ARRAY(struct order) orders; /* that wait for a buffer, oldest first */
    uint64_t last_nonce;
};

static size_t pool_size(const struct bulk *bulk)
{
    return 2 * BUFFER_SIZE * bulk->buffers;
}

bool bulk_create(relaycp_context *context, struct error *error)
{
    struct bulk *bulk = context->bulk = memory_allocate(1, sizeof *bulk, error);
    size_t *limit = &context->network.pool_max;

    if (!bulk ||
        !(bulk->partners = memory_allocate((size_t)context->size, sizeof *bulk->partners, error)))
        return false;
    bulk->buffers = BUFFERS_MAX;
    if (*limit > 0) {
        bulk->buffers = (uint32_t)MIN(*limit / SHARE_OF_POOL / 2 / BUFFER_SIZE, BUFFERS_MAX);
        *limit -= pool_size(bulk);
    }
    TAILQ_INIT(&bulk->turns);
    for (int rank = 0; rank < context->size; rank++)
        TAILQ_INIT(&bulk->partners[rank].fetching);
    for (size_t i = 0; i < BUFFERS_MAX; i++)
        bulk->sending_to[i] = NOBODY;
    return (bulk->pool = memory_map_buffers(pool_size(bulk), error)) &&
           network_register(&context->network, &bulk->memory, bulk->pool, pool_size(bulk),
                            REGION_LOCAL, error);
}

void bulk_destroy(relaycp_context *context)
{
    struct bulk *bulk = context->bulk;

    if (!bulk)
        return;
    if (network_deregister(&context->network, &bulk->memory) && bulk->pool)
        munmap(bulk->pool, pool_size(bulk));
    for (int rank = 0; bulk->partners && rank < context->size; rank++)
        cipher_destroy(bulk->partners[rank].cipher);
    free(bulk->orders.items);
    free(bulk->partners);
    free(bulk);
}

/* NULL if the context is about to fail. */
static struct cipher *cipher_of(relaycp_context *context, int sender)
{
    struct cipher **cipher = &context->bulk->partners[sender].cipher;
    uint8_t storage[sizeof(uint32_t)];
    struct buffer salt = buffer_over(storage, sizeof storage);
    struct error error;

    wire_put_u32(&salt, (uint32_t)sender);
    if (!*cipher &&
        !(*cipher = cipher_create(&context->key, buffer_span(&salt), "relaycp bulk", &error)))
        loop_abort(context->loop, &error);
    return *cipher;
}

/* What a piece's seal covers besides any encrypted data. */
static struct span label_piece(struct packet *label, const relaycp_request *request, size_t offset,
                               const uint8_t *data, size_t length)
{
    wire_put_u64(packet_begin(label, TOPIC_BULK), request->serial);
    wire_put_u64(&label->head, offset);
    if (request->carriage != CARRIAGE_SEALED)
        checksum_put(&label->head, checksum_of(data, length));
    return buffer_span(&label->head);
}

static struct buffer *begin_note(struct packet *packet, enum bulk_note kind, uint64_t serial)
{
    wire_put_u8(packet_begin(packet, TOPIC_BULK), (uint8_t)kind);
    wire_put_u64(&packet->head, serial);
    return &packet->head;
}

static uint8_t *data_of(const relaycp_request *request, size_t offset)
{
    return (uint8_t *)request->message.data + offset;
}

static struct slice registered_part(const relaycp_request *request, size_t offset, size_t length)
{
    return (struct slice){request->memory,
                          (size_t)(data_of(request, offset) - request->memory->base), length};
}

static relaycp_request *find_offered(relaycp_context *context, int rank, uint64_t serial)
{
    relaycp_request *request;

    TAILQ_FOREACH (request, &context->mail->by_rank[rank].offered, in_queue)
        if (request->serial == serial)
            break;
    return request;
}

/* The sending end */

static void send_piece(relaycp_context *context, const struct order *order, uint32_t number)
{
    struct bulk *bulk = context->bulk;
    const relaycp_request *request = find_offered(context, order->rank, order->serial);
    struct pair *pair = peers_pair(context->peers, order->rank);
    struct cipher *cipher = cipher_of(context, context->rank);
    size_t at = (bulk->buffers + number) * BUFFER_SIZE;
    struct buffer packed = buffer_over(bulk->pool + at, BUFFER_SIZE);
    struct packet label;
    struct error error;

    if (!request || !pair || !cipher)
        return;

    struct span data = {data_of(request, order->offset), order->length};
    struct span associated = label_piece(&label, request, order->offset, data.data, data.length);
    bool sealed = request->carriage == CARRIAGE_SEALED;
    wire_put_u64(&packed, ++bulk->last_nonce);
    if (!sealed)
        buffer_append(&packed, data.data, data.length);
    if (!cipher_seal(cipher, bulk->last_nonce, associated, &data, sealed ? 1 : 0, &packed,
                     &error)) {
        loop_abort(context->loop, &error);
        return;
    }
    bulk->sending_to[number] = order->rank;
    pair_send(pair, order->ticket,
              buffer_for(pair, (struct slice){&bulk->memory, at, packed.length}), number);
}

static void serve_orders(relaycp_context *context)
{
    struct bulk *bulk = context->bulk;
    size_t served = 0;

    for (uint32_t number = 0; number < bulk->buffers; number++)
        while (bulk->sending_to[number] == NOBODY && served < bulk->orders.count)
            send_piece(context, &bulk->orders.items[served++], number);
    bulk->orders.count -= served;
    if (served > 0)
        memmove(bulk->orders.items, bulk->orders.items + served,
                bulk->orders.count * sizeof(struct order));
}

static bool write_piece(relaycp_request *request, const struct order *order, struct reader *rest)
{
    struct pair *pair = peers_pair(request->context->peers, order->rank);
    struct remote_place place;
    struct packet packet;

    place.key = wire_get_u64(rest);
    place.address = wire_get_u64(rest);
    if (!reader_finished(rest) || request->carriage != CARRIAGE_WRITABLE ||
        !pair->transport->ops->write)
        return false;
    request->writes_out++;
    pair->transport->ops->write(
        pair, buffer_for(pair, registered_part(request, order->offset, order->length)), place,
        COOKIE_OF_WRITE | order->serial);
    wire_put_u32(begin_note(&packet, BULK_WRITTEN, order->serial), order->ticket);
    checksum_put(&packet.head, checksum_of(data_of(request, order->offset), order->length));
    peers_send(request->context->peers, order->rank, &packet);
    return true;
}

static bool take_fetch(relaycp_request *request, struct reader *packet)
{
    relaycp_context *context = request->context;
    struct order order = {.rank = request->message.rank, .serial = request->serial};
    struct error error;

    order.ticket = wire_get_u32(packet);
    order.offset = wire_get_u64(packet);
    order.length = wire_get_u32(packet);
    if (packet->failed || order.offset > request->message.length ||
        order.length > request->message.length - order.offset)
        return false;
    if (packet->left > 0)
        return write_piece(request, &order, packet);
    if (order.length > PIECE_SIZE)
        return false;
    if (!ARRAY_PUSH(&context->bulk->orders, order, &error))
        loop_abort(context->loop, &error);
    serve_orders(context);
    return true;
}

static void end_if_free(relaycp_request *request)
{
    if (request->taken && request->writes_out == 0)
        request_end(request, NULL);
}

static void take_sent(relaycp_context *context, int rank, uint64_t cookie)
{
    if (cookie & COOKIE_OF_WRITE) {
        relaycp_request *request = find_offered(context, rank, cookie & ~COOKIE_OF_WRITE);

        request->writes_out--;
        end_if_free(request);
    } else {
        context->bulk->sending_to[cookie] = NOBODY;
        serve_orders(context);
    }
}

/* The receiving end */

static void ask_for(relaycp_context *context, const struct piece *piece, struct pair *pair)
{
    const relaycp_request *request = piece->request;
    uint32_t ticket = (uint32_t)(piece - context->bulk->pieces);
    struct packet packet;

    wire_put_u32(begin_note(&packet, BULK_FETCH, request->serial), ticket);
    wire_put_u64(&packet.head, piece->offset);
    wire_put_u32(&packet.head, (uint32_t)piece->length);
    if (request->carriage == CARRIAGE_WRITABLE) {
        struct pair_buffer place =
            buffer_for(pair, registered_part(request, piece->offset, piece->length));

        wire_put_u64(&packet.head, place.region->remote.key);
        wire_put_u64(&packet.head, place.region->remote.address + place.offset);
    } else {
        pair_receive(pair, ticket,
                     buffer_for(pair, (struct slice){&context->bulk->memory, ticket * BUFFER_SIZE,
                                                     BUFFER_SIZE}));
    }
    peers_send(context->peers, request->message.rank, &packet);
}

static void queue_up(struct bulk *bulk, struct partner *partner)
{
    if (!partner->in_turn)
        TAILQ_INSERT_TAIL(&bulk->turns, partner, link);
    partner->in_turn = true;
}

/* Ranks take turns, and so do the messages of one. One that has stopped leaves room for others. */
static void take_turn(relaycp_context *context, struct partner *partner, struct piece *piece)
{
    struct bulk *bulk = context->bulk;
    relaycp_request *request = TAILQ_FIRST(&partner->fetching);
    struct pair *pair = request ? peers_pair(context->peers, request->message.rank) : NULL;

    TAILQ_REMOVE(&bulk->turns, partner, link);
    partner->in_turn = false;
    if (!pair || partner->pieces >= number_divide_up(bulk->buffers, 2))
        return;
    if (request->carriage == CARRIAGE_WRITABLE &&
        !(request->memory && !context->encrypt && pair->transport->ops->write))
        request->carriage = CARRIAGE_CLEAR;

    size_t most = request->carriage == CARRIAGE_WRITABLE ? WRITTEN_PIECE_SIZE : PIECE_SIZE;
    *piece = (struct piece){request, request->asked,
                            MIN(request->message.length - request->asked, most), 0};
    request->asked += piece->length;
    partner->pieces++;
    ask_for(context, piece, pair);
    request_move(request, request->asked < request->message.length ? &partner->fetching : NULL);
    queue_up(bulk, partner);
}

static void ask_for_more(relaycp_context *context)
{
    struct bulk *bulk = context->bulk;

    for (struct piece *piece = bulk->pieces; piece < bulk->pieces + bulk->buffers; piece++)
        while (!piece->request && !TAILQ_EMPTY(&bulk->turns))
            take_turn(context, TAILQ_FIRST(&bulk->turns), piece);
}

void bulk_release(relaycp_context *context, int rank, uint64_t serial)
{
    struct packet packet;

    begin_note(&packet, BULK_TAKEN, serial);
    peers_send(context->peers, rank, &packet);
}

void bulk_fetch(relaycp_request *request, const struct envelope *offer)
{
    relaycp_context *context = request->context;
    struct partner *partner = &context->bulk->partners[offer->rank];

    if (offer->rank == context->rank) {
        relaycp_request *send = find_offered(context, offer->rank, offer->serial);

        memmove(request->message.data, send->message.data, offer->length);
        request_end(send, NULL);
        request_end(request, NULL);
        return;
    }
    request->state = REQUEST_FETCHING;
    request->serial = offer->serial;
    request->carriage = offer->carriage;
    request->moved_at = clock_now();
    request_move(request, &partner->fetching);
    queue_up(context->bulk, partner);
    ask_for_more(context);
}

/* False if it keeps arriving damaged. */
static bool conclude(relaycp_context *context, struct piece *piece, bool intact)
{
    relaycp_request *request = piece->request;
    int rank = request->message.rank;

    if (!intact) {
        ask_for(context, piece, peers_pair(context->peers, rank));
        return ++piece->damage < DAMAGE_MAX;
    }
    piece->request = NULL;
    context->bulk->partners[rank].pieces--;
    request->moved_at = clock_now();
    request->arrived += piece->length;
    if (request->arrived == request->message.length) {
        bulk_release(context, rank, request->serial);
        request_end(request, NULL);
    }
    queue_up(context->bulk, &context->bulk->partners[rank]);
    ask_for_more(context);
    return true;
}

/* Clear data is checked where the caller gets it. */
static bool unpack(relaycp_context *context, const struct piece *piece, struct span packed)
{
    const relaycp_request *request = piece->request;
    struct cipher *cipher = cipher_of(context, request->message.rank);
    struct reader reader = reader_over(packed);
    uint8_t *data = data_of(request, piece->offset);
    uint64_t nonce = wire_get_u64(&reader);
    struct packet label;

    if (!cipher || packed.length != piece->length + PIECE_OVERHEAD)
        return false;
    if (request->carriage != CARRIAGE_SEALED)
        wire_get_raw(&reader, data, piece->length);
    return cipher_open(cipher, nonce,
                       label_piece(&label, request, piece->offset, data, piece->length),
                       wire_get_span(&reader, reader.left), data);
}

static bool take_written(relaycp_context *context, int rank, uint64_t serial, struct reader *packet)
{
    struct piece *piece = &context->bulk->pieces[wire_get_bounded(packet, 0, BUFFERS_MAX - 1)];
    const relaycp_request *request = piece->request;
    struct checksum sum = checksum_get(packet);

    if (!reader_finished(packet) || !request || request->message.rank != rank ||
        request->serial != serial || request->carriage != CARRIAGE_WRITABLE)
        return false;

    struct checksum landed = checksum_of(data_of(request, piece->offset), piece->length);
    return conclude(context, piece, checksum_equal(sum, landed));
}

/* Both ends */

bool bulk_hear(relaycp_context *context, int rank, struct reader *packet)
{
    enum bulk_note kind = wire_get_u8(packet);
    uint64_t serial = wire_get_u64(packet);

    if (kind == BULK_WRITTEN)
        return take_written(context, rank, serial, packet);

    relaycp_request *request = find_offered(context, rank, serial);
    context->mail->by_rank[rank].took_at = clock_now();
    if (request && kind == BULK_FETCH)
        return take_fetch(request, packet);
    if (!request || kind != BULK_TAKEN)
        return false;
    request->taken = true;
    end_if_free(request);
    return true;
}

bool bulk_moved(relaycp_context *context, int rank, const struct pair_event *event)
{
    if (event->kind == PAIR_SENT) {
        take_sent(context, rank, event->cookie);
        return true;
    }

    struct piece *piece = &context->bulk->pieces[event->cookie];
    struct span packed = {context->bulk->pool + event->cookie * BUFFER_SIZE, event->length};
    return conclude(context, piece, unpack(context, piece, packed));
}

void bulk_forget(relaycp_context *context, int rank)
{
    struct bulk *bulk = context->bulk;

    for (size_t i = 0; i < bulk->buffers; i++) {
        if (bulk->pieces[i].request && bulk->pieces[i].request->message.rank == rank)
            bulk->pieces[i].request = NULL;
        if (bulk->sending_to[i] == rank)
            bulk->sending_to[i] = NOBODY;
    }
    serve_orders(context);
    ask_for_more(context);
}
