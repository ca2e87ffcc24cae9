/* Opening and closing groups, and matching each with its invitation. */
#include <string.h>

#include "api/group/group_state.h"
#include "base/checksum.h"
#include "base/format.h"
#include "relay/planner.h"

/* Below this limit on registered memory, a broadcast leaves its share to whatever comes next. */
#define LIMIT_FOR_KEEPING (512 * MIB)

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
    (void)workers_destroy(groups->callbacks, context->silence_limit); /* It is idle, not stuck. */
    pool_free(&groups->pool);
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
                          enum schedule_kind *schedule, struct api_error *failure)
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
    return options->incoming || options->ranks[0] == context->rank ||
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
}

static bool start_threads(relaycp_context *context, bool for_callbacks, struct error *error)
{
    struct groups *groups = context->groups;
    return context_start_workers(context, error) &&
           (groups->callbacks || !for_callbacks ||
            (groups->callbacks = workers_create(context->loop, 1, error)));
}

static relaycp_group *open_here(relaycp_context *context, const relaycp_group_options *options,
                                struct user_memory *broadcast, struct error *error)
{
    int *ranks = memory_allocate((size_t)options->count, sizeof *ranks, error);
    relaycp_group *group =
        ranks && start_threads(context, !broadcast, error)
            ? find_or_add(context, options->ranks[0], options->id, broadcast, true, error)
            : NULL;

    if (!group) {
        free(ranks);
        return NULL;
    }
    group->opened = true;
    group->options = *options;
    group->options.ranks = memcpy(ranks, options->ranks, (size_t)options->count * sizeof *ranks);
    group->broadcast = broadcast;
    group->own_list_sum = checksum_of_list(options);
    group->progressed_at = clock_now();
    if (group->serial == 0)
        group->interval = MIN(planner_report_interval((host_id)options->count),
                              context->silence_limit / INTERVALS_PER_TIMEOUT + 1);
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

/* The caller holds the lock. `broadcast` is the memory of a broadcast, or NULL. */
static relaycp_group *open_and_begin(relaycp_context *context, const relaycp_group_options *options,
                                     enum schedule_kind schedule, struct user_memory *broadcast,
                                     struct api_error *failure)
{
    relaycp_group *group = NULL;

    *failure = context_has_failed(context) ? context->failure : API_ERROR_FAILED;
    if (!context_has_failed(context) &&
        (group = open_here(context, options, broadcast, &failure->error)))
        begin_if_ready(group, schedule);
    return group;
}

relaycp_status relaycp_group_open(relaycp_context *context, const relaycp_group_options *options,
                                  relaycp_group **group)
{
    struct api_error failure = API_ERROR_FAILED;
    enum schedule_kind schedule;

    if (!context || !options || !group)
        return api_error_invalid(
            "opening a group takes a context, options and a place for the group");
    *group = NULL;
    if (!check_options(context, options, &schedule, &failure))
        return api_error_report(&failure);
    progress_lock(&context->progress);
    *group = open_and_begin(context, options, schedule, NULL, &failure);
    progress_unlock(&context->progress);
    return *group ? RELAYCP_OK : api_error_report(&failure);
}

static bool add_message(relaycp_group *group, struct user_memory *memory, void *data,
                        struct api_error *failure)
{
    if (group_has_failed(group)) {
        *failure = group->failure;
        return false;
    }
    if (group->closing)
        return api_error_set(failure, RELAYCP_INVALID, -1, "the group is being closed");

    struct listed_message *message =
        message_list_add(&group->messages, user_memory_size(memory), &failure->error);
    if (!message)
        return api_error_mark(failure, RELAYCP_FAILED);
    message->memory = memory;
    message->subject = data;
    timer_soon(&group->review);
    return true;
}

relaycp_status relaycp_group_send(relaycp_group *group, const void *buffer, size_t offset,
                                  size_t length)
{
    struct api_error failure = API_ERROR_FAILED;

    if (!group || group->sender != group->context->rank)
        return api_error_invalid("only the first rank of a group can send in it");
    if ((!buffer && length > 0) || offset > PTRDIFF_MAX || length > PTRDIFF_MAX - offset)
        return api_error_invalid("there is no buffer with %zu bytes at offset %zu", length, offset);
    relaycp_buffer bytes = {buffer ? (uint8_t *)buffer + offset : NULL, length};
    struct user_memory *memory = user_memory_create(&bytes, 1, &failure.error);
    if (!memory)
        return api_error_report(&failure);
    progress_lock(&group->context->progress);

    bool added = add_message(group, memory, bytes.data, &failure);
    progress_unlock(&group->context->progress);
    if (added)
        return RELAYCP_OK;
    user_memory_destroy(memory);
    return api_error_report(&failure);
}

/* The wait needs no limit of its own, since the group's tick fails it at the timeout. */
static void await_finish(relaycp_group *group)
{
    timer_soon(&group->review);
    while (!member_has_finished(group))
        progress_wait(&group->context->progress, clock_now() + group->context->timeout);
}

relaycp_status relaycp_group_close(relaycp_group *group)
{
    if (!group)
        return RELAYCP_OK;

    relaycp_context *context = group->context;
    progress_lock(&context->progress);
    group->closing = true;
    await_finish(group);

    relaycp_status status =
        api_error_report(group_has_failed(group) ? &group->failure : &group->dropout);
    destroy(group);
    progress_unlock(&context->progress);
    return status;
}

/* Broadcasts */

uint64_t groups_find_kept(relaycp_context *context, int root, size_t size, int *count)
{
    progress_lock(&context->progress);

    const relaycp_group *group = context->groups->kept;
    bool will_do = group && group->sender == root && !group_is_over(group) &&
                   group->dropout.status == RELAYCP_OK &&
                   (!group->membership || membership_suits(group->membership, size));
    uint64_t serial = will_do ? group->serial : 0;

    *count = will_do ? group->options.count : 0;
    progress_unlock(&context->progress);
    return serial;
}

/* All members hold its last message, so each can end it for itself, and need tell no other. */
static void end_kept(struct groups *groups)
{
    relaycp_group *group = groups->kept;

    if (!group)
        return;
    group->ended = true;
    await_finish(group);
    destroy(group);
    groups->kept = NULL;
}

static void await_broadcast(relaycp_group *group, struct api_error *outcome)
{
    struct api_error failure;

    if (group->membership && !add_message(group, group->broadcast, NULL, &failure))
        member_quit(group, &failure);
    while (group->broadcast && !member_has_finished(group))
        progress_wait(&group->context->progress, clock_now() + group->context->timeout);
    *outcome = group->broadcast ? group->failure : group->call.outcome;
}

void groups_broadcast(relaycp_context *context, const relaycp_group_options *members,
                      struct user_memory *memory, struct api_error *outcome)
{
    struct groups *groups = context->groups;
    size_t limit = context->network.pool_max;

    progress_lock(&context->progress);
    if (members) {
        end_kept(groups);
        groups->kept = open_and_begin(context, members, SCHEDULE_KINDS, memory, outcome);
    } else {
        groups->kept->broadcast = memory;
        member_set_resting(groups->kept, false);
    }
    if (groups->kept)
        await_broadcast(groups->kept, outcome);
    else
        context_fail(context, outcome); /* Nothing else would tell the members that wait for it. */
    if (outcome->status != RELAYCP_OK || (limit > 0 && limit < LIMIT_FOR_KEEPING)) {
        end_kept(groups);
        pool_free(&groups->pool);
    }
    progress_unlock(&context->progress);
}
