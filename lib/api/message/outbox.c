/* Sends: envelopes go out in order, as far as the credit reaches. */
#include "api/message/mail.h"

/* The second half of the credit is kept for offers, of which it pays for thousands. */
static enum carriage choose_carriage(const relaycp_request *request, size_t spent)
{
    size_t length = request->message.length;

    if (length == 0 || (length <= PACKET_BODY_MAX && spent + length <= CREDIT / 2))
        return CARRIAGE_ENCLOSED;
    if (request->context->encrypt)
        return CARRIAGE_SEALED;
    return request->memory ? CARRIAGE_WRITABLE : CARRIAGE_CLEAR;
}

static void dispatch(relaycp_request *request, struct correspondent *to)
{
    const relaycp_message *message = &request->message;
    struct packet packet;
    struct buffer *head = packet_begin(&packet, TOPIC_ENVELOPE);

    request->carriage = choose_carriage(request, to->spent[request->lane]);
    to->spent[request->lane] += ENVELOPE_COST;
    wire_put_u8(head, (uint8_t)request->lane);
    wire_put_u8(head, (uint8_t)request->carriage);
    wire_put_u64(head, message->tag);
    if (request->carriage == CARRIAGE_ENCLOSED) {
        to->spent[request->lane] += message->length;
        packet.body = (struct span){message->data, message->length};
        peers_send(request->context->peers, message->rank, &packet);
        request_end(request, NULL);
        return;
    }
    request->serial = ++request->context->mail->last_serial;
    wire_put_u64(head, message->length);
    wire_put_u64(head, request->serial);
    peers_send(request->context->peers, message->rank, &packet);
    request_move(request, &to->offered);
}

static void dispatch_held(struct correspondent *to, enum lane lane)
{
    while (!TAILQ_EMPTY(&to->held[lane]) && to->spent[lane] + ENVELOPE_COST <= CREDIT)
        dispatch(TAILQ_FIRST(&to->held[lane]), to);
}

void outbox_post(relaycp_request *request)
{
    struct correspondent *to = &request->context->mail->by_rank[request->message.rank];

    if (request_obstacle(request)) {
        request_end(request, request_obstacle(request));
        return;
    }
    request_move(request, &to->held[request->lane]);
    dispatch_held(to, request->lane);
}

bool outbox_take_credit(relaycp_context *context, int rank, struct reader *packet)
{
    struct correspondent *to = &context->mail->by_rank[rank];
    enum lane lane = wire_get_u8(packet);
    size_t amount = wire_get_u32(packet);

    if (!reader_finished(packet) || lane >= LANES || amount > to->spent[lane])
        return false;
    to->spent[lane] -= amount;
    to->took_at = clock_now();
    dispatch_held(to, lane);
    return true;
}

relaycp_status relaycp_send(relaycp_context *context, int rank, uint64_t tag, const void *buffer,
                            size_t offset, size_t length, relaycp_request **request)
{
    return request_start(
        context, &(struct errand){true, LANE_USER, &rank, 1, tag, buffer, offset, length, NULL},
        request);
}
