/* What every member of a group does, the sender too: its transfer, and the caller's callbacks. */
#include <inttypes.h>

#include "api/group/group_state.h"
#include "api/support/log.h"

enum {
    CHECKSUMS_KEPT = 1 << 18,
    INTERVALS_UNTIL_SILENT = 4,
};

static void say(relaycp_group *group, const struct packet *packet)
{
    peers_send(group->context->peers, group->sender, packet);
}

void member_fail(relaycp_group *group, const struct api_error *cause)
{
    if (!group_is_over(group))
        group->failure = *cause;
    timer_soon(&group->turn);
}

void member_quit(relaycp_group *group, const struct api_error *cause)
{
    struct packet packet;

    if (group_has_failed(group))
        return;
    log_line(RELAYCP_LOG_WARN, group->context->rank, "drops out of a group: %s", cause->error.text);
    member_fail(group, cause);
    wire_put_string(group_packet_begin(&packet, group, GROUP_QUIT), cause->error.text);
    if (group->roster)
        roster_dismiss(group->roster, cause->error.text);
    else
        say(group, &packet);
}

/* The transfer */

static void on_failed(void *group, const struct error *cause)
{
    member_quit(group, &(struct api_error){RELAYCP_FAILED, -1, *cause});
}

static void on_advanced(void *context)
{
    relaycp_group *group = context;

    timer_soon(&group->turn);
}

static void on_troubled(void *group, host_id supplier, uint32_t plan, const char *cause)
{
    struct packet packet;

    wire_put_u32(group_packet_begin(&packet, group, GROUP_TROUBLE), supplier);
    wire_put_u32(&packet.head, plan);
    wire_put_string(&packet.head, cause);
    say(group, &packet);
}

static void on_released(void *context, uint64_t floor)
{
    relaycp_group *group = context;

    group->released = floor;
    timer_soon(&group->turn);
}

static void on_retired(void *context)
{
    relaycp_group *group = context;

    transfer_destroy(group->transfer);
    group->transfer = NULL;
    timer_soon(&group->turn);
}

static bool start_transfer(relaycp_group *group, struct error *error)
{
    relaycp_context *context = group->context;
    struct transfer_config config = {
        .id = transfer_id_of(group->serial),
        .self = swap_source((host_id)group->sender, (host_id)context->rank),
        .source = (host_id)group->sender,
        .params = group->params,
        .ledger_wrap = CHECKSUMS_KEPT,
        .loop = context->loop,
        .links = context->links,
        .workers = context->groups->workers,
        .io = &group->parcels.io,
        .failed = on_failed,
        .advanced = on_advanced,
        .troubled = on_troubled,
        .released = on_released,
        .context = group};
    uint8_t storage[sizeof group->serial];
    struct buffer salt = buffer_over(storage, sizeof storage);

    wire_put_u64(&salt, group->serial);
    return key_derive(&context->key, buffer_span(&salt), "relaycp group", &config.key, error) &&
           (group->transfer = transfer_create(&config, error));
}

void member_begin(relaycp_group *group)
{
    struct api_error failure = API_ERROR_FAILED;
    struct packet packet;

    group->parcels.block_size = group->params.block_size;
    group->heard_at = clock_now();
    if (group_has_failed(group) || !peers_introduce(group->context->peers, group->sender))
        return;
    if (group->list_sum != group_list_sum(&group->options)) {
        api_error_set(&failure, RELAYCP_INVALID, group->sender,
                      "its list of ranks for group %" PRIu32 " differs from that of rank %d",
                      group->id, group->sender);
        member_quit(group, &failure);
    } else if (!start_transfer(group, &failure.error)) {
        member_quit(group, &failure);
    } else {
        group_packet_begin(&packet, group, GROUP_JOIN);
        say(group, &packet);
    }
}

/* The callbacks */

static relaycp_group *group_of(struct task *task)
{
    return CONTAINER_OF(task, relaycp_group, call.task);
}

static void run_incoming(struct task *task, unsigned worker)
{
    relaycp_group *group = group_of(task);
    struct parcel *parcel = group->call.parcel;

    if (group->is_broadcast && parcel->size != group->lone.size) {
        api_error_set(&group->call.outcome, RELAYCP_INVALID, group->sender,
                      "rank %d broadcasts %zu bytes, and rank %d expects %zu", group->sender,
                      parcel->size, group->context->rank, group->lone.size);
        return;
    }
    parcel->data = group->is_broadcast ? group->lone.data
                                       : group->options.incoming(group->options.user, parcel->size);
    if (!parcel->data && parcel->size > 0)
        api_error_set(&group->call.outcome, RELAYCP_TOO_SMALL, -1,
                      "it has no room for a message of %zu bytes", parcel->size);
}

static void end_incoming(struct task *task)
{
    relaycp_group *group = group_of(task);

    if (group->call.outcome.status != RELAYCP_OK) {
        member_quit(group, &group->call.outcome);
    } else if (!group_has_failed(group)) {
        group->housed++;
        transfer_on_room(group->transfer, group->call.parcel->end_block, false);
    }
    group->call.parcel = NULL;
    timer_soon(&group->turn);
}

static void run_complete(struct task *task, unsigned worker)
{
    const relaycp_group *group = group_of(task);
    const struct parcel *parcel = group->call.parcel;

    if (group->options.complete)
        group->options.complete(group->options.user, parcel->data, parcel->size,
                                api_error_report(&group->call.outcome));
}

static void end_complete(struct task *task)
{
    relaycp_group *group = group_of(task);

    group->call.parcel = NULL;
    parcels_drop_first(&group->parcels);
    timer_soon(&group->turn);
}

static void call(relaycp_group *group, struct parcel *parcel, struct task task,
                 const struct api_error *outcome)
{
    group->call = (struct call){task, parcel, *outcome};
    if (!group->is_broadcast) {
        workers_submit(group->context->groups->callbacks, &group->call.task);
        return;
    }
    task.run(&group->call.task, 0);
    task.done(&group->call.task);
}

/* Memory goes back to the caller before more is asked for. */
static void make_next_call(relaycp_group *group)
{
    static const struct api_error success;
    const struct task complete = {.run = run_complete, .done = end_complete};
    struct parcel *first = STAILQ_FIRST(&group->parcels.list);

    if (!first || group->call.parcel)
        return;
    if (first->number < group->done) {
        bool partial =
            group->dropout.status != RELAYCP_OK && first->number >= group->done_before_dropout;

        if (!group->transfer || first->end_block <= group->released)
            call(group, first, complete, partial ? &group->dropout : &success);
    } else if (group_has_failed(group)) {
        if (!group->transfer)
            call(group, first, complete, &group->failure);
    } else if (!group->roster && group->housed < group->parcels.count) {
        call(group, parcels_find(&group->parcels, group->housed),
             (struct task){.run = run_incoming, .done = end_incoming}, &success);
    }
}

/* Each turn and tick */

static void tell_holdings(relaycp_group *group)
{
    uint64_t before = group->held, low = transfer_low(group->transfer);
    struct packet packet;

    while (group->held < group->housed &&
           parcels_find(&group->parcels, group->held)->end_block <= low)
        group->held++;
    if (group->held == before)
        return;
    wire_put_u64(group_packet_begin(&packet, group, GROUP_HELD), group->held);
    say(group, &packet);
}

bool member_has_finished(const relaycp_group *group)
{
    return group_is_over(group) && !group->transfer && STAILQ_EMPTY(&group->parcels.list);
}

static void take_turn(void *context)
{
    relaycp_group *group = context;
    const struct api_error *loss = peers_loss(group->context->peers, group->sender);

    if (loss && !group_is_over(group))
        group->failure = *loss;
    if (group->transfer && !group->retiring) {
        group->retiring = group_is_over(group);
        if (group->retiring)
            transfer_retire(group->transfer, on_retired);
        else if (group->roster)
            roster_step(group->roster);
        else
            tell_holdings(group);
    }
    make_next_call(group);
    if (member_has_finished(group))
        progress_notify(&group->context->progress);
}

static void time_out(relaycp_group *group, micros now)
{
    bool heard = now - group->heard_at < INTERVALS_UNTIL_SILENT * group->interval;
    const char *deed =
        group->is_broadcast ? "done its part of a broadcast" : "done its part in a group";

    context_time_out(group->context, heard ? group->laggard : group->sender, deed,
                     group->context->timeout);
}

static void tick(void *context)
{
    relaycp_group *group = context;
    micros now = clock_now();
    struct report report;
    struct packet packet;

    if (group_is_over(group))
        return;
    if (!group->closing && group->done == group->parcels.count)
        group->moved_at = now;
    if (now - group->moved_at >= group->context->timeout)
        time_out(group, now);
    if (group->transfer) {
        transfer_report(group->transfer, &report);
        report_put(group_packet_begin(&packet, group, GROUP_REPORT), &report);
        say(group, &packet);
    }
    if (group->roster)
        roster_tick(group->roster);
    timer_start(&group->tick, group->interval);
}

void member_init(relaycp_group *group)
{
    group->laggard = group->sender;
    parcels_init(&group->parcels);
    timer_init(&group->turn, group->context->loop, take_turn, group);
    timer_init(&group->tick, group->context->loop, tick, group);
}

/* The sender's notes */

static bool take_plan(relaycp_group *group, struct reader *packet)
{
    struct plan plan;

    plan_get(packet, (host_id)group->context->size, &plan);
    if (!reader_finished(packet))
        return false;
    for (uint32_t i = 0; i < plan.supplier_count; i++)
        if (!peers_introduce(group->context->peers,
                             (int)swap_source((host_id)group->sender, plan.suppliers[i].host)))
            return true;
    log_line(RELAYCP_LOG_DEBUG, group->context->rank,
             "follows plan %" PRIu32 " of rank %d: %s, in blocks of %" PRIu32 " bytes", plan.number,
             group->sender, schedule_get(plan.schedule)->name, group->params.block_size);
    transfer_on_plan(group->transfer, &plan);
    return true;
}

static bool take_message(relaycp_group *group, uint64_t size)
{
    struct error error;

    if (size > PTRDIFF_MAX || group->roster)
        return false;
    if (!parcels_add(&group->parcels, NULL, size, &error))
        on_failed(group, &error);
    return true;
}

static bool take_done(relaycp_group *group, uint64_t count)
{
    if (count <= group->done || count > (group->roster ? group->parcels.count : group->held))
        return false;
    group->done = count;
    group->moved_at = clock_now();
    transfer_on_settled(group->transfer, parcels_find(&group->parcels, count - 1)->end_block);
    return true;
}

static bool take_pulse(relaycp_group *group, struct reader *packet)
{
    uint64_t pulse = wire_get_u64(packet);

    group->laggard = (int)wire_get_bounded(packet, 0, (uint32_t)group->context->size - 1);
    if (pulse != group->pulse)
        group->moved_at = clock_now();
    group->pulse = pulse;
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

bool member_hear(relaycp_group *group, enum group_packet kind, struct reader *packet)
{
    group->heard_at = clock_now();
    timer_soon(&group->turn);
    if (kind == GROUP_DROPOUT)
        return take_dropout(group, packet);
    if (kind == GROUP_PULSE)
        return take_pulse(group, packet);
    if (!group->transfer)
        return false;
    if (kind == GROUP_PLAN)
        return take_plan(group, packet);
    if (kind == GROUP_END) {
        group->ended = group->done == group->parcels.count;
        return group->ended;
    }

    uint64_t number = wire_get_u64(packet);
    if (!reader_finished(packet))
        return false;
    if (kind == GROUP_MESSAGE)
        return take_message(group, number);
    return kind == GROUP_DONE && take_done(group, number);
}
