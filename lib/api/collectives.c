/*
 * The calls that all ranks make together. A barrier and an allgather are rounds of messages, and a
 * broadcast is a group with one message.
 */
#include <string.h>

#include "api/group/groups.h"
#include "api/message/messages.h"

/* An allgather under way. A round has a send and a receive, each of one or two messages. */
struct gather {
    relaycp_context *context;
    uint32_t call;
    uint32_t round;
    uint8_t *all;
    size_t part_size;
    relaycp_request *requests[4];
    size_t lengths[4];
    size_t request_count;
    struct api_error failure; /* The first failure of the call. */
};

static void keep_failure(struct gather *gather, relaycp_status status)
{
    if (status != RELAYCP_OK && gather->failure.status == RELAYCP_OK)
        api_error_set(&gather->failure, status, relaycp_error_rank(), "%s", relaycp_error());
}

/*
 * Starts to send to `rank`, or to receive from it, the parts of `count` consecutive ranks from
 * `first` on. If they wrap around from the last rank to rank 0, they take two messages.
 */
static void start_parts(struct gather *gather, bool sends, int rank, int first, int count)
{
    for (uint32_t half = 0; count > 0; half++, first = 0) {
        int parts = MIN(count, gather->context->size - first);
        size_t index = gather->request_count++;
        const struct request_args args = {.sends = sends,
                                          .space = TAG_SPACE_COLLECTIVE,
                                          .ranks = &rank,
                                          .count = 1,
                                          .tag =
                                              relaycp_tag(gather->call, 2 * gather->round + half),
                                          .buffer = gather->all,
                                          .offset = (size_t)first * gather->part_size,
                                          .length = (size_t)parts * gather->part_size};

        gather->lengths[index] = args.length;
        keep_failure(gather, messages_start(gather->context, &args, &gather->requests[index]));
        count -= parts;
    }
}

static void finish_round(struct gather *gather)
{
    for (size_t i = 0; i < gather->request_count; i++) {
        relaycp_message message;

        if (!gather->requests[i])
            continue;

        relaycp_status status = relaycp_wait(&gather->requests[i], 0, &message);
        if (gather->failure.status == RELAYCP_OK &&
            (status == RELAYCP_OK || status == RELAYCP_TOO_SMALL) &&
            message.length != gather->lengths[i])
            api_error_set(&gather->failure, RELAYCP_INVALID, message.rank,
                          "rank %d is in another collective call, or has another size",
                          message.rank);
        keep_failure(gather, status);
    }
    gather->request_count = 0;
    gather->round++;
}

/* This is Bruck's algorithm: the number of parts that each rank holds doubles in every round. */
static relaycp_status gather_all(relaycp_context *context, uint8_t *all, size_t part_size)
{
    struct gather gather = {.context = context,
                            .call = context->collective_calls++,
                            .all = all,
                            .part_size = part_size};
    int self = context->rank, size = context->size;

    for (int held = 1; held < size && gather.failure.status == RELAYCP_OK; held *= 2) {
        int ahead = (self + held) % size, behind = (self + size - held) % size;

        start_parts(&gather, false, ahead, ahead, MIN(held, size - held));
        start_parts(&gather, true, behind, self, MIN(held, size - held));
        finish_round(&gather);
    }
    return api_error_report(&gather.failure);
}

relaycp_status relaycp_barrier(relaycp_context *context)
{
    return context ? gather_all(context, NULL, 0) : api_error_invalid("there is no context");
}

relaycp_status relaycp_allgather(relaycp_context *context, const void *mine, size_t size, void *all)
{
    if (!context || (size > 0 && (!mine || !all)))
        return api_error_invalid("there is no context, or no buffer");
    if (size > PTRDIFF_MAX / (size_t)context->size)
        return api_error_invalid("no buffer holds %d parts of %zu bytes", context->size, size);
    if (size > 0)
        memmove((uint8_t *)all + (size_t)context->rank * size, mine, size);
    return gather_all(context, all, size);
}

relaycp_status relaycp_broadcast(relaycp_context *context, int root, void *data, size_t size)
{
    struct api_error failure = API_ERROR_FAILED;
    relaycp_group *group;
    int *ranks;

    if (!context || (!data && size > 0) || size > PTRDIFF_MAX)
        return api_error_invalid("there is no context, or no buffer of %zu bytes", size);
    if (!context_check_rank(context, root, &failure) ||
        !(ranks = memory_allocate((size_t)context->size, sizeof *ranks, &failure.error)))
        return api_error_report(&failure);
    for (int i = 0; i < context->size; i++)
        ranks[i] = (root + i) % context->size;

    const relaycp_group_options options = {
        .id = context->collective_calls++, .ranks = ranks, .count = context->size};
    relaycp_status status =
        groups_open(context, &options, &(struct broadcast_buffer){data, size}, &group);
    free(ranks);
    return status == RELAYCP_OK ? relaycp_group_close(group) : status;
}
