#include "api/message/remote_write.h"

#include "api/message/outbox.h"
#include "base/checksum.h"

#define PIECE_SIZE MIB

enum {
    PIECES_AHEAD = 8,
    DAMAGED_MAX = 3 * PIECES_AHEAD, /* So many damaged pieces in a row break the link. */
};

static struct span piece_at(const relaycp_request *request, size_t offset)
{
    return (struct span){(const uint8_t *)request->message.data + offset,
                         MIN(request->message.length - offset, PIECE_SIZE)};
}

static struct pair_buffer registered_piece(const relaycp_request *request, const struct pair *pair,
                                           struct span piece)
{
    return slice_for_pair(pair, (struct slice){request->memory,
                                               (size_t)(piece.data - request->memory->base),
                                               .length = piece.length});
}

/* Returns the pair to the request's other end, or NULL if that cannot carry its writes. */
static struct pair *find_pair(const relaycp_request *request)
{
    struct pair *pair = request->mode == SEND_REMOTE_WRITE && request_allows_remote_write(request)
                            ? peers_pair(request->context->peers, request->message.rank)
                            : NULL;

    return pair && pair->transport->ops->write ? pair : NULL;
}

static struct buffer *begin_packet(struct packet *packet, const relaycp_request *request,
                                   size_t offset, bool is_answer)
{
    wire_put_u64(packet_begin(packet, TOPIC_REMOTE_WRITE), request->serial);
    wire_put_u64(&packet->head, offset);
    wire_put_u8(&packet->head, is_answer);
    return &packet->head;
}

static void ask_for_piece(const relaycp_request *request, const struct pair *pair, size_t offset)
{
    struct pair_buffer place = registered_piece(request, pair, piece_at(request, offset));
    struct packet packet;

    wire_put_u64(begin_packet(&packet, request, offset, false), place.region->remote.key);
    wire_put_u64(&packet.head, place.region->remote.address + place.offset);
    peers_send(request->context->peers, request->message.rank, &packet);
}

static void ask_for_more(relaycp_request *request, const struct pair *pair)
{
    size_t end = MIN(request->arrived + PIECES_AHEAD * PIECE_SIZE, request->message.length);

    for (; request->asked < end; request->asked += PIECE_SIZE)
        ask_for_piece(request, pair, request->asked);
}

bool remote_write_fetch(relaycp_request *request)
{
    const struct pair *pair = find_pair(request);

    if (!pair)
        return false;
    request_move(request, &request->context->written_receives);
    ask_for_more(request, pair);
    return true;
}

static bool write_piece(relaycp_request *request, struct pair *pair, size_t offset,
                        struct reader *rest)
{
    struct span piece = piece_at(request, offset);
    struct remote_place place;
    struct packet packet;

    place.key = wire_get_u64(rest);
    place.address = wire_get_u64(rest);
    if (!reader_finished(rest) || request->is_in_transfer)
        return false;
    request->pending_writes++;
    pair->transport->ops->write(pair, registered_piece(request, pair, piece), place,
                                request->serial);
    checksum_put(begin_packet(&packet, request, offset, true),
                 checksum_of(piece.data, piece.length));
    peers_send(request->context->peers, request->message.rank, &packet);
    return true;
}

static bool check_piece(relaycp_request *request, const struct pair *pair, size_t offset,
                        struct reader *rest)
{
    struct span piece = piece_at(request, offset);
    struct checksum sum = checksum_get(rest);

    if (!reader_finished(rest))
        return false;
    if (!checksum_equal(sum, checksum_of(piece.data, piece.length))) {
        ask_for_piece(request, pair, offset);
        return ++request->damaged < DAMAGED_MAX;
    }
    request->damaged = 0;
    request->arrived += piece.length;
    ask_for_more(request, pair);
    if (request->arrived == request->message.length) {
        outbox_send_release(request->context->peers, request->message.rank, request->serial);
        request_end(request, NULL);
    }
    return true;
}

static relaycp_request *find_receive(const relaycp_context *context, int rank, uint64_t serial)
{
    relaycp_request *request;

    TAILQ_FOREACH (request, &context->written_receives, in_queue)
        if (request->message.rank == rank && request->serial == serial)
            break;
    return request;
}

bool remote_write_on_packet(relaycp_context *context, int rank, struct reader *packet)
{
    uint64_t serial = wire_get_u64(packet);
    uint64_t offset = wire_get_u64(packet);
    bool is_answer = wire_get_u8(packet);
    relaycp_request *request = is_answer ? find_receive(context, rank, serial)
                                         : outbox_find_offer(context->outbox, rank, serial);
    struct pair *pair = request ? find_pair(request) : NULL;

    if (!pair || offset >= request->message.length)
        return false;
    peers_record_progress(context->peers, rank);
    return is_answer ? check_piece(request, pair, offset, packet)
                     : write_piece(request, pair, offset, packet);
}

bool remote_write_on_pair_event(relaycp_context *context, int rank, const struct pair_event *event)
{
    relaycp_request *request = outbox_find_offer(context->outbox, rank, event->cookie);

    if (event->kind != PAIR_SENT || !request)
        return false;
    if (--request->pending_writes == 0 && request->released)
        request_end(request, NULL);
    return true;
}
