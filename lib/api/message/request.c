#include "api/message/request.h"

#include <inttypes.h>
#include <string.h>

#include "api/support/log.h"

static bool allocates(const struct request_args *args)
{
    return !args->sends && !args->buffer && args->length == RELAYCP_ANY_SIZE;
}

static bool check_args(const relaycp_context *context, const struct request_args *args,
                       struct api_error *failure)
{

    for (int i = 0; args->ranks && i < args->count; i++)
        if (!context_check_rank(context, args->ranks[i], failure))
            return false;
    if (!args->buffer && args->length > 0 && !allocates(args))
        return api_error_set(failure, RELAYCP_INVALID, -1, "there is no buffer for %zu bytes",
                             args->length);
    return allocates(args) ||
           (args->offset <= PTRDIFF_MAX && args->length <= PTRDIFF_MAX - args->offset) ||
           api_error_set(failure, RELAYCP_INVALID, -1, "no buffer has %zu bytes at offset %zu",
                         args->length, args->offset);
}

static int compare_ranks(const void *left, const void *right)
{
    return *(const int *)left - *(const int *)right;
}

relaycp_request *request_create(relaycp_context *context, const struct request_args *args,
                                struct api_error *failure)
{
    bool from_set = args->ranks && args->count > 1;
    size_t source_count = from_set ? (size_t)args->count : 0;
    size_t size = sizeof(relaycp_request) + source_count * sizeof(int);
    relaycp_request *request;

    if (!check_args(context, args, failure))
        return NULL;
    if (!(request = memory_allocate(1, size, &failure->error))) {
        api_error_mark(failure, RELAYCP_FAILED);
        return NULL;
    }
    *request =
        (relaycp_request){.context = context,
                          .state = args->sends ? REQUEST_SENDING : REQUEST_POSTED,
                          .space = args->space,
                          .message = {args->ranks && !from_set ? *args->ranks : RELAYCP_ANY_RANK,
                                      args->tag, args->sends ? args->length : 0,
                                      args->buffer ? (uint8_t *)args->buffer + args->offset : NULL},
                          .room = args->allocation_max > 0 ? args->allocation_max : args->length,
                          .memory = args->memory,
                          .follows_progress = args->sends || args->follows_progress,
                          .source_count = source_count};
    if (from_set) {
        memcpy(request->sources, args->ranks, source_count * sizeof(int));
        qsort(request->sources, source_count, sizeof(int), compare_ranks);
    }
    if (allocates(args) ||
        (request->buffer = user_memory_create(
             &(relaycp_buffer){request->message.data, args->length}, 1, &failure->error)))
        return request;
    api_error_mark(failure, RELAYCP_FAILED);
    free(request);
    return NULL;
}

void request_destroy(relaycp_request *request)
{
    LIST_REMOVE(request, in_context);
    user_memory_destroy(request->buffer);
    if (request->owns_data)
        free(request->message.data);
    free(request);
}

bool request_allows_remote_write(const relaycp_request *request)
{
    return request->memory && !request->context->encrypt &&
           user_memory_gpu(request->buffer) == USER_MEMORY_NO_GPU;
}

bool request_accepts_rank(const relaycp_request *request, int rank)
{
    if (request->source_count > 0)
        return bsearch(&rank, request->sources, request->source_count, sizeof(int), compare_ranks);
    return request->message.rank == RELAYCP_ANY_RANK || request->message.rank == rank;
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
    /* A collective call needs every rank, so any death ends its wait. */
    if (request->state == REQUEST_POSTED && request->space == TAG_SPACE_COLLECTIVE) {
        if (peers_first_death(context->peers))
            return peers_first_death(context->peers);
        if (relaycp_tag_operation(request->message.tag) >= context->first_lost_call)
            return &context->collective_loss;
    }
    if (request->message.rank != RELAYCP_ANY_RANK)
        return peers_loss(context->peers, request->message.rank);
    /* A receive from several ranks is hopeless only once they are all gone. */
    if (request->source_count == 0)
        return peers_last_loss(context->peers);
    for (size_t i = 0; i < request->source_count; i++)
        if (!(loss = peers_loss(context->peers, request->sources[i])))
            break;
    return loss;
}

bool request_end_if_hopeless(relaycp_request *request)
{
    const struct api_error *obstacle = request->is_in_transfer ? NULL : request_obstacle(request);

    if (obstacle)
        request_end(request, obstacle);
    return obstacle != NULL;
}

void request_end_all_hopeless(relaycp_context *context)
{
    relaycp_request *request;

    LIST_FOREACH (request, &context->requests, in_context)
        if (request->state != REQUEST_ENDED)
            request_end_if_hopeless(request);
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
