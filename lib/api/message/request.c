/* The life of a send or a receive, from its checks to its result. */
#include <inttypes.h>
#include <string.h>

#include "api/message/mail.h"
#include "api/support/log.h"

const struct api_error too_small = {.status = RELAYCP_TOO_SMALL};

bool mail_create(relaycp_context *context, struct error *error)
{
    struct mail *mail = context->mail = memory_allocate(1, sizeof *mail, error);

    if (!mail ||
        !(mail->by_rank = memory_allocate((size_t)context->size, sizeof *mail->by_rank, error)))
        return false;
    for (size_t i = 0; i < MAIL_BUCKETS; i++) {
        TAILQ_INIT(&mail->buckets[i].envelopes);
        TAILQ_INIT(&mail->buckets[i].receives);
    }
    for (int rank = 0; rank < context->size; rank++) {
        TAILQ_INIT(&mail->by_rank[rank].offered);
        for (size_t lane = 0; lane < LANES; lane++)
            TAILQ_INIT(&mail->by_rank[rank].held[lane]);
    }
    return true;
}

static void request_free(relaycp_request *request)
{
    if (request->owns_data)
        free(request->message.data);
    free(request->sources);
    free(request);
}

void mail_destroy(relaycp_context *context)
{
    struct mail *mail = context->mail;

    if (!mail)
        return;
    for (relaycp_request *request = LIST_FIRST(&mail->requests), *next; request; request = next) {
        next = LIST_NEXT(request, in_context);
        request_free(request);
    }
    for (size_t i = 0; i < MAIL_BUCKETS; i++) {
        for (struct envelope *envelope = TAILQ_FIRST(&mail->buckets[i].envelopes), *next; envelope;
             envelope = next) {
            next = TAILQ_NEXT(envelope, link);
            free(envelope);
        }
    }
    free(mail->by_rank);
    free(mail);
}

void request_move(relaycp_request *request, struct request_queue *queue)
{
    if (request->queue)
        TAILQ_REMOVE(request->queue, request, in_queue);
    if (queue)
        TAILQ_INSERT_TAIL(queue, request, in_queue);
    request->queue = queue;
}

void request_end(relaycp_request *request, const struct api_error *failure)
{
    const relaycp_message *message = &request->message;

    if (!failure)
        log_line(RELAYCP_LOG_TRACE, request->context->rank,
                 "has %s rank %d: tag %#" PRIx64 ", %zu bytes",
                 request->state == REQUEST_SENDING ? "sent to" : "received from", message->rank,
                 message->tag, message->length);
    request_move(request, NULL);
    request->state = REQUEST_ENDED;
    request->failure = failure;
    progress_notify(&request->context->progress);
}

const struct api_error *request_obstacle(const relaycp_request *request)
{
    const relaycp_context *context = request->context;
    const struct api_error *loss = NULL;

    if (context_has_failed(context))
        return &context->failure;
    if (request->state == REQUEST_POSTED && request->lane == LANE_COLLECTIVE &&
        peers_first_death(context->peers))
        return peers_first_death(context->peers);
    if (request->message.rank != RELAYCP_ANY_RANK)
        return peers_loss(context->peers, request->message.rank);
    if (!request->sources)
        return peers_last_loss(context->peers);
    for (int i = 0; i < request->source_count; i++)
        if (!(loss = peers_loss(context->peers, request->sources[i])))
            break;
    return loss;
}

void requests_review(relaycp_context *context)
{
    relaycp_request *request;

    LIST_FOREACH (request, &context->mail->requests, in_context)
        if (request->state != REQUEST_ENDED && request_obstacle(request))
            request_end(request, request_obstacle(request));
}

static bool check_errand(const relaycp_context *context, const struct errand *errand,
                         struct api_error *failure)
{
    bool allocates = !errand->sends && !errand->buffer && errand->length == RELAYCP_ANY_SIZE;

    for (int i = 0; errand->ranks && i < errand->count; i++)
        if (!context_check_rank(context, errand->ranks[i], failure))
            return false;
    if (!errand->buffer && errand->length > 0 && !allocates)
        return api_error_set(failure, RELAYCP_INVALID, -1, "there is no buffer for %zu bytes",
                             errand->length);
    return allocates ||
           (errand->offset <= PTRDIFF_MAX && errand->length <= PTRDIFF_MAX - errand->offset) ||
           api_error_set(failure, RELAYCP_INVALID, -1, "no buffer has %zu bytes at offset %zu",
                         errand->length, errand->offset);
}

int compare_ranks(const void *left, const void *right)
{
    return *(const int *)left - *(const int *)right;
}

static relaycp_request *make_request(relaycp_context *context, const struct errand *errand,
                                     struct error *error)
{
    relaycp_request *request = memory_allocate(1, sizeof *request, error);
    int rank = errand->ranks && errand->count == 1 ? *errand->ranks : RELAYCP_ANY_RANK;

    if (!request)
        return NULL;
    *request = (relaycp_request){
        .context = context,
        .state = errand->sends ? REQUEST_SENDING : REQUEST_POSTED,
        .lane = errand->lane,
        .message = {rank, errand->tag, errand->sends ? errand->length : 0,
                    errand->buffer ? (uint8_t *)errand->buffer + errand->offset : NULL},
        .room = errand->length,
        .memory = errand->memory};
    if (!errand->ranks || errand->count == 1)
        return request;
    if (!(request->sources = memory_allocate((size_t)errand->count, sizeof(int), error))) {
        free(request);
        return NULL;
    }
    request->source_count = errand->count;
    memcpy(request->sources, errand->ranks, (size_t)errand->count * sizeof(int));
    qsort(request->sources, (size_t)errand->count, sizeof(int), compare_ranks);
    return request;
}

relaycp_status request_start(relaycp_context *context, const struct errand *errand,
                             relaycp_request **request)
{
    struct api_error failure;

    if (request)
        *request = NULL;
    if (!context || !request)
        return api_error_invalid("there is no context, or no place for the request");
    if (!check_errand(context, errand, &failure))
        return api_error_report(&failure);
    if (!(*request = make_request(context, errand, &failure.error))) {
        api_error_mark(&failure, RELAYCP_FAILED);
        return api_error_report(&failure);
    }
    progress_lock(&context->progress);
    LIST_INSERT_HEAD(&context->mail->requests, *request, in_context);
    (errand->sends ? outbox_post : inbox_post)(*request);
    progress_unlock(&context->progress);
    return RELAYCP_OK;
}

/* Gives the result of a request that has ended, and frees it. */
static relaycp_status collect(relaycp_request **handle, relaycp_message *message)
{
    relaycp_request *request = *handle;
    relaycp_status status = RELAYCP_OK;
    struct api_error failure;

    if (request->failure == &too_small) {
        api_error_set(&failure, RELAYCP_TOO_SMALL, request->message.rank,
                      "rank %d has sent %zu bytes, and the receive has room for %zu",
                      request->message.rank, request->message.length, request->room);
        status = api_error_report(&failure);
    } else if (request->failure) {
        status = api_error_report(request->failure);
    }
    if (message) {
        *message = request->message;
        if (request->owns_data && request->failure)
            message->data = NULL;
        else
            request->owns_data = false;
    }
    LIST_REMOVE(request, in_context);
    request_free(request);
    *handle = NULL;
    return status;
}

static size_t list_ended(relaycp_request *const *requests, size_t count, size_t *indexes)
{
    size_t ended = 0;

    for (size_t i = 0; i < count; i++)
        if (requests[i] && requests[i]->state == REQUEST_ENDED)
            indexes[ended++] = i;
    return ended;
}

static micros last_progress(relaycp_request *const *requests, size_t count)
{
    micros last = 0;

    for (size_t i = 0; i < count; i++) {
        const relaycp_request *request = requests[i];

        if (request)
            last = MAX(last, request->state == REQUEST_SENDING
                                 ? request->context->mail->by_rank[request->message.rank].took_at
                                 : request->moved_at);
    }
    return last;
}

static void time_out(const relaycp_request *request, micros patience)
{
    char storage[80];
    struct buffer deed = buffer_over(storage, sizeof storage);

    if (request->lane == LANE_COLLECTIVE)
        buffer_printf(&deed, "done its part of a collective call");
    else
        buffer_printf(&deed, "%s a message %s %#" PRIx64,
                      request->state == REQUEST_SENDING ? "received" : "sent",
                      request->lane == LANE_SLOT ? "in slot" : "with tag", request->message.tag);
    context_time_out(request->context, request->message.rank, buffer_text(&deed), patience);
}

/* `first` is the first that is not NULL. */
static size_t await_some(const relaycp_request *first, relaycp_request *const *requests,
                         size_t count, int timeout_ms, size_t *indexes)
{
    relaycp_context *context = first->context;
    micros patience = timeout_ms > 0 ? timeout_ms * MILLISECOND : context->timeout;
    micros deadline = clock_now() + patience;
    size_t ended;

    while ((ended = list_ended(requests, count, indexes)) == 0) {
        micros now = clock_now();

        if (now >= deadline)
            deadline = last_progress(requests, count) + patience;
        if (now >= deadline)
            time_out(first, patience);
        progress_wait(&context->progress, deadline);
    }
    return ended;
}

static relaycp_status finish(relaycp_request **request, bool waits, int timeout_ms,
                             relaycp_message *message)
{
    if (!request || !*request)
        return api_error_invalid("there is no request");

    struct progress *progress = &(*request)->context->progress;
    progress_lock(progress);
    if (waits)
        await_some(*request, request, 1, timeout_ms, &(size_t){0});
    else if ((*request)->state != REQUEST_ENDED)
        progress_poll(progress);

    relaycp_status status =
        (*request)->state == REQUEST_ENDED ? collect(request, message) : RELAYCP_PENDING;
    progress_unlock(progress);
    return status;
}

relaycp_status relaycp_test(relaycp_request **request, relaycp_message *message)
{
    return finish(request, false, 0, message);
}

relaycp_status relaycp_wait(relaycp_request **request, int timeout_ms, relaycp_message *message)
{
    return finish(request, true, timeout_ms, message);
}

static size_t find_some(relaycp_request *const *requests, size_t count, bool waits, int timeout_ms,
                        size_t *indexes)
{
    const relaycp_request *first = NULL;

    for (size_t i = 0; i < count && !first; i++)
        first = requests[i];
    if (!first)
        return 0;
    progress_lock(&first->context->progress);
    if (!waits)
        progress_poll(&first->context->progress);

    size_t ended = waits ? await_some(first, requests, count, timeout_ms, indexes)
                         : list_ended(requests, count, indexes);
    progress_unlock(&first->context->progress);
    return ended;
}

size_t relaycp_test_some(relaycp_request *const *requests, size_t count, size_t *indexes)
{
    return find_some(requests, count, false, 0, indexes);
}

size_t relaycp_wait_some(relaycp_request *const *requests, size_t count, int timeout_ms,
                         size_t *indexes)
{
    return find_some(requests, count, true, timeout_ms, indexes);
}

uint64_t relaycp_tag(uint32_t operation, uint32_t stage)
{
    return (uint64_t)operation << 32 | stage;
}

uint32_t relaycp_tag_operation(uint64_t tag)
{
    return (uint32_t)(tag >> 32);
}

uint32_t relaycp_tag_stage(uint64_t tag)
{
    return (uint32_t)tag;
}
