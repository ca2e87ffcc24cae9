/* Calls that all ranks make together. */
#include <string.h>

#include "api/group/group.h"
#include "api/message/mail.h"

/* A run of `count` ranks' parts from that of `first` on, going round past the last rank. */
struct share {
    int rank; /* to send it to, or receive it from */
    int first;
    int count;
};

struct round {
    relaycp_context *context;
    uint32_t call;
    uint32_t number;
    uint8_t *all;
    size_t part_size;
    relaycp_request *requests[4];
    size_t lengths[4];
    size_t request_count;
    struct api_error failure; /* the first failure */
};

static void keep_failure(struct round *round, relaycp_status status)
{
    if (status == RELAYCP_OK || round->failure.status != RELAYCP_OK)
        return;
    api_error_set(&round->failure, status, relaycp_error_rank(), "%s", relaycp_error());
}

static void start_run(struct round *round, bool sends, struct share share, uint32_t half)
{
    size_t length = round->lengths[round->request_count] = (size_t)share.count * round->part_size;
    const struct errand errand = {.sends = sends,
                                  .lane = LANE_COLLECTIVE,
                                  .ranks = &share.rank,
                                  .count = 1,
                                  .tag = relaycp_tag(round->call, 2 * round->number + half),
                                  .buffer = round->all,
                                  .offset = (size_t)share.first * round->part_size,
                                  .length = length};

    keep_failure(round,
                 request_start(round->context, &errand, &round->requests[round->request_count++]));
}

static void start_share(struct round *round, bool sends, struct share share)
{
    int before_end = MIN(share.count, round->context->size - share.first);

    start_run(round, sends, (struct share){share.rank, share.first, before_end}, 0);
    if (before_end < share.count)
        start_run(round, sends, (struct share){share.rank, 0, share.count - before_end}, 1);
}

static void finish_round(struct round *round)
{
    for (size_t i = 0; i < round->request_count; i++) {
        relaycp_message message;

        if (!round->requests[i])
            continue;

        relaycp_status status = relaycp_wait(&round->requests[i], 0, &message);
        if (round->failure.status == RELAYCP_OK &&
            (status == RELAYCP_OK || status == RELAYCP_TOO_SMALL) &&
            message.length != round->lengths[i])
            api_error_set(&round->failure, RELAYCP_INVALID, message.rank,
                          "rank %d is in another collective call, or has another size",
                          message.rank);
        keep_failure(round, status);
    }
    round->request_count = 0;
}

/* Bruck's algorithm: what each rank holds doubles in every round. */
static relaycp_status gather(relaycp_context *context, uint8_t *all, size_t part_size)
{
    struct round round = {.context = context,
                          .call = context->collective_calls++,
                          .all = all,
                          .part_size = part_size};
    int self = context->rank, size = context->size;

    for (int held = 1; held < size && round.failure.status == RELAYCP_OK;
         held *= 2, round.number++) {
        int ahead = (self + held) % size, behind = (self + size - held) % size,
            count = MIN(held, size - held);

        start_share(&round, false, (struct share){ahead, ahead, count});
        start_share(&round, true, (struct share){behind, self, count});
        finish_round(&round);
    }
    return api_error_report(&round.failure);
}

relaycp_status relaycp_barrier(relaycp_context *context)
{
    return context ? gather(context, NULL, 0) : api_error_invalid("there is no context");
}

relaycp_status relaycp_allgather(relaycp_context *context, const void *mine, size_t size, void *all)
{
    if (!context || (size > 0 && (!mine || !all)))
        return api_error_invalid("there is no context, or no buffer");
    if (size > PTRDIFF_MAX / (size_t)context->size)
        return api_error_invalid("no buffer holds %d parts of %zu bytes", context->size, size);
    if (size > 0)
        memmove((uint8_t *)all + (size_t)context->rank * size, mine, size);
    return gather(context, all, size);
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
        group_open(context, &options, &(struct lone_message){data, size}, &group);
    free(ranks);
    return status == RELAYCP_OK ? relaycp_group_close(group) : status;
}
