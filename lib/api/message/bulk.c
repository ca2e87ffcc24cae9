#include "api/message/bulk.h"

#include <string.h>
#include <sys/mman.h>

#include "api/message/outbox.h"
#include "base/busy.h"
#include "base/checksum.h"

#define PIECE_SIZE (128 * KIB)
#define WRITTEN_PIECE_SIZE MIB

/* In a buffer, a piece has a nonce before its data, and a seal's tag after it. */
#define PIECE_OVERHEAD (sizeof(uint64_t) + SEAL_TAG_SIZE)
#define BUFFER_SIZE (PIECE_SIZE + 64)

/* A remote write's cookie is this bit and the offer's serial. A send's is its buffer's number. */
#define COOKIE_OF_WRITE (UINT64_C(1) << 63)

enum {
    BUFFERS_MAX = 32,  /* The most buffers for each direction. */
    SHARE_OF_POOL = 5, /* Where registered memory is limited, the buffers take a fifth of it. */
    TRIES_MAX = 3,     /* A piece that arrives damaged this often breaks the link. */
    NOBODY = -1,
};

/* A packet's second byte, before the offer's serial. The values are part of the wire format. */
enum bulk_packet {
    BULK_FETCH = 1, /* Asks for a piece: ticket, offset, length, and perhaps where to write it. */
    BULK_WRITTEN,   /* Says that a piece has been written into place: ticket, checksum. */
    BULK_RELEASE,   /* Says that the receiver needs nothing more of the offer. */
};

/* A piece that this rank has asked for. Its index is its ticket and its buffer's number. */
struct piece {
    relaycp_request *request; /* The receive, or NULL while the piece is free. */
    size_t offset;
    size_t length;
    unsigned failures;
};

/* A piece that another rank has asked for. */
struct fetch {
    int rank;
    uint64_t serial;
    uint32_t ticket;
    size_t offset;
    size_t length;
};

/* A rank, as the sender of messages. */
struct sender {
    struct cipher *cipher;         /* Seals what the rank sends. It is made on first use. */
    struct request_queue fetching; /* The receives that have more to ask of the rank. */
    unsigned pieces;               /* The number of pieces that are on their way from the rank. */
    struct busy_mark ready;
};

struct bulk {
    relaycp_context *context;
    uint32_t buffers; /* The pool has this many receive buffers, and then as many send buffers. */
    uint8_t *pool;
    struct memory memory;
    struct busy_list ready; /* The senders that may have more to fetch, the next one first. */
    struct piece pieces[BUFFERS_MAX];
    int sending_to[BUFFERS_MAX]; /* For each send buffer, the rank that it goes to, or NOBODY. */
    ARRAY(struct fetch) fetches; /* The fetches that wait for a send buffer, oldest first. */
    uint64_t last_nonce;
    struct sender senders[];
};

size_t bulk_pool_size(const struct bulk *bulk)
{
    return 2 * BUFFER_SIZE * bulk->buffers;
}

struct bulk *bulk_create(relaycp_context *context, struct error *error)
{
    struct bulk *bulk =
        memory_allocate(1, sizeof *bulk + (size_t)context->size * sizeof(struct sender), error);
    size_t limit = context->network.pool_max > 0 ? context->network.pool_max : SIZE_MAX;

    if (!bulk)
        return NULL;
    bulk->context = context;
    bulk->buffers = (uint32_t)MIN(limit / SHARE_OF_POOL / 2 / BUFFER_SIZE, BUFFERS_MAX);
    TAILQ_INIT(&bulk->ready);
    for (int rank = 0; rank < context->size; rank++)
        TAILQ_INIT(&bulk->senders[rank].fetching);
    for (size_t i = 0; i < BUFFERS_MAX; i++)
        bulk->sending_to[i] = NOBODY;
    if ((bulk->pool = memory_map_buffers(bulk_pool_size(bulk), error)) &&
        network_register(&context->network, &bulk->memory, bulk->pool, bulk_pool_size(bulk),
                         REGION_LOCAL, error))
        return bulk;
    bulk_destroy(bulk);
    return NULL;
}

void bulk_destroy(struct bulk *bulk)
{
    if (!bulk)
        return;
    if (network_deregister(&bulk->context->network, &bulk->memory) && bulk->pool)
        munmap(bulk->pool, bulk_pool_size(bulk));
    for (int rank = 0; rank < bulk->context->size; rank++)
        cipher_destroy(bulk->senders[rank].cipher);
    free(bulk->fetches.items);
    free(bulk);
}

/* Each sender has a key of its own, so that nonces never repeat. Failure aborts the loop. */
static struct cipher *cipher_of(struct bulk *bulk, int sender)
{
    struct cipher **cipher = &bulk->senders[sender].cipher;
    STACK_BUFFER(salt, sizeof(uint32_t));
    struct error error;

    wire_put_u32(&salt, (uint32_t)sender);
    if (!*cipher &&
        !(*cipher = cipher_create(&bulk->context->key, buffer_span(&salt), "relaycp bulk", &error)))
        loop_abort(bulk->context->loop, &error);
    return *cipher;
}

/*
 * Returns the associated data of a piece's seal, written into `label`. It ties the piece to its
 * place in its message, and for data that is not encrypted it has the checksum.
 */
static struct span label_piece(struct packet *label, const relaycp_request *request, size_t offset,
                               const uint8_t *data, size_t length)
{
    wire_put_u64(packet_begin(label, TOPIC_BULK), request->serial);
    wire_put_u64(&label->head, offset);
    if (request->mode != SEND_SEALED)
        checksum_put(&label->head, checksum_of(data, length));
    return buffer_span(&label->head);
}

static struct buffer *begin_packet(struct packet *packet, enum bulk_packet kind, uint64_t serial)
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
                          (size_t)(data_of(request, offset) - request->memory->base),
                          .length = length};
}

/* The sending end */

/* Sends a piece from send buffer `number`, which stays free if the send or the link has ended. */
static void send_piece(struct bulk *bulk, const struct fetch *fetch, uint32_t number)
{
    const relaycp_request *request =
        outbox_find_offer(bulk->context->outbox, fetch->rank, fetch->serial);
    struct pair *pair = peers_pair(bulk->context->peers, fetch->rank);
    struct cipher *cipher = cipher_of(bulk, bulk->context->rank);
    size_t at = (bulk->buffers + number) * BUFFER_SIZE;
    struct buffer packed = buffer_over(bulk->pool + at, BUFFER_SIZE);
    struct packet label;
    struct error error;

    if (!request || !pair || !cipher)
        return;

    struct span data = {data_of(request, fetch->offset), fetch->length};
    struct span associated = label_piece(&label, request, fetch->offset, data.data, data.length);
    bool sealed = request->mode == SEND_SEALED;
    wire_put_u64(&packed, ++bulk->last_nonce);
    if (!sealed)
        buffer_append(&packed, data.data, data.length);
    if (!cipher_seal(cipher, bulk->last_nonce, associated, &data, sealed ? 1 : 0, &packed,
                     &error)) {
        loop_abort(bulk->context->loop, &error);
        return;
    }
    bulk->sending_to[number] = fetch->rank;
    pair_send(pair, fetch->ticket,
              slice_for_pair(pair, (struct slice){&bulk->memory, at, .length = packed.length}),
              number);
}

static void serve_fetches(struct bulk *bulk)
{
    size_t served = 0;

    for (uint32_t number = 0; number < bulk->buffers; number++)
        while (bulk->sending_to[number] == NOBODY && served < bulk->fetches.count)
            send_piece(bulk, &bulk->fetches.items[served++], number);
    bulk->fetches.count -= served;
    if (served > 0)
        memmove(bulk->fetches.items, bulk->fetches.items + served,
                bulk->fetches.count * sizeof(struct fetch));
}

static bool write_piece(struct bulk *bulk, relaycp_request *request, const struct fetch *fetch,
                        struct reader *rest)
{
    struct pair *pair = peers_pair(bulk->context->peers, fetch->rank);
    struct remote_place place;
    struct packet packet;

    place.key = wire_get_u64(rest);
    place.address = wire_get_u64(rest);
    if (!reader_finished(rest) || request->mode != SEND_REMOTE_WRITE ||
        !pair->transport->ops->write)
        return false;
    request->pending_writes++;
    pair->transport->ops->write(
        pair, slice_for_pair(pair, registered_part(request, fetch->offset, fetch->length)), place,
        COOKIE_OF_WRITE | fetch->serial);
    wire_put_u32(begin_packet(&packet, BULK_WRITTEN, fetch->serial), fetch->ticket);
    checksum_put(&packet.head, checksum_of(data_of(request, fetch->offset), fetch->length));
    peers_send(bulk->context->peers, fetch->rank, &packet);
    return true;
}

static bool on_fetch(struct bulk *bulk, relaycp_request *request, struct reader *packet)
{
    struct fetch fetch = {.rank = request->message.rank, .serial = request->serial};
    struct error error;

    fetch.ticket = wire_get_u32(packet);
    fetch.offset = wire_get_u64(packet);
    fetch.length = wire_get_u32(packet);
    if (packet->failed || fetch.offset > request->message.length ||
        fetch.length > request->message.length - fetch.offset)
        return false;
    if (packet->left > 0)
        return write_piece(bulk, request, &fetch, packet);
    if (fetch.length > PIECE_SIZE)
        return false;
    if (!ARRAY_PUSH(&bulk->fetches, fetch, &error))
        loop_abort(bulk->context->loop, &error);
    serve_fetches(bulk);
    return true;
}

static void end_send_if_done(relaycp_request *request)
{
    if (request->released && request->pending_writes == 0)
        request_end(request, NULL);
}

static void on_sent(struct bulk *bulk, int rank, uint64_t cookie)
{
    if (cookie & COOKIE_OF_WRITE) {
        relaycp_request *request =
            outbox_find_offer(bulk->context->outbox, rank, cookie & ~COOKIE_OF_WRITE);

        request->pending_writes--;
        end_send_if_done(request);
    } else {
        bulk->sending_to[cookie] = NOBODY;
        serve_fetches(bulk);
    }
}

/* The receiving end */

static void ask_for_piece(struct bulk *bulk, const struct piece *piece, struct pair *pair)
{
    const relaycp_request *request = piece->request;
    uint32_t ticket = (uint32_t)(piece - bulk->pieces);
    struct packet packet;

    wire_put_u32(begin_packet(&packet, BULK_FETCH, request->serial), ticket);
    wire_put_u64(&packet.head, piece->offset);
    wire_put_u32(&packet.head, (uint32_t)piece->length);
    if (request->mode == SEND_REMOTE_WRITE) {
        struct pair_buffer place =
            slice_for_pair(pair, registered_part(request, piece->offset, piece->length));

        wire_put_u64(&packet.head, place.region->remote.key);
        wire_put_u64(&packet.head, place.region->remote.address + place.offset);
    } else {
        pair_receive(pair, ticket,
                     slice_for_pair(pair, (struct slice){&bulk->memory, ticket * BUFFER_SIZE,
                                                         .length = BUFFER_SIZE}));
    }
    peers_send(bulk->context->peers, request->message.rank, &packet);
}

/*
 * Uses the free `piece` for the next part of one of the sender's messages, if it may have one.
 * Senders are served in rotation, and so are the messages of one sender. No sender gets more than
 * half of the pieces, so that one that has stopped leaves room for the others.
 */
static void ask_next_piece(struct bulk *bulk, struct sender *sender, struct piece *piece)
{
    relaycp_request *request = TAILQ_FIRST(&sender->fetching);
    struct pair *pair = request ? peers_pair(bulk->context->peers, request->message.rank) : NULL;

    busy_remove(&bulk->ready, &sender->ready);
    if (!pair || sender->pieces >= number_divide_up(bulk->buffers, 2))
        return;
    /* The sender only proposes a remote write. This end, and the transport, must allow it too. */
    if (request->mode == SEND_REMOTE_WRITE &&
        !(request->memory && !bulk->context->encrypt && pair->transport->ops->write))
        request->mode = SEND_CLEAR;

    size_t most = request->mode == SEND_REMOTE_WRITE ? WRITTEN_PIECE_SIZE : PIECE_SIZE;
    *piece = (struct piece){request, request->asked,
                            MIN(request->message.length - request->asked, most), 0};
    request->asked += piece->length;
    sender->pieces++;
    ask_for_piece(bulk, piece, pair);
    request_move(request, request->asked < request->message.length ? &sender->fetching : NULL);
    busy_add(&bulk->ready, &sender->ready);
}

static void ask_for_more(struct bulk *bulk)
{
    for (struct piece *piece = bulk->pieces; piece < bulk->pieces + bulk->buffers; piece++)
        while (!piece->request && !TAILQ_EMPTY(&bulk->ready))
            ask_next_piece(bulk, CONTAINER_OF(TAILQ_FIRST(&bulk->ready), struct sender, ready),
                           piece);
}

void bulk_release(struct bulk *bulk, int rank, uint64_t serial)
{
    struct packet packet;

    begin_packet(&packet, BULK_RELEASE, serial);
    peers_send(bulk->context->peers, rank, &packet);
}

void bulk_fetch(struct bulk *bulk, relaycp_request *request, uint64_t serial, enum send_mode mode)
{
    int rank = request->message.rank;
    struct sender *sender = &bulk->senders[rank];

    /* A message that this rank has sent to itself is simply copied. */
    if (rank == bulk->context->rank) {
        relaycp_request *send = outbox_find_offer(bulk->context->outbox, rank, serial);

        memmove(request->message.data, send->message.data, request->message.length);
        request_end(send, NULL);
        request_end(request, NULL);
        return;
    }
    request->state = REQUEST_FETCHING;
    request->serial = serial;
    request->mode = mode;
    request->progress_at = clock_now();
    request_move(request, &sender->fetching);
    busy_add(&bulk->ready, &sender->ready);
    ask_for_more(bulk);
}

/* Counts a piece that has arrived, or asks for it again. Returns false if it is always damaged. */
static bool on_piece(struct bulk *bulk, struct piece *piece, bool intact)
{
    relaycp_request *request = piece->request;
    int rank = request->message.rank;

    if (!intact) {
        ask_for_piece(bulk, piece, peers_pair(bulk->context->peers, rank));
        return ++piece->failures < TRIES_MAX;
    }
    piece->request = NULL;
    bulk->senders[rank].pieces--;
    request->progress_at = clock_now();
    request->arrived += piece->length;
    if (request->arrived == request->message.length) {
        bulk_release(bulk, rank, request->serial);
        request_end(request, NULL);
    }
    busy_add(&bulk->ready, &bulk->senders[rank].ready);
    ask_for_more(bulk);
    return true;
}

/* Puts a piece into the caller's buffer and checks it there. Returns false if it is damaged. */
static bool open_piece(struct bulk *bulk, const struct piece *piece, struct span packed)
{
    const relaycp_request *request = piece->request;
    struct cipher *cipher = cipher_of(bulk, request->message.rank);
    struct reader reader = reader_over(packed);
    uint8_t *data = data_of(request, piece->offset);
    uint64_t nonce = wire_get_u64(&reader);
    struct packet label;

    if (!cipher || packed.length != piece->length + PIECE_OVERHEAD)
        return false;
    if (request->mode != SEND_SEALED)
        wire_get_raw(&reader, data, piece->length);
    return cipher_open(cipher, nonce,
                       label_piece(&label, request, piece->offset, data, piece->length),
                       wire_get_span(&reader, reader.left), data);
}

static bool on_written(struct bulk *bulk, int rank, uint64_t serial, struct reader *packet)
{
    struct piece *piece = &bulk->pieces[wire_get_bounded(packet, 0, BUFFERS_MAX - 1)];
    const relaycp_request *request = piece->request;
    struct checksum sum = checksum_get(packet);

    if (!reader_finished(packet) || !request || request->message.rank != rank ||
        request->serial != serial || request->mode != SEND_REMOTE_WRITE)
        return false;

    struct checksum landed = checksum_of(data_of(request, piece->offset), piece->length);
    return on_piece(bulk, piece, checksum_equal(sum, landed));
}

/* Both ends */

bool bulk_on_packet(struct bulk *bulk, int rank, struct reader *packet)
{
    enum bulk_packet kind = wire_get_u8(packet);
    uint64_t serial = wire_get_u64(packet);

    if (kind == BULK_WRITTEN)
        return on_written(bulk, rank, serial, packet);

    relaycp_request *request = outbox_find_offer(bulk->context->outbox, rank, serial);
    outbox_record_progress(bulk->context->outbox, rank);
    if (request && kind == BULK_FETCH)
        return on_fetch(bulk, request, packet);
    if (!request || kind != BULK_RELEASE)
        return false;
    request->released = true;
    end_send_if_done(request);
    return true;
}

bool bulk_on_pair_event(relaycp_context *context, int rank, const struct pair_event *event)
{
    struct bulk *bulk = context->bulk;

    if (event->kind == PAIR_SENT) {
        on_sent(bulk, rank, event->cookie);
        return true;
    }

    struct piece *piece = &bulk->pieces[event->cookie];
    struct span packed = {bulk->pool + event->cookie * BUFFER_SIZE, event->length};
    return on_piece(bulk, piece, open_piece(bulk, piece, packed));
}

void bulk_on_closed(relaycp_context *context, int rank)
{
    struct bulk *bulk = context->bulk;

    for (size_t i = 0; i < bulk->buffers; i++) {
        if (bulk->pieces[i].request && bulk->pieces[i].request->message.rank == rank)
            bulk->pieces[i].request = NULL;
        if (bulk->sending_to[i] == rank)
            bulk->sending_to[i] = NOBODY;
    }
    serve_fetches(bulk);
    ask_for_more(bulk);
}
