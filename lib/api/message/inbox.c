#include "api/message/inbox.h"

#include <string.h>

#include "api/message/bulk.h"
#include "api/message/outbox.h"

enum {
    CREDIT_STEP = CREDIT / 8, /* Credit is given back once this much is owed. */
    BUCKETS = 1024,
};

struct envelope {
    int rank;
    enum tag_space space;
    enum send_mode mode;
    uint64_t tag;
    size_t length;
    uint64_t serial; /* The sender's number for an offer. */
    TAILQ_ENTRY(envelope) link;
    uint8_t data[]; /* The data of an inline message. */
};

/* The unmatched envelopes and receives whose tags hash alike, each oldest first. */
struct bucket {
    TAILQ_HEAD(, envelope) envelopes;
    struct request_queue receives;
};

struct inbox {
    relaycp_context *context;
    struct bucket buckets[BUCKETS];
    size_t owed[][TAG_SPACES]; /* For each rank, the credit that has yet to be given back. */
};

/* relaycp_test and relaycp_wait make the text for this one, from the request. */
static const struct api_error too_small = {.status = RELAYCP_TOO_SMALL};

static const struct api_error no_memory = {
    RELAYCP_FAILED, -1, {.text = "there is no memory for the message"}};

struct inbox *inbox_create(relaycp_context *context, struct error *error)
{
    struct inbox *inbox =
        memory_allocate(1, sizeof *inbox + (size_t)context->size * sizeof inbox->owed[0], error);

    if (!inbox)
        return NULL;
    inbox->context = context;
    for (size_t i = 0; i < BUCKETS; i++) {
        TAILQ_INIT(&inbox->buckets[i].envelopes);
        TAILQ_INIT(&inbox->buckets[i].receives);
    }
    return inbox;
}

void inbox_destroy(struct inbox *inbox)
{
    for (size_t i = 0; inbox && i < BUCKETS; i++)
        FOR_EACH_SAFE (TAILQ, one, &inbox->buckets[i].envelopes, link)
            free(one);
    free(inbox);
}

static struct bucket *bucket_for(struct inbox *inbox, uint64_t tag)
{
    /* This is Fibonacci hashing, which spreads tags that differ only in one half. */
    uint64_t hash = tag * UINT64_C(0x9e3779b97f4a7c15);

    return &inbox->buckets[hash / (UINT64_MAX / BUCKETS + 1)];
}

static bool matches(const relaycp_request *request, const struct envelope *envelope)
{
    return request->message.tag == envelope->tag && request->space == envelope->space &&
           request_accepts_rank(request, envelope->rank);
}

/* Returns the oldest envelope that matches. A context that has failed delivers nothing. */
static struct envelope *find_envelope(struct inbox *inbox, const relaycp_request *request)
{
    struct envelope *envelope;

    TAILQ_FOREACH (envelope, &bucket_for(inbox, request->message.tag)->envelopes, link)
        if (matches(request, envelope))
            break;
    return context_has_failed(inbox->context) ? NULL : envelope;
}

/* Frees the envelope, and gives its credit back to the sender. */
static void discard(struct inbox *inbox, struct envelope *envelope)
{
    size_t *owed = &inbox->owed[envelope->rank][envelope->space];

    *owed += ENVELOPE_COST + (envelope->mode == SEND_INLINE ? envelope->length : 0);
    if (*owed >= CREDIT_STEP) {
        struct packet packet;

        wire_put_u8(packet_begin(&packet, TOPIC_CREDIT), (uint8_t)envelope->space);
        wire_put_u32(&packet.head, (uint32_t)*owed);
        peers_send(inbox->context->peers, envelope->rank, &packet);
        *owed = 0;
    }
    TAILQ_REMOVE(&bucket_for(inbox, envelope->tag)->envelopes, envelope, link);
    free(envelope);
}

/*
 * Returns why the envelope's data can no longer be fetched, or NULL. Such an offer still matches a
 * receive and fails it, so that the receive does not get a later message in its place.
 */
static const struct api_error *loss_of(const struct inbox *inbox, const struct envelope *envelope)
{
    return envelope->mode == SEND_INLINE ? NULL : peers_loss(inbox->context->peers, envelope->rank);
}

/* Returns false if the receive has no room. It has then failed, and the envelope stays. */
static bool deliver(struct inbox *inbox, relaycp_request *request, struct envelope *envelope)
{
    relaycp_message *message = &request->message;
    const struct api_error *loss = loss_of(inbox, envelope);

    message->rank = envelope->rank;
    message->length = envelope->length;
    if (envelope->length > request->room) {
        request_end(request, &too_small);
        return false;
    }
    request->owns_data = request->room == RELAYCP_ANY_SIZE;
    if (request->owns_data && !(message->data = malloc(MAX(envelope->length, 1)))) {
        request_end(request, &no_memory);
        return false;
    }
    if (envelope->mode == SEND_INLINE && envelope->length > 0)
        memcpy(message->data, envelope->data, envelope->length);
    if (envelope->mode == SEND_INLINE || loss)
        request_end(request, loss);
    else
        bulk_fetch(inbox->context->bulk, request, envelope->serial, envelope->mode);
    discard(inbox, envelope);
    return true;
}

/* A receive must fail if its senders leave, and only a duplex link to them brings that news. */
static void connect_sender(const relaycp_request *request)
{
    if (request->message.rank != RELAYCP_ANY_RANK)
        peers_connect(request->context->peers, request->message.rank);
}

static void connect_senders(const relaycp_request *request)
{
    connect_sender(request);
    for (size_t i = 0; i < request->source_count; i++)
        peers_connect(request->context->peers, request->sources[i]);
}

void inbox_post(struct inbox *inbox, relaycp_request *request)
{
    struct envelope *envelope = find_envelope(inbox, request);

    if (envelope) {
        deliver(inbox, request, envelope);
    } else if (!request_end_if_hopeless(request)) {
        request_move(request, &bucket_for(inbox, request->message.tag)->receives);
        connect_senders(request);
    }
}

relaycp_status inbox_peek(struct inbox *inbox, int rank, uint64_t tag, relaycp_message *message)
{
    const relaycp_request receive = {.context = inbox->context,
                                     .state = REQUEST_POSTED,
                                     .space = TAG_SPACE_USER,
                                     .message = {.rank = rank, .tag = tag}};
    const struct envelope *envelope = find_envelope(inbox, &receive);
    const struct api_error *failure =
        envelope ? loss_of(inbox, envelope) : request_obstacle(&receive);

    if (envelope && message)
        *message = (relaycp_message){envelope->rank, tag, envelope->length, NULL};
    connect_sender(&receive);
    if (failure)
        return api_error_report(failure);
    return envelope ? RELAYCP_OK : RELAYCP_PENDING;
}

/* After a death, collective calls receive nothing more, but their senders must not keep waiting. */
static bool refuse_if_unwanted(struct inbox *inbox, struct envelope *envelope)
{
    if (envelope->mode == SEND_INLINE || envelope->space != TAG_SPACE_COLLECTIVE ||
        !peers_first_death(inbox->context->peers))
        return false;
    bulk_release(inbox->context->bulk, envelope->rank, envelope->serial);
    discard(inbox, envelope);
    return true;
}

void inbox_on_losses(struct inbox *inbox)
{
    for (size_t i = 0; i < BUCKETS && peers_first_death(inbox->context->peers); i++)
        FOR_EACH_SAFE (TAILQ, one, &inbox->buckets[i].envelopes, link)
            refuse_if_unwanted(inbox, one);
}

static void add_envelope(struct inbox *inbox, struct envelope *envelope)
{
    struct bucket *bucket = bucket_for(inbox, envelope->tag);

    TAILQ_INSERT_TAIL(&bucket->envelopes, envelope, link);
    if (refuse_if_unwanted(inbox, envelope))
        return;
    FOR_EACH_SAFE (TAILQ, request, &bucket->receives, in_queue)
        if (matches(request, envelope) && deliver(inbox, request, envelope))
            return;
}

bool inbox_on_envelope(struct inbox *inbox, int rank, struct reader *packet)
{
    struct envelope head = {.rank = rank};
    struct error error;

    head.space = wire_get_u8(packet);
    head.mode = wire_get_u8(packet);
    head.tag = wire_get_u64(packet);
    head.length = head.mode == SEND_INLINE ? packet->left : wire_get_u64(packet);
    head.serial = head.mode == SEND_INLINE ? 0 : wire_get_u64(packet);
    if (packet->failed || head.space >= TAG_SPACES || head.mode >= SEND_MODES ||
        head.length > PTRDIFF_MAX || (head.length == 0 && head.mode != SEND_INLINE))
        return false;

    struct envelope *envelope = memory_allocate(1, sizeof head + packet->left, &error);
    if (!envelope) {
        loop_abort(inbox->context->loop, &error);
        return true;
    }
    *envelope = head;
    wire_get_raw(packet, envelope->data, packet->left);
    add_envelope(inbox, envelope);
    return true;
}
