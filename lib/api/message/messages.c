#include "api/message/messages.h"

#include <inttypes.h>

#include "api/message/inbox.h"
#include "api/message/outbox.h"

/* A wait looks this often whether its rank is still alive. */
#define SILENCE_CHECK_INTERVAL SECOND

/* Starting requests */

relaycp_status messages_start(relaycp_context *context, const struct request_args *args,
                              relaycp_request **request)
{
    struct api_error failure;

    if (request)
        *request = NULL;
    if (!context || !request)
        return api_error_invalid("there is no context, or no place for the request");
    if (!(*request = request_create(context, args, &failure)))
        return api_error_report(&failure);
    progress_lock(&context->progress);
    LIST_INSERT_HEAD(&context->requests, *request, in_context);
    if (args->sends)
        outbox_post(context->outbox, *request);
    else
        inbox_post(context->inbox, *request);
    progress_unlock(&context->progress);
    return RELAYCP_OK;
}

relaycp_status relaycp_send(relaycp_context *context, int rank, uint64_t tag, const void *buffer,
                            size_t offset, size_t length, relaycp_request **request)
{
    struct request_args args = {true, TAG_SPACE_USER, &rank,  1,
                                tag,  buffer,         offset, .length = length};

    return messages_start(context, &args, request);
}

relaycp_status relaycp_receive(relaycp_context *context, int rank, uint64_t tag, void *buffer,
                               size_t offset, size_t length, relaycp_request **request)
{
    const int *ranks = rank == RELAYCP_ANY_RANK ? NULL : &rank;
    struct request_args args = {false, TAG_SPACE_USER, ranks,  1,
                                tag,   buffer,         offset, .length = length};

    return messages_start(context, &args, request);
}

relaycp_status relaycp_receive_from(relaycp_context *context, const int *ranks, int count,
                                    uint64_t tag, void *buffer, size_t offset, size_t length,
                                    relaycp_request **request)
{
    struct request_args args = {false, TAG_SPACE_USER, ranks,  count,
                                tag,   buffer,         offset, .length = length};

    if (!ranks || count < 1)
        return api_error_invalid("the set of ranks is empty");
    return messages_start(context, &args, request);
}

relaycp_status relaycp_poll(relaycp_context *context, int rank, uint64_t tag,
                            relaycp_message *message)
{
    struct api_error failure;

    if (!context)
        return api_error_invalid("there is no context");
    if (rank != RELAYCP_ANY_RANK && !context_check_rank(context, rank, &failure))
        return api_error_report(&failure);
    progress_lock(&context->progress);
    progress_poll(&context->progress);

    relaycp_status status = inbox_peek(context->inbox, rank, tag, message);
    progress_unlock(&context->progress);
    return status;
}

/* Waiting for requests */

/* Returns the result of a request that has ended, and frees the request. */
static relaycp_status collect(relaycp_request **handle, relaycp_message *message)
{
    relaycp_request *request = *handle;
    relaycp_status status = RELAYCP_OK;
    struct api_error failure;

    if (request->failure && request->failure->status == RELAYCP_TOO_SMALL) {
        api_error_set(&failure, RELAYCP_TOO_SMALL, request->message.rank,
                      "rank %d has sent %zu bytes, and the receive has room for %zu",
                      request->message.rank, request->message.length, request->room);
        status = api_error_report(&failure);
    } else if (request->failure) {
        status = api_error_report(request->failure);
    }
    /* Allocated data passes to the caller only with a message that is whole. */
    if (message) {
        *message = request->message;
        if (request->owns_data && request->failure)
            message->data = NULL;
        else
            request->owns_data = false;
    }
    request_destroy(request);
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

        if (request && request->follows_progress)
            last = MAX(last, peers_last_progress(request->context->peers, request->message.rank));
    }
    return last;
}

static void time_out(const relaycp_request *request, micros timeout)
{
    STACK_BUFFER(action, 80);

    if (request->space == TAG_SPACE_COLLECTIVE)
        buffer_printf(&action, "done its part of a collective call");
    else if (request->space == TAG_SPACE_ROLL_CALL)
        buffer_printf(&action, "done its part of a broadcast");
    else
        buffer_printf(&action, "%s a message %s %#" PRIx64,
                      request->state == REQUEST_SENDING ? "received" : "sent",
                      request->space == TAG_SPACE_BINDING ? "in slot" : "with tag",
                      request->message.tag);
    context_time_out(request->context, request->message.rank, buffer_text(&action), timeout);
}

/*
 * Gives up on a request whose rank is silent. A broadcast can do without that rank, and must not
 * wait anew for each of many. Once its answers are out, the other ranks go on and soon wait for the
 * root, so the root must give up well before they do.
 */
static void give_up_if_silent(const relaycp_request *request, micros stalled, micros timeout)
{
    relaycp_context *context = request->context;
    int rank = request->message.rank;
    micros limit = context->silence_limit;

    if (request->space == TAG_SPACE_ROLL_CALL && request->state == REQUEST_SENDING) {
        if (peers_is_silent(context->peers, rank, stalled, limit / 2))
            peers_declare_silent(context->peers, rank, limit / 2);
    } else if (limit >= timeout) {
        return;
    } else if (request->space == TAG_SPACE_ROLL_CALL) {
        if (context_gives_up_on(context, rank, limit))
            peers_declare_silent(context->peers, rank, limit);
    } else if (context_gives_up_on(context, rank, stalled)) {
        time_out(request, limit);
    }
}

/* Ends a receive of a collective call whose rank is in another call, or has gone on without it. */
static void give_up_if_out_of_step(relaycp_request *request)
{
    relaycp_context *context = request->context;
    int rank = request->message.rank;

    if (request->state == REQUEST_POSTED && tag_space_is_collective(request->space) &&
        !request_obstacle(request) &&
        !collective_place_check(context->rank, context->collective, rank,
                                peers_collective_place(context->peers, rank),
                                &context->disagreement))
        request_end(request, &context->disagreement);
}

/*
 * Waits until a request has ended, and returns how many have. If none makes progress for the
 * timeout, it fails the context, which ends them all, and blames the rank that `first` waits for.
 */
static size_t await_some(const relaycp_request *first, relaycp_request *const *requests,
                         size_t count, int timeout_ms, size_t *indexes)
{
    relaycp_context *context = first->context;
    micros timeout = timeout_ms > 0 ? timeout_ms * MILLISECOND : context->timeout;

    micros began = clock_now(), next_look = began;
    size_t ended;

    while ((ended = list_ended(requests, count, indexes)) == 0) {
        micros now = clock_now();

        if (now >= next_look) {
            micros stalled = now - MAX(began, last_progress(requests, count));

            if (stalled >= timeout)
                time_out(first, timeout);
            for (size_t i = 0; timeout_ms <= 0 && i < count; i++) {
                if (requests[i]) {
                    give_up_if_silent(requests[i], stalled, timeout);
                    give_up_if_out_of_step(requests[i]);
                }
            }
            next_look = now + (stalled < timeout ? MIN(timeout - stalled, SILENCE_CHECK_INTERVAL)
                                                 : SILENCE_CHECK_INTERVAL);
        } else {
            progress_wait(&context->progress, next_look);
        }
    }
    return ended;
}

static relaycp_status test_or_wait(relaycp_request **request, bool waits, int timeout_ms,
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
    return test_or_wait(request, false, 0, message);
}

relaycp_status relaycp_wait(relaycp_request **request, int timeout_ms, relaycp_message *message)
{
    return test_or_wait(request, true, timeout_ms, message);
}

static size_t test_or_wait_some(relaycp_request *const *requests, size_t count, bool waits,
                                int timeout_ms, size_t *indexes)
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
    return test_or_wait_some(requests, count, false, 0, indexes);
}

size_t relaycp_wait_some(relaycp_request *const *requests, size_t count, int timeout_ms,
                         size_t *indexes)
{
    return test_or_wait_some(requests, count, true, timeout_ms, indexes);
}
