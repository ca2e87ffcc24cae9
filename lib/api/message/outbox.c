#include "api/message/outbox.h"

#define INLINE_SIZE_MAX 8000

/*
 * Up to this size, a message is on its way sooner in its envelope than a fetch could ask for it.
 * Only so many bytes of such messages may wait at one receiver.
 */
#define EAGER_SIZE_MAX (256 * KIB)
#define EAGER_BYTES_MAX (512 * KIB)

struct receiver {
    struct request_queue waiting[TAG_SPACES]; /* The sends that wait for credit. */
    size_t spent[TAG_SPACES];                 /* The credit that has not come back yet. */
    struct request_queue offered;             /* The sends that wait to be fetched, or released. */
    size_t eager_bytes;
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
static enum send_mode choose_mode(const relaycp_request *request, const struct receiver *to)
{
    size_t length = request->message.length;

    if (length == 0 ||
        (length <= INLINE_SIZE_MAX && to->spent[request->space] + length <= CREDIT / 2))
        return SEND_INLINE;
    if (request_allows_remote_write(request))
        return SEND_REMOTE_WRITE;
    /* A roll call has only one message under way between two ranks, and so bounds itself. */
    if (request->space == TAG_SPACE_ROLL_CALL ||
        (length <= EAGER_SIZE_MAX && to->eager_bytes + length <= EAGER_BYTES_MAX))
        return SEND_EAGER;
    return request->context->encrypt ? SEND_SEALED : SEND_CLEAR;
}

/* Sends the packet with the message's data as its body. A failure aborts the loop. */
static bool send_with_data(const relaycp_request *request, struct packet *packet)
{
    size_t length = request->message.length;
    const uint8_t *data = user_memory_direct(request->buffer, 0, length);
    struct buffer copy = {0};
    struct error error;
    bool ok = data || length == 0 || user_memory_append_to(request->buffer, &copy, &error);

    packet->body = (struct span){data ? data : copy.data, length};
    if (ok)
        peers_send(request->context->peers, request->message.rank, packet);
    else
        loop_abort(request->context->loop, &error);
    buffer_free(&copy);
    return ok;
}

static void send_envelope(struct outbox *outbox, struct receiver *to, relaycp_request *request)
{
    const relaycp_message *message = &request->message;
    struct packet packet;
    struct buffer *head = packet_begin(&packet, TOPIC_ENVELOPE);
    enum send_mode mode = request->mode = choose_mode(request, to);

    to->spent[request->space] += outbox_cost(mode, message->length);
    to->eager_bytes += mode == SEND_EAGER ? message->length : 0;
    request_move(request, &to->offered);
    wire_put_u8(head, (uint8_t)request->space);
    wire_put_u8(head, (uint8_t)mode);
    wire_put_u64(head, message->tag);
    if (mode != SEND_INLINE)
        wire_put_u64(head, request->serial = ++outbox->last_serial);
    if (!send_mode_is_in_envelope(mode)) {
        wire_put_u64(head, message->length);
        peers_send(request->context->peers, message->rank, &packet);
    } else if (send_with_data(request, &packet) && mode == SEND_INLINE) {
        request_end(request, NULL);
    }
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

void outbox_send_release(struct peers *peers, int rank, uint64_t serial)
{
    struct packet packet;

    wire_put_u64(packet_begin(&packet, TOPIC_RELEASE), serial);
    peers_send(peers, rank, &packet);
}

bool outbox_on_release(struct outbox *outbox, int rank, struct reader *packet)
{
    relaycp_request *request = outbox_find_offer(outbox, rank, wire_get_u64(packet));

    if (!reader_finished(packet) || !request || request->released || request->is_in_transfer)
        return false;
    outbox->by_rank[rank].eager_bytes -= request->mode == SEND_EAGER ? request->message.length : 0;
    request->released = true;
    if (request->pending_writes == 0)
        request_end(request, NULL);
    return true;
}
