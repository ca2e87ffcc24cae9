/*
 * The calls that all ranks make together. A barrier and an allgather are rounds of messages, and a
 * broadcast is a roll call and, unless it is small, one message of a group.
 */
#include "api/collectives.h"

#include "api/group/groups.h"
#include "api/message/inbox.h"
#include "api/message/messages.h"
#include "api/message/roll_call.h"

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

/* Returns the number of the call. */
static uint32_t begin_call(relaycp_context *context, enum collective_kind kind, int root)
{
    progress_lock(&context->progress);

    uint32_t number = context->collective.number;
    context->collective = (struct collective_place){number, kind, root};
    progress_unlock(&context->progress);
    return number;
}

static relaycp_status end_call(relaycp_context *context, const struct api_error *outcome)
{
    progress_lock(&context->progress);
    context->collective = (struct collective_place){.number = context->collective.number + 1};
    if (outcome->status > RELAYCP_PARTIAL)
        inbox_refuse_unwanted(context->inbox);
    progress_unlock(&context->progress);
    return api_error_report(outcome);
}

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

/* The ranks of the later rounds are waiting for this one, and may know nothing of the lost one. */
static void pass_loss_on(const struct gather *gather, int held)
{
    relaycp_context *context = gather->context;
    struct packet packet;
    struct buffer *head = packet_begin(&packet, TOPIC_COLLECTIVE_LOST);

    wire_put_u32(head, gather->call);
    wire_put_u32(head, (uint32_t)gather->failure.rank);
    wire_put_string(head, gather->failure.error.text);
    progress_lock(&context->progress);
    for (; held < context->size; held *= 2)
        peers_send(context->peers, (context->rank + context->size - held) % context->size, &packet);
    progress_unlock(&context->progress);
}

bool collectives_on_loss(relaycp_context *context, struct reader *packet)
{
    uint32_t call = wire_get_u32(packet);
    int rank = (int)wire_get_bounded(packet, 0, (uint32_t)context->size - 1);
    const char *cause = wire_get_string(packet);

    if (!reader_finished(packet))
        return false;
    if (context->collective_loss.status == RELAYCP_OK)
        api_error_set(&context->collective_loss, RELAYCP_LOST, rank, "%s", cause);
    context->first_lost_call = MIN(context->first_lost_call, call);
    request_end_all_hopeless(context);
    return true;
}

/* This is Bruck's algorithm: the number of parts that each rank holds doubles in every round. */
static relaycp_status gather_all(relaycp_context *context, uint8_t *all, size_t part_size)
{
    struct gather gather = {.context = context,
                            .call = begin_call(context, COLLECTIVE_GATHER, 0),
                            .all = all,
                            .part_size = part_size};
    int self = context->rank, size = context->size;

    for (int held = 1; held < size && gather.failure.status == RELAYCP_OK; held *= 2) {
        int ahead = (self + held) % size, behind = (self + size - held) % size;

        start_parts(&gather, false, ahead, ahead, MIN(held, size - held));
        start_parts(&gather, true, behind, self, MIN(held, size - held));
        finish_round(&gather);
        if (gather.failure.status == RELAYCP_LOST && gather.failure.rank >= 0)
            pass_loss_on(&gather, 2 * held);
    }
    return end_call(context, &gather.failure);
}

relaycp_status relaycp_barrier(relaycp_context *context)
{
    return context ? gather_all(context, NULL, 0) : api_error_invalid("there is no context");
}

static bool copy_own_part(void *place, const void *mine, size_t size, struct error *error)
{
    struct user_memory *from = user_memory_create(&(relaycp_buffer){(void *)mine, size}, 1, error);
    struct user_memory *to =
        from ? user_memory_create(&(relaycp_buffer){place, size}, 1, error) : NULL;
    bool ok = to && (place == mine || user_memory_copy(to, from, error));

    user_memory_destroy(from);
    user_memory_destroy(to);
    return ok;
}

relaycp_status relaycp_allgather(relaycp_context *context, const void *mine, size_t size, void *all)
{
    struct api_error failure = API_ERROR_FAILED;

    if (!context || (size > 0 && (!mine || !all)))
        return api_error_invalid("there is no context, or no buffer");
    if (size > PTRDIFF_MAX / (size_t)context->size)
        return api_error_invalid("no buffer holds %d parts of %zu bytes", context->size, size);
    if (size > 0 &&
        !copy_own_part((uint8_t *)all + (size_t)context->rank * size, mine, size, &failure.error))
        return api_error_report(&failure);
    return gather_all(context, all, size);
}

/* Takes part with `memory`, or else only to give the `refusal`. */
static relaycp_status broadcast(relaycp_context *context, int root, struct user_memory *memory,
                                const char *refusal)
{
    struct roll_call call = {begin_call(context, COLLECTIVE_BROADCAST, root), root, memory,
                             .refusal = refusal};
    struct api_error outcome = {0};

    if (memory)
        call.kept.serial =
            groups_find_kept(context, root, user_memory_size(memory), &call.kept.count);
    if (roll_call_run(context, &call, &outcome)) {
        const relaycp_group_options members = {
            .id = call.number, .ranks = call.ranks, .count = call.count};

        outcome = (struct api_error){0};
        if (call.next != ROLL_CALL_DONE)
            groups_broadcast(context, call.next == ROLL_CALL_NEW_GROUP ? &members : NULL, memory,
                             &outcome);
        if (outcome.status <= RELAYCP_PARTIAL && call.dropout.status != RELAYCP_OK)
            outcome = call.dropout;
    }
    free(call.ranks);
    return end_call(context, &outcome);
}

static bool check_buffers(const relaycp_buffer *buffers, size_t count, struct api_error *failure)
{
    size_t room = PTRDIFF_MAX;

    if (!buffers && count > 0)
        return api_error_set(failure, RELAYCP_INVALID, -1, "there is no list of buffers");
    for (size_t i = 0; i < count; room -= buffers[i++].size)
        if ((!buffers[i].data && buffers[i].size > 0) || buffers[i].size > room)
            return api_error_set(failure, RELAYCP_INVALID, -1, "there is no buffer of %zu bytes",
                                 buffers[i].size);
    return true;
}

relaycp_status relaycp_broadcast_buffers(relaycp_context *context, int root,
                                         const relaycp_buffer *buffers, size_t count)
{
    struct api_error failure = API_ERROR_FAILED;

    if (!context)
        return api_error_invalid("there is no context");
    if (!check_buffers(buffers, count, &failure) || !context_check_rank(context, root, &failure))
        return api_error_report(&failure);

    /* A rank that cannot use its memory still comes to the roll call, so that nobody waits. */
    struct user_memory *memory = user_memory_create(buffers, count, &failure.error);
    relaycp_status status = broadcast(context, root, memory, memory ? NULL : failure.error.text);
    user_memory_destroy(memory);
    return memory ? status : api_error_report(&failure);
}

relaycp_status relaycp_broadcast(relaycp_context *context, int root, void *data, size_t size)
{
    return relaycp_broadcast_buffers(context, root, &(relaycp_buffer){data, size}, 1);
}

relaycp_status relaycp_refuse_broadcast(relaycp_context *context, int root, const char *cause)
{
    struct api_error failure;

    if (!context || !cause)
        return api_error_invalid("there is no context, or no cause");
    return context_check_rank(context, root, &failure) ? broadcast(context, root, NULL, cause)
                                                       : api_error_report(&failure);
}
