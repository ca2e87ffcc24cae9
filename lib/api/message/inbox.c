/* Receives: each envelope goes to the oldest receive that wants it, or waits for one. */
#include <string.h>

#include "api/message/bulk.h"

enum {
    CREDIT_STEP = CREDIT / 8
};

static const struct api_error no_memory = {
    RELAYCP_FAILED, -1, {.text = "there is no memory for the message"}};

static struct bucket *bucket_for(const relaycp_context *context, uint64_t tag)
{
    /* Fibonacci hashing, which spreads tags that differ only in one half. */
    uint64_t hash = tag * UINT64_C(0x9e3779b97f4a7c15);

    return &context->mail->buckets[hash / (UINT64_MAX / MAIL_BUCKETS + 1)];
}

static bool wants(const relaycp_request *request, const struct envelope *envelope)
{
    if (request->message.tag != envelope->tag || request->lane != envelope->lane)
        return false;
    if (request->sources)
        return bsearch(&envelope->rank, request->sources, (size_t)request->source_count,
                       sizeof(int), compare_ranks);
    return request->message.rank == RELAYCP_ANY_RANK || request->message.rank == envelope->rank;
}

static struct envelope *find_envelope(const relaycp_request *request)
{
    struct envelope *envelope;

    TAILQ_FOREACH (envelope, &bucket_for(request->context, request->message.tag)->envelopes, link)
        if (wants(request, envelope))
            break;
    return envelope;
}

static void discard(relaycp_context *context, struct envelope *envelope)
{
    size_t *owed = &context->mail->by_rank[envelope->rank].owed[envelope->lane];
    bool enclosed = envelope->carriage == CARRIAGE_ENCLOSED;

    *owed += ENVELOPE_COST + (enclosed ? envelope->length : 0);
    if (*owed >= CREDIT_STEP) {
        struct packet packet;

        wire_put_u8(packet_begin(&packet, TOPIC_CREDIT), (uint8_t)envelope->lane);
        wire_put_u32(&packet.head, (uint32_t)*owed);
        peers_send(context->peers, envelope->rank, &packet);
        *owed = 0;
    }
    if (!enclosed)
        LIST_REMOVE(envelope, among_offers);
    TAILQ_REMOVE(&bucket_for(context, envelope->tag)->envelopes, envelope, link);
    free(envelope);
}

/* An offer that can no longer be fetched keeps its place, so that no later message takes that. */
static const struct api_error *loss_of(const relaycp_context *context,
                                       const struct envelope *envelope)
{
    return envelope->carriage == CARRIAGE_ENCLOSED ? NULL
                                                   : peers_loss(context->peers, envelope->rank);
}

/* False if the receive has failed, and the envelope stays. */
static bool deliver(relaycp_request *request, struct envelope *envelope)
{
    relaycp_message *message = &request->message;

    message->rank = envelope->rank;
    message->length = envelope->length;
    if (envelope->length > request->room) {
        request_end(request, &too_small);
        return false;
    }
    if (request->room == RELAYCP_ANY_SIZE) {
        request->owns_data = true;
        if (!(message->data = malloc(MAX(envelope->length, 1)))) {
            request_end(request, &no_memory);
            return false;
        }
    }
    if (loss_of(request->context, envelope)) {
        request_end(request, loss_of(request->context, envelope));
    } else if (envelope->carriage != CARRIAGE_ENCLOSED) {
        bulk_fetch(request, envelope);
    } else {
        if (envelope->length > 0)
            memcpy(message->data, envelope->data, envelope->length);
        request_end(request, NULL);
    }
    discard(request->context, envelope);
    return true;
}

/* Only a line tells that a rank has left. */
static void watch_senders(const relaycp_request *request)
{
    if (request->message.rank != RELAYCP_ANY_RANK)
        peers_connect(request->context->peers, request->message.rank);
    for (int i = 0; i < request->source_count; i++)
        peers_connect(request->context->peers, request->sources[i]);
}

void inbox_post(relaycp_request *request)
{
    relaycp_context *context = request->context;
    struct envelope *envelope = context_has_failed(context) ? NULL : find_envelope(request);

    if (envelope) {
        deliver(request, envelope);
    } else if (request_obstacle(request)) {
        request_end(request, request_obstacle(request));
    } else {
        request_move(request, &bucket_for(context, request->message.tag)->receives);
        watch_senders(request);
    }
}

/* After a death no collective call receives any more, but the senders must not be left waiting. */
static bool refuse_if_void(relaycp_context *context, struct envelope *offer)
{
    if (offer->lane != LANE_COLLECTIVE || !peers_first_death(context->peers))
        return false;
    bulk_release(context, offer->rank, offer->serial);
    discard(context, offer);
    return true;
}

void inbox_review(relaycp_context *context)
{
    for (struct envelope *offer = LIST_FIRST(&context->mail->offers), *next; offer; offer = next) {
        next = LIST_NEXT(offer, among_offers);
        refuse_if_void(context, offer);
    }
}

static void sort_in(relaycp_context *context, struct envelope *envelope)
{
    struct bucket *bucket = bucket_for(context, envelope->tag);

    TAILQ_INSERT_TAIL(&bucket->envelopes, envelope, link);
    if (envelope->carriage != CARRIAGE_ENCLOSED) {
        LIST_INSERT_HEAD(&context->mail->offers, envelope, among_offers);
        if (refuse_if_void(context, envelope))
            return;
    }
    for (relaycp_request *request = TAILQ_FIRST(&bucket->receives), *next; request;
         request = next) {
        next = TAILQ_NEXT(request, in_queue);
        if (wants(request, envelope) && deliver(request, envelope))
            return;
    }
}

bool inbox_take_envelope(relaycp_context *context, int rank, struct reader *packet)
{
    struct envelope head = {.rank = rank};
    struct error error;

    head.lane = wire_get_u8(packet);
    head.carriage = wire_get_u8(packet);
    head.tag = wire_get_u64(packet);
    head.length = head.carriage == CARRIAGE_ENCLOSED ? packet->left : wire_get_u64(packet);
    head.serial = head.carriage == CARRIAGE_ENCLOSED ? 0 : wire_get_u64(packet);
    if (packet->failed || head.lane >= LANES || head.carriage >= CARRIAGES ||
        head.length > PTRDIFF_MAX || (head.length == 0 && head.carriage != CARRIAGE_ENCLOSED))
        return false;

    struct envelope *envelope = memory_allocate(1, sizeof head + packet->left, &error);
    if (!envelope) {
        loop_abort(context->loop, &error);
        return true;
    }
    *envelope = head;
    wire_get_raw(packet, envelope->data, packet->left);
    sort_in(context, envelope);
    return true;
}

relaycp_status relaycp_receive(relaycp_context *context, int rank, uint64_t tag, void *buffer,
                               size_t offset, size_t length, relaycp_request **request)
{
    const int *ranks = rank == RELAYCP_ANY_RANK ? NULL : &rank;

    return request_start(
        context, &(struct errand){false, LANE_USER, ranks, 1, tag, buffer, offset, length, NULL},
        request);
}

relaycp_status relaycp_receive_from(relaycp_context *context, const int *ranks, int count,
                                    uint64_t tag, void *buffer, size_t offset, size_t length,
                                    relaycp_request **request)
{
    if (!ranks || count < 1)
        return api_error_invalid("the set of ranks is empty");
    return request_start(
        context,
        &(struct errand){false, LANE_USER, ranks, count, tag, buffer, offset, length, NULL},
        request);
}

relaycp_status relaycp_poll(relaycp_context *context, int rank, uint64_t tag,
                            relaycp_message *message)
{
    const relaycp_request pretence = {.context = context,
                                      .state = REQUEST_POSTED,
                                      .lane = LANE_USER,
                                      .message = {.rank = rank, .tag = tag}};
    struct api_error invalid;

    if (!context)
        return api_error_invalid("there is no context");
    if (rank != RELAYCP_ANY_RANK && !context_check_rank(context, rank, &invalid))
        return api_error_report(&invalid);
    progress_lock(&context->progress);
    progress_poll(&context->progress);

    const struct envelope *envelope = context_has_failed(context) ? NULL : find_envelope(&pretence);
    const struct api_error *failure =
        envelope ? loss_of(context, envelope) : request_obstacle(&pretence);
    relaycp_status status = failure    ? api_error_report(failure)
                            : envelope ? RELAYCP_OK
                                       : RELAYCP_PENDING;

    if (envelope && message)
        *message = (relaycp_message){envelope->rank, tag, envelope->length, NULL};
    watch_senders(&pretence);
    progress_unlock(&context->progress);
    return status;
}
