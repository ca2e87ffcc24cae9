#include "api/message/inbox.h"

#include <string.h>

#include "api/message/bulk.h"
#include "api/message/outbox.h"
#include "api/message/remote_write.h"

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
    uint64_t serial;     /* The sender's number for an offer. */
    const uint8_t *data; /* Unless the envelope is an offer: in its packet, or else in `kept`. */
    TAILQ_ENTRY(envelope) link;
    uint8_t kept[];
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

static void give_credit_back(struct inbox *inbox, const struct envelope *envelope)
{
    size_t *owed = &inbox->owed[envelope->rank][envelope->space];

    *owed += outbox_cost(envelope->mode, envelope->length);
    if (*owed >= CREDIT_STEP) {
        struct packet packet;

        wire_put_u8(packet_begin(&packet, TOPIC_CREDIT), (uint8_t)envelope->space);
        wire_put_u32(&packet.head, (uint32_t)*owed);
        peers_send(inbox->context->peers, envelope->rank, &packet);
        *owed = 0;
    }
}

static void discard(struct inbox *inbox, struct envelope *envelope)
{
    TAILQ_REMOVE(&bucket_for(inbox, envelope->tag)->envelopes, envelope, link);
    free(envelope);
}

/*
 * Returns why the envelope's data can no longer be fetched, or NULL. Such an offer still matches a
 * receive and fails it, so that the receive does not get a later message in its place.
 */
static const struct api_error *loss_of(const struct inbox *inbox, const struct envelope *envelope)
{
    return send_mode_is_in_envelope(envelope->mode)
               ? NULL
               : peers_loss(inbox->context->peers, envelope->rank);
}

static bool allocate_data(relaycp_request *request)
{
    relaycp_buffer data = {malloc(MAX(request->message.length, 1)), request->message.length};
    struct error ignored; /* It can only be that memory has run out. */

    request->owns_data = true;
    request->message.data = data.data;
    return data.data && (request->buffer = user_memory_create(&data, 1, &ignored));
}

/* Ends a receive whose copy has succeeded. A failure aborts the loop, which also ends it. */
static void end_copy(relaycp_request *request, bool ok, const struct error *cause)
{
    request_move(request, NULL);
    if (ok)
        request_end(request, NULL);
    else
        loop_abort(request->context->loop, cause);
}

/* Gets the data into the receive that has matched it, at once or by starting to fetch it. */
static void take_data(relaycp_request *request, const struct envelope *envelope)
{
    relaycp_context *context = request->context;
    struct error error;

    request->serial = envelope->serial;
    request->mode = envelope->mode;
    if (send_mode_is_in_envelope(envelope->mode)) {
        end_copy(request,
                 user_memory_write(request->buffer, 0,
                                   (struct span){envelope->data, envelope->length}, &error),
                 &error);
        if (envelope->mode == SEND_EAGER)
            outbox_send_release(context->peers, envelope->rank, envelope->serial);
    } else if (envelope->rank == context->rank) {
        const relaycp_request *send =
            outbox_find_offer(context->outbox, envelope->rank, envelope->serial);

        end_copy(request, user_memory_copy(request->buffer, send->buffer, &error), &error);
        outbox_send_release(context->peers, envelope->rank, envelope->serial);
    } else {
        request->state = REQUEST_FETCHING;
        request->follows_progress = true;
        peers_record_progress(context->peers, envelope->rank);
        if (!remote_write_fetch(request))
            bulk_fetch(context->bulk, request);
    }
}

/* Returns false if the receive has no room. It has then failed, and the envelope stays. */
static bool deliver(struct inbox *inbox, relaycp_request *request, const struct envelope *envelope)
{
    relaycp_message *message = &request->message;
    const struct api_error *loss = loss_of(inbox, envelope);

    message->rank = envelope->rank;
    message->length = envelope->length;
    if (envelope->length > request->room) {
        request_end(request, &too_small);
        return false;
    }
    if (!request->buffer && !allocate_data(request)) {
        request_end(request, &no_memory);
        return false;
    }
    if (loss)
        request_end(request, loss);
    else
        take_data(request, envelope);
    give_credit_back(inbox, envelope);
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
        if (deliver(inbox, request, envelope))
            discard(inbox, envelope);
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

/* A collective call that has failed receives nothing more, and after a death none fetches data. */
static bool is_unwanted(const relaycp_context *context, const struct envelope *envelope)
{
    if (tag_space_is_collective(envelope->space) &&
        collective_place_is_past(context->collective, relaycp_tag_operation(envelope->tag)))
        return true;
    return envelope->mode != SEND_INLINE && envelope->space == TAG_SPACE_COLLECTIVE &&
           peers_first_death(context->peers);
}

/* The sender of an unwanted message must not keep waiting. */
static bool refuse_if_unwanted(struct inbox *inbox, const struct envelope *envelope)
{
    if (!is_unwanted(inbox->context, envelope))
        return false;
    if (envelope->mode != SEND_INLINE)
        outbox_send_release(inbox->context->peers, envelope->rank, envelope->serial);
    give_credit_back(inbox, envelope);
    return true;
}

void inbox_refuse_unwanted(struct inbox *inbox)
{
    for (size_t i = 0; i < BUCKETS; i++)
        FOR_EACH_SAFE (TAILQ, one, &inbox->buckets[i].envelopes, link)
            if (refuse_if_unwanted(inbox, one))
                discard(inbox, one);
}

/* Returns whether a receive has taken the envelope. */
static bool offer_to_receives(struct inbox *inbox, const struct envelope *envelope)
{
    FOR_EACH_SAFE (TAILQ, request, &bucket_for(inbox, envelope->tag)->receives, in_queue)
        if (matches(request, envelope) && deliver(inbox, request, envelope))
            return true;
    return false;
}

static void keep(struct inbox *inbox, const struct envelope *arrived)
{
    size_t length = send_mode_is_in_envelope(arrived->mode) ? arrived->length : 0;
    struct error error;
    struct envelope *envelope = memory_allocate(1, sizeof *envelope + length, &error);

    if (!envelope) {
        loop_abort(inbox->context->loop, &error);
        return;
    }
    *envelope = *arrived;
    envelope->data = memcpy(envelope->kept, arrived->data, length);
    TAILQ_INSERT_TAIL(&bucket_for(inbox, envelope->tag)->envelopes, envelope, link);
}

bool inbox_on_envelope(struct inbox *inbox, int rank, struct reader *packet)
{
    struct envelope head = {.rank = rank};

    head.space = wire_get_u8(packet);
    head.mode = wire_get_u8(packet);
    head.tag = wire_get_u64(packet);
    head.serial = head.mode == SEND_INLINE ? 0 : wire_get_u64(packet);
    head.length = send_mode_is_in_envelope(head.mode) ? packet->left : wire_get_u64(packet);
    if (packet->failed || head.space >= TAG_SPACES || head.mode >= SEND_MODES ||
        head.length > PTRDIFF_MAX || (head.length == 0 && head.mode != SEND_INLINE))
        return false;

    head.data = packet->at;
    if (!refuse_if_unwanted(inbox, &head) && !offer_to_receives(inbox, &head))
        keep(inbox, &head);
    return true;
}
