#include "api/core/context.h"

#include "api/join/address_record.h"
#include "api/support/log.h"
#include "base/format.h"
#include "relay/params.h"

void context_fail(relaycp_context *context, const struct api_error *cause)
{
    if (context_has_failed(context))
        return;
    context->failure = *cause;
    peers_abandon(context->peers);
}

bool context_gives_up_on(const relaycp_context *context, int rank, micros stalled)
{
    return rank != RELAYCP_ANY_RANK &&
           peers_is_silent(context->peers, rank, stalled, context->silence_limit);
}

void context_time_out(relaycp_context *context, int rank, const char *action, micros timeout)
{
    struct phrase time = format_duration(clock_seconds(timeout));
    struct api_error cause;

    if (context_has_failed(context))
        return;
    if (rank == RELAYCP_ANY_RANK)
        api_error_set(&cause, RELAYCP_TIMEOUT, rank, "no rank has %s in %s", action, time.text);
    else
        api_error_set(&cause, RELAYCP_TIMEOUT, rank, "rank %d has not %s in %s", rank, action,
                      time.text);
    log_line(RELAYCP_LOG_WARN, context->rank, "%s", cause.error.text);
    context_fail(context, &cause);
}

bool context_start_workers(relaycp_context *context, struct error *error)
{
    if (!context->workers)
        context->workers = workers_create_for_blocks(
            context->loop,
            context->threads ? context->threads
                             : params_choose_threads_for_memory(context->link_rate),
            error);
    return context->workers != NULL;
}

uint64_t context_rack_of(const relaycp_context *context, int rank)
{
    return address_record_get_rack(context->rendezvous, rank);
}

bool context_check_rank(const relaycp_context *context, int rank, struct api_error *failure)
{
    return (rank >= 0 && rank < context->size) ||
           api_error_set(failure, RELAYCP_INVALID, -1, "there is no rank %d among %d", rank,
                         context->size);
}

relaycp_status relaycp_connect_all(relaycp_context *context)
{
    if (!context)
        return api_error_invalid("there is no context");
    progress_lock(&context->progress);
    peers_connect_all(context->peers);

    const struct api_error *failure =
        context_has_failed(context) ? &context->failure : peers_first_death(context->peers);
    relaycp_status status = failure ? api_error_report(failure) : RELAYCP_OK;
    progress_unlock(&context->progress);
    return status;
}

int relaycp_lost(relaycp_context *context, int *ranks, int capacity)
{
    int count = 0;

    progress_lock(&context->progress);
    for (int rank = 0; rank < context->size; rank++)
        if (peers_is_dead(context->peers, rank) && count++ < capacity)
            ranks[count - 1] = rank;
    progress_unlock(&context->progress);
    return count;
}

void relaycp_log(const relaycp_context *context, relaycp_log_level level, const char *text)
{
    log_user_text(level, context ? context->rank : -1, text);
}

int relaycp_rank(const relaycp_context *context)
{
    return context->rank;
}

int relaycp_size(const relaycp_context *context)
{
    return context->size;
}

int relaycp_local_rank(const relaycp_context *context)
{
    return context->local_rank;
}

const char *relaycp_describe(const relaycp_context *context)
{
    return context->description;
}

const char *relaycp_version(void)
{
    return RELAYCP_VERSION;
}
