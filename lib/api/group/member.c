/* What every member of a group does, the sender too: its transfer, and the caller's callbacks. */
#include <inttypes.h>

#include "api/group/group_state.h"
#include "api/support/log.h"

enum {
    INTERVALS_UNTIL_SILENT = 4
};

static void send_to_sender(relaycp_group *group, const struct packet *packet)
{
    peers_send(group->context->peers, group->sender, packet);
}

void member_fail(relaycp_group *group, const struct api_error *cause)
{
    if (!group_is_over(group))
        group->failure = *cause;
    timer_soon(&group->review);
}

void member_quit(relaycp_group *group, const struct api_error *cause)
{
    struct packet packet;

    if (group_has_failed(group))
        return;
    log_line(RELAYCP_LOG_WARN, group->context->rank, "drops out of a group: %s", cause->error.text);
    member_fail(group, cause);
    wire_put_string(group_packet_begin(&packet, group, GROUP_QUIT), cause->error.text);
    if (group->membership)
        membership_dismiss(group->membership, cause->error.text);
    else
        send_to_sender(group, &packet);
}

static void on_failed(void *group, const struct error *cause)
{
    member_quit(group, &(struct api_error){RELAYCP_FAILED, -1, *cause});
}

static void on_advanced(void *context)
{
    relaycp_group *group = context;

    timer_soon(&group->review);
}

static void send_to_coordinator(void *group, struct span message)
{
    struct packet packet;

    group_packet_begin(&packet, group, GROUP_FOR_COORDINATOR);
    packet.body = message;
    send_to_sender(group, &packet);
}

static bool introduce(void *context, host_id rank, struct error *error)
{
    const relaycp_group *group = context;

    return peers_introduce(group->context->peers, (int)rank) ||
           FAIL(error, "cannot take the addresses of rank %u", rank);
}

static void on_planned(void *context, const struct plan *plan)
{
    const relaycp_group *group = context;

    log_line(RELAYCP_LOG_DEBUG, group->context->rank,
             "follows plan %" PRIu32 " of rank %d: %s, in blocks of %" PRIu32 " bytes",
             plan->number, group->sender, schedule_get(plan->schedule)->name,
             group->params.block_size);
}

static void on_released(void *context, uint64_t floor)
{
    relaycp_group *group = context;

    group->released = floor;
    timer_soon(&group->review);
}

static void on_retired(void *context)
{
    relaycp_group *group = context;

    transfer_destroy(group->participant.transfer);
    group->participant.transfer = NULL;
    timer_soon(&group->review);
}

static bool start_transfer(relaycp_group *group, struct error *error)
{
    relaycp_context *context = group->context;
    bool sends = context->rank == group->sender;
    struct transfer_config config = {.id = group_transfer_id(group->serial),
                                     .self = (host_id)context->rank,
                                     .source = (host_id)group->sender,
                                     .params = group->params,
                                     .ledger_wrap = MESSAGE_LIST_CHECKSUMS_KEPT,
                                     .loop = context->loop,
                                     .links = context->links,
                                     .workers = context->workers,
                                     .pool = group->is_broadcast ? &context->groups->pool : NULL,
                                     .origin_io = sends ? &group->messages.io : NULL,
                                     .sink_io = sends ? NULL : &group->messages.io,
                                     .origin_failed = on_failed,
                                     .sink_failed = on_failed,
                                     .advanced = on_advanced,
                                     .released = on_released,
                                     .context = group};
    STACK_BUFFER(salt, sizeof group->serial);

    group->participant = (struct participant){.host_count = (host_id)context->size,
                                              .send = send_to_coordinator,
                                              .introduce = introduce,
                                              .planned = on_planned};
    wire_put_u64(&salt, group->serial);
    return key_derive(&context->key, buffer_span(&salt), "relaycp group", &config.key, error) &&
           participant_start(&group->participant, config, error);
}

void member_begin(relaycp_group *group)
{
    struct api_error failure = API_ERROR_FAILED;
    struct packet packet;

    group->messages.block_size = group->params.block_size;
    group->heard_at = clock_now();
    if (group_has_failed(group) || !peers_introduce(group->context->peers, group->sender))
        return;
    if (group->list_sum != group->own_list_sum) {
        api_error_set(&failure, RELAYCP_INVALID, group->sender,
                      "its list of ranks for group %" PRIu32 " differs from that of rank %d",
                      group->id, group->sender);
        member_quit(group, &failure);
    } else if (!start_transfer(group, &failure.error)) {
        member_quit(group, &failure);
    } else {
        group_packet_begin(&packet, group, GROUP_JOIN);
        send_to_sender(group, &packet);
    }
}

static relaycp_group *group_of(struct task *task)
{
    return CONTAINER_OF(task, relaycp_group, call.task);
}

static void run_incoming(struct task *task, unsigned worker)
{
    relaycp_group *group = group_of(task);
    struct listed_message *message = group->call.message;
    struct api_error *outcome = &group->call.outcome;
    relaycp_buffer room = {.size = message->size};

    if (group->is_broadcast && message->size == user_memory_size(group->broadcast)) {
        message->memory = group->broadcast;
        return;
    }
    if (!group->is_broadcast)
        message->subject = room.data = group->options.incoming(group->options.user, message->size);
    if (!room.data && (message->size > 0 || group->is_broadcast))
        api_error_set(outcome, RELAYCP_TOO_SMALL, -1, "it has no room for a message of %zu bytes",
                      message->size);
    else if (!(message->memory = user_memory_create(&room, 1, &outcome->error)))
        api_error_mark(outcome, RELAYCP_FAILED);
}

static void end_incoming(struct task *task)
{
    relaycp_group *group = group_of(task);

    if (group->call.outcome.status != RELAYCP_OK) {
        member_quit(group, &group->call.outcome);
    } else if (!group_has_failed(group)) {
        group->placed++;
        transfer_on_room(group->participant.transfer, group->call.message->end_block, false);
    }
    group->call.message = NULL;
    timer_soon(&group->review);
}

static void run_complete(struct task *task, unsigned worker)
{
    const relaycp_group *group = group_of(task);
    const struct listed_message *message = group->call.message;

    /* The callback may end the GPU's context, with which the memory has a stream. */
    if (!group->is_broadcast)
        user_memory_destroy(message->memory);
    if (group->options.complete)
        group->options.complete(group->options.user, message->subject, message->size,
                                api_error_report(&group->call.outcome));
}

static void end_complete(struct task *task)
{
    relaycp_group *group = group_of(task);

    group->call.message = NULL;
    message_list_drop_first(&group->messages);
    timer_soon(&group->review);
    if (group->is_broadcast) {
        group->broadcast = NULL;
        member_set_resting(group, true);
        progress_notify(&group->context->progress);
    }
}

/* A broadcast has no callbacks that could block, so its calls are made at once, on the loop. */
static void call(relaycp_group *group, struct listed_message *message, struct task task,
                 const struct api_error *outcome)
{
    group->call = (struct call){task, message, *outcome};
    if (!group->is_broadcast) {
        workers_submit(group->context->groups->callbacks, &group->call.task);
        return;
    }
    task.run(&group->call.task, 0);
    task.done(&group->call.task);
}

/* Messages are completed first, so that memory goes back to the caller before more is asked for. */
static void make_next_call(relaycp_group *group)
{
    static const struct api_error success;
    const struct task complete = {.run = run_complete, .done = end_complete};
    struct listed_message *first = STAILQ_FIRST(&group->messages.list);

    if (!first || group->call.message)
        return;
    if (first->number < group->done) {
        bool partial =
            group->dropout.status != RELAYCP_OK && first->number >= group->done_before_dropout;

        if (!group->participant.transfer || first->end_block <= group->released)
            call(group, first, complete, partial ? &group->dropout : &success);
    } else if (group_has_failed(group)) {
        if (!group->participant.transfer)
            call(group, first, complete, &group->failure);
    } else if (!group->membership && !group->is_resting && group->placed < group->messages.count) {
        call(group, message_list_find(&group->messages, group->placed),
             (struct task){.run = run_incoming, .done = end_incoming}, &success);
    }
}

static void report_held(relaycp_group *group)
{
    uint64_t before = group->held, low = transfer_low(group->participant.transfer);
    struct packet packet;

    while (group->held < group->placed &&
           message_list_find(&group->messages, group->held)->end_block <= low)
        group->held++;
    if (group->held == before)
        return;
    wire_put_u64(group_packet_begin(&packet, group, GROUP_HELD), group->held);
    send_to_sender(group, &packet);
}

/* The tick goes on where it has stopped, so that reports come even if each broadcast is short. */
void member_set_resting(relaycp_group *group, bool resting)
{
    micros now = clock_now();

    group->is_resting = resting;
    if (resting) {
        group->tick_left = MAX(group->tick.due - now, 0);
        timer_stop(&group->tick);
    } else {
        group->heard_at = group->progressed_at = now;
        timer_start(&group->tick, group->tick_left);
        timer_soon(&group->review);
    }
    if (group->participant.transfer)
        transfer_set_resting(group->participant.transfer, resting);
    if (group->membership)
        membership_set_resting(group->membership, resting);
}

bool member_has_finished(const relaycp_group *group)
{
    return group_is_over(group) && !group->participant.transfer &&
           STAILQ_EMPTY(&group->messages.list);
}

static void review(void *context)
{
    relaycp_group *group = context;
    const struct api_error *loss = peers_loss(group->context->peers, group->sender);

    if (loss && !group_is_over(group))
        group->failure = *loss;
    if (group->participant.transfer && !group->retiring) {
        group->retiring = group_is_over(group);
        if (group->retiring)
            transfer_retire(group->participant.transfer, on_retired);
        else if (!group->membership)
            report_held(group);
        else if (!group->is_resting)
            membership_review(group->membership);
    }
    make_next_call(group);
    if (member_has_finished(group))
        progress_notify(&group->context->progress);
}

/* A sender that has gone quiet is blamed itself, since its word on the slowest rank is stale. */
static void check_for_timeout(relaycp_group *group, micros now)
{
    relaycp_context *context = group->context;
    bool heard = now - group->heard_at < INTERVALS_UNTIL_SILENT * group->interval;
    int blamed = heard ? group->slowest : group->sender;
    micros stalled = now - group->progressed_at;
    const char *action =
        group->is_broadcast ? "done its part of a broadcast" : "done its part in a group";

    if (stalled >= context->timeout)
        context_time_out(context, blamed, action, context->timeout);
    else if (context_gives_up_on(context, blamed, stalled))
        context_time_out(context, blamed, action, context->silence_limit);
}

static void tick(void *context)
{
    relaycp_group *group = context;
    micros now = clock_now();

    if (group_is_over(group))
        return;
    if (!group->closing && !group->is_broadcast && group->done == group->messages.count)
        group->progressed_at = now;
    check_for_timeout(group, now);
    if (group->membership)
        membership_tick(group->membership);
    if (group->participant.transfer)
        participant_report(&group->participant, 0);
    timer_start(&group->tick, group->interval);
}

void member_init(relaycp_group *group)
{
    group->slowest = group->sender;
    message_list_init(&group->messages, &group->context->staging);
    timer_init(&group->review, group->context->loop, review, group);
    group->review.fires_anywhere = true;
    timer_init(&group->tick, group->context->loop, tick, group);
}

static bool take_message(relaycp_group *group, uint64_t size)
{
    struct error error;

    if (size > PTRDIFF_MAX || group->membership)
        return false;
    if (!message_list_add(&group->messages, size, &error))
        on_failed(group, &error);
    return true;
}

static bool take_done(relaycp_group *group, uint64_t count)
{
    if (count <= group->done || count > (group->membership ? group->messages.count : group->held))
        return false;
    group->done = count;
    group->progressed_at = clock_now();
    transfer_on_settled(group->participant.transfer,
                        message_list_find(&group->messages, count - 1)->end_block);
    return true;
}

static bool take_progress(relaycp_group *group, struct reader *packet)
{
    uint64_t progress_count = wire_get_u64(packet);

    group->slowest = (int)wire_get_bounded(packet, 0, (uint32_t)group->context->size - 1);
    if (progress_count != group->progress_count)
        group->progressed_at = clock_now();
    group->progress_count = progress_count;
    return reader_finished(packet);
}

static bool take_dropout(relaycp_group *group, struct reader *packet)
{
    relaycp_context *context = group->context;
    int rank = (int)wire_get_bounded(packet, 0, (uint32_t)context->size - 1);
    bool dead = wire_get_u8(packet);
    const char *cause = wire_get_string(packet);
    struct api_error failure;

    if (!reader_finished(packet))
        return false;
    api_error_set(&failure, RELAYCP_LOST, rank, "%s", cause);
    if (dead)
        peers_declare_dead(context->peers, rank, cause);
    if (rank == context->rank || rank == group->sender) {
        member_fail(group, &failure);
    } else if (group->dropout.status == RELAYCP_OK) {
        group->dropout = failure;
        group->dropout.status = RELAYCP_PARTIAL;
        group->done_before_dropout = group->done;
    }
    return true;
}

bool member_receive(relaycp_group *group, enum group_packet kind, struct reader *packet)
{
    group->heard_at = clock_now();
    timer_soon(&group->review);
    if (kind == GROUP_DROPOUT)
        return take_dropout(group, packet);
    if (kind == GROUP_PROGRESS)
        return take_progress(group, packet);
    if (!group->participant.transfer)
        return false;
    if (kind == GROUP_FOR_PARTICIPANT)
        return participant_receive(&group->participant, wire_get_span(packet, packet->left),
                                   &(struct error){0});
    if (kind == GROUP_END) {
        group->ended = group->done == group->messages.count;
        return group->ended;
    }

    uint64_t number = wire_get_u64(packet);
    if (!reader_finished(packet))
        return false;
    if (kind == GROUP_MESSAGE)
        return take_message(group, number);
    return kind == GROUP_DONE && take_done(group, number);
}
