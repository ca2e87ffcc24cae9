#include "api/message/outbox.h"

struct receiver {
    struct request_queue waiting[TAG_SPACES]; /* The sends that wait for credit. */
    size_t spent[TAG_SPACES];                 /* The credit that has not come back yet. */
    struct request_queue offered;             /* The sends that wait to be fetched. */
    micros progress_at;
};

struct outbox {
    uint64_t last_serial;
    struct receiver by_rank[];
};

struct outbox *outbox_create(int size, struct error *error)
{
    struct outbox *outbox =
        memory_allocate(1, sizeof *outbox + (size_t)size * sizeof(struct receiver), error);

    for (int rank = 0; outbox && rank < size; rank++) {
        TAILQ_INIT(&outbox->by_rank[rank].offered);
        for (size_t space = 0; space < TAG_SPACES; space++)
            TAILQ_INIT(&outbox->by_rank[rank].waiting[space]);
    }
    return outbox;
}

/* Inline data may use only half of the credit. The other half pays for thousands of offers. */
static enum send_mode choose_mode(const relaycp_request *request, size_t spent)
{
    size_t length = request->message.length;

    if (length == 0 || (length <= PACKET_BODY_MAX && spent + length <= CREDIT / 2))
        return SEND_INLINE;
    if (request->context->encrypt)
        return SEND_SEALED;
    return request->memory ? SEND_REMOTE_WRITE : SEND_CLEAR;
}

static void send_envelope(struct outbox *outbox, struct receiver *to, relaycp_request *request)
{
    const relaycp_message *message = &request->message;
    struct packet packet;
    struct buffer *head = packet_begin(&packet, TOPIC_ENVELOPE);

    request->mode = choose_mode(request, to->spent[request->space]);
    wire_put_u8(head, (uint8_t)request->space);
    wire_put_u8(head, (uint8_t)request->mode);
    wire_put_u64(head, message->tag);
    if (request->mode == SEND_INLINE) {
        packet.body = (struct span){message->data, message->length};
    } else {
        request->serial = ++outbox->last_serial;
        wire_put_u64(head, message->length);
        wire_put_u64(head, request->serial);
    }
    to->spent[request->space] += ENVELOPE_COST + packet.body.length;
    peers_send(request->context->peers, message->rank, &packet);
    if (request->mode == SEND_INLINE)
        request_end(request, NULL);
    else
        request_move(request, &to->offered);
}

static void send_waiting(struct outbox *outbox, struct receiver *to, enum tag_space space)
{
    while (!TAILQ_EMPTY(&to->waiting[space]) && to->spent[space] + ENVELOPE_COST <= CREDIT)
        send_envelope(outbox, to, TAILQ_FIRST(&to->waiting[space]));
}

void outbox_post(struct outbox *outbox, relaycp_request *request)
{
    struct receiver *to = &outbox->by_rank[request->message.rank];

    if (request_end_if_hopeless(request))
        return;
    request_move(request, &to->waiting[request->space]);
    send_waiting(outbox, to, request->space);
}

bool outbox_on_credit(struct outbox *outbox, int rank, struct reader *packet)
{
    struct receiver *to = &outbox->by_rank[rank];
    enum tag_space space = wire_get_u8(packet);
    size_t amount = wire_get_u32(packet);

    if (!reader_finished(packet) || space >= TAG_SPACES || amount > to->spent[space])
        return false;
    to->spent[space] -= amount;
    outbox_record_progress(outbox, rank);
    send_waiting(outbox, to, space);
    return true;
}

relaycp_request *outbox_find_offer(const struct outbox *outbox, int rank, uint64_t serial)
{
    relaycp_request *request;

    TAILQ_FOREACH (request, &outbox->by_rank[rank].offered, in_queue)
        if (request->serial == serial)
            break;
    return request;
}

void outbox_record_progress(struct outbox *outbox, int rank)
{
    outbox->by_rank[rank].progress_at = clock_now();
}

micros outbox_last_progress(const struct outbox *outbox, int rank)
{
    return outbox->by_rank[rank].progress_at;
}
