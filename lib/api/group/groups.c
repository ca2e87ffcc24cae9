/* Opening and closing groups, and matching each with its invitation. */
#include <string.h>

#include "api/group/group_state.h"
#include "base/checksum.h"
#include "base/format.h"
#include "relay/planner.h"

enum {
    INTERVALS_PER_TIMEOUT = 16
};

bool groups_create(relaycp_context *context, struct error *error)
{
    if (!(context->groups = memory_allocate(1, sizeof *context->groups, error)))
        return false;
    TAILQ_INIT(&context->groups->all);
    return true;
}

static void destroy(relaycp_group *group)
{
    TAILQ_REMOVE(&group->context->groups->all, group, link);
    timer_stop(&group->review);
    timer_stop(&group->tick);
    membership_destroy(group->membership);
    free((int *)group->options.ranks);
    free(group);
}

void groups_destroy(relaycp_context *context)
{
    struct groups *groups = context->groups;

    if (!groups)
        return;
    FOR_EACH_SAFE (TAILQ, group, &groups->all, link)
        destroy(group);
    /* The threads are idle, so none can be stuck. */
    (void)workers_destroy(groups->workers, context->timeout);
    (void)workers_destroy(groups->callbacks, context->timeout);
    free(groups);
}

bool groups_have_finished(const relaycp_context *context)
{
    const relaycp_group *group;

    TAILQ_FOREACH (group, &context->groups->all, link)
        if (group->opened && !member_has_finished(group))
            return false;
    return true;
}

void groups_abandon(relaycp_context *context, const struct api_error *cause)
{
    relaycp_group *group;

    TAILQ_FOREACH (group, &context->groups->all, link)
        member_fail(group, cause);
}

void groups_review(relaycp_context *context)
{
    relaycp_group *group;

    TAILQ_FOREACH (group, &context->groups->all, link)
        timer_soon(&group->review);
}

static uint64_t checksum_of_list(const relaycp_group_options *options)
{
    uint64_t sum = 0;

    for (int i = 0; i < options->count; i++) {
        STACK_BUFFER(place, 2 * sizeof(uint32_t));

        wire_put_u32(&place, (uint32_t)i);
        wire_put_u32(&place, (uint32_t)options->ranks[i]);
        sum += checksum_of(place.data, place.length).low;
    }
    return sum;
}

/* Finds the oldest such group that still waits to be opened, or to be invited, or else adds one. */
static relaycp_group *find_or_add(relaycp_context *context, int sender, uint32_t id,
                                  bool is_broadcast, bool opening, struct error *error)
{
    relaycp_group *group;

    TAILQ_FOREACH (group, &context->groups->all, link)
        if (group->sender == sender && group->id == id && group->is_broadcast == is_broadcast &&
            (opening ? !group->opened : group->serial == 0))
            return group;
    if (!(group = memory_allocate(1, sizeof *group, error)))
        return NULL;
    *group = (relaycp_group){
        .context = context, .sender = sender, .id = id, .is_broadcast = is_broadcast};
    member_init(group);
    TAILQ_INSERT_TAIL(&context->groups->all, group, link);
    return group;
}

static bool take_invitation(relaycp_context *context, int sender, uint64_t serial,
                            struct reader *packet)
{
    uint32_t id = wire_get_u32(packet);
    bool is_broadcast = wire_get_u8(packet);
    uint64_t list_sum = wire_get_u64(packet);
    micros interval = wire_get_bounded(packet, 1, UINT32_MAX);
    struct transfer_params params;
    struct error error;

    params_get(packet, &params);
    if (!reader_finished(packet) || serial == 0)
        return false;

    relaycp_group *group = find_or_add(context, sender, id, is_broadcast, false, &error);
    if (!group) {
        loop_abort(context->loop, &error);
        return true;
    }
    group->serial = serial;
    group->list_sum = list_sum;
    group->interval = interval;
    group->params = params;
    if (group->opened)
        member_begin(group);
    return true;
}

/* A packet for an unknown group is no error: it may have been under way when its group ended. */
bool groups_receive(relaycp_context *context, int rank, struct reader *packet)
{
    enum group_packet kind = wire_get_u8(packet);
    uint64_t serial = wire_get_u64(packet);
    relaycp_group *group;

    if (kind == GROUP_INVITATION)
        return take_invitation(context, rank, serial, packet);
    TAILQ_FOREACH (group, &context->groups->all, link)
        if (group->serial == serial)
            break;
    if (!group || group_is_over(group))
        return true;
    if (kind >= GROUP_JOIN)
        return group->membership && membership_receive(group->membership, rank, kind, packet);
    return rank == group->sender && member_receive(group, kind, packet);
}

static bool check_list(const relaycp_context *context, const relaycp_group_options *options,
                       struct api_error *failure)
{
    bool listed[RELAYCP_RANKS_MAX] = {0};

    for (int i = 0; options->ranks && i < options->count; i++) {
        int rank = options->ranks[i];

        if (!context_check_rank(context, rank, failure))
            return false;
        if (listed[rank])
            return api_error_set(failure, RELAYCP_INVALID, -1, "rank %d is in the group twice",
                                 rank);
        listed[rank] = true;
    }
    return listed[context->rank] ||
           api_error_set(failure, RELAYCP_INVALID, -1, "this rank, %d, is not in the group",
                         context->rank);
}

/* `schedule` is SCHEDULE_KINDS if it is to be chosen. */
static bool check_options(const relaycp_context *context, const relaycp_group_options *options,
                          bool is_broadcast, enum schedule_kind *schedule,
                          struct api_error *failure)
{
    size_t block_size = options->block_size;

    *schedule = SCHEDULE_KINDS;
    if (!check_list(context, options, failure))
        return false;
    if (options->schedule && strcmp(options->schedule, "auto") != 0 &&
        !schedule_parse(options->schedule, schedule, &failure->error))
        return api_error_mark(failure, RELAYCP_INVALID);
    if (block_size != 0 && (block_size < BLOCK_SIZE_MIN || block_size > BLOCK_SIZE_MAX))
        return api_error_set(
            failure, RELAYCP_INVALID, -1, "a block has from %s to %s, not %zu bytes",
            format_size(BLOCK_SIZE_MIN).text, format_size(BLOCK_SIZE_MAX).text, block_size);
    return is_broadcast || options->incoming || options->ranks[0] == context->rank ||
           api_error_set(failure, RELAYCP_INVALID, -1, "a receiver needs the callback `incoming`");
}

static bool is_taken(const relaycp_context *context, uint64_t serial)
{
    const relaycp_group *group;

    TAILQ_FOREACH (group, &context->groups->all, link)
        if (group->serial != 0 && group_transfer_id(group->serial) == group_transfer_id(serial))
            return true;
    return false;
}

static void begin_as_sender(relaycp_group *group, enum schedule_kind schedule)
{
    relaycp_context *context = group->context;
    struct api_error failure = API_ERROR_FAILED;
    uint64_t serial;

    do
        serial = ++context->groups->opened * RELAYCP_RANKS_MAX + (uint64_t)context->rank;
    while (is_taken(context, serial));
    group->serial = serial;
    group->list_sum = group->own_list_sum;
    if (!(group->membership = membership_create(group, schedule, &failure.error))) {
        loop_abort(context->loop, &failure.error);
        group->failure = failure;
        return;
    }
    member_begin(group);
    if (group->is_broadcast &&
        !message_list_add(&group->messages, group->buffer.data, group->buffer.size, &failure.error))
        member_quit(group, &failure);
}

static bool start_threads(relaycp_context *context, bool for_callbacks, struct error *error)
{
    struct groups *groups = context->groups;
    unsigned threads =
        context->threads ? context->threads : params_choose_threads(context->link_rate);

    return (groups->workers ||
            (groups->workers = workers_create_for_blocks(context->loop, threads, error))) &&
           (groups->callbacks || !for_callbacks ||
            (groups->callbacks = workers_create(context->loop, 1, error)));
}

static relaycp_group *open_here(relaycp_context *context, const relaycp_group_options *options,
                                const struct broadcast_buffer *buffer, struct error *error)
{
    int *ranks = memory_allocate((size_t)options->count, sizeof *ranks, error);
    relaycp_group *group =
        ranks && start_threads(context, !buffer, error)
            ? find_or_add(context, options->ranks[0], options->id, buffer, true, error)
            : NULL;

    if (!group) {
        free(ranks);
        return NULL;
    }
    group->opened = true;
    group->options = *options;
    group->options.ranks = memcpy(ranks, options->ranks, (size_t)options->count * sizeof *ranks);
    group->buffer = buffer ? *buffer : (struct broadcast_buffer){0};
    group->own_list_sum = checksum_of_list(options);
    group->progressed_at = clock_now();
    if (group->serial == 0)
        group->interval = MIN(planner_report_interval((host_id)options->count),
                              context->timeout / INTERVALS_PER_TIMEOUT + 1);
    timer_start(&group->tick, group->interval);
    timer_soon(&group->review);
    return group;
}

static void begin_if_ready(relaycp_group *group, enum schedule_kind schedule)
{
    if (group->sender == group->context->rank)
        begin_as_sender(group, schedule);
    else if (group->serial != 0)
        member_begin(group);
    else
        peers_connect(group->context->peers, group->sender);
}

relaycp_status groups_open(relaycp_context *context, const relaycp_group_options *options,
                           const struct broadcast_buffer *buffer, relaycp_group **opened)
{
    struct api_error failure = API_ERROR_FAILED;
    enum schedule_kind schedule;

    if (!context || !options || !opened)
        return api_error_invalid(
            "opening a group takes a context, options and a place for the group");
    *opened = NULL;
    if (!check_options(context, options, buffer, &schedule, &failure))
        return api_error_report(&failure);
    progress_lock(&context->progress);
    if (context_has_failed(context))
        failure = context->failure;
    else if ((*opened = open_here(context, options, buffer, &failure.error)))
        begin_if_ready(*opened, schedule);
    progress_unlock(&context->progress);
    return *opened ? RELAYCP_OK : api_error_report(&failure);
}

relaycp_status relaycp_group_open(relaycp_context *context, const relaycp_group_options *options,
                                  relaycp_group **group)
{
    return groups_open(context, options, NULL, group);
}

relaycp_status relaycp_group_send(relaycp_group *group, const void *buffer, size_t offset,
                                  size_t length)
{
    struct api_error failure = {0};

    if (!group || group->sender != group->context->rank)
        return api_error_invalid("only the first rank of a group can send in it");
    if ((!buffer && length > 0) || offset > PTRDIFF_MAX || length > PTRDIFF_MAX - offset)
        return api_error_invalid("there is no buffer with %zu bytes at offset %zu", length, offset);
    progress_lock(&group->context->progress);
    if (group_has_failed(group))
        failure = group->failure;
    else if (group->closing)
        api_error_set(&failure, RELAYCP_INVALID, -1, "the group is being closed");
    else if (!message_list_add(&group->messages, buffer ? (const uint8_t *)buffer + offset : NULL,
                               length, &failure.error))
        api_error_mark(&failure, RELAYCP_FAILED);
    timer_soon(&group->review);
    progress_unlock(&group->context->progress);
    return api_error_report(&failure);
}

/* The wait needs no limit of its own, since the group's tick fails it at the timeout. */
relaycp_status relaycp_group_close(relaycp_group *group)
{
    if (!group)
        return RELAYCP_OK;

    relaycp_context *context = group->context;
    progress_lock(&context->progress);
    group->closing = true;
    timer_soon(&group->review);
    while (!member_has_finished(group))
        progress_wait(&context->progress, clock_now() + context->timeout);

    relaycp_status status =
        api_error_report(group_has_failed(group) ? &group->failure : &group->dropout);
    destroy(group);
    progress_unlock(&context->progress);
    return status;
}
