/* The sender's view of a group's members: who has joined, who holds what, and who supplies whom. */
#include "api/group/group_state.h"
#include "api/support/log.h"
#include "base/format.h"
#include "relay/planner.h"

/* Another message starts while less than this is under way, which bounds what receivers hold. */
#define BYTES_AHEAD (32 * MIB)
#define SILENCE_MAX (20 * SECOND)

enum {
    MESSAGES_AHEAD = 64,
    WINDOWS_OF_SLOTS = 3, /* a block that has left the pool is still in the caller's memory */
    STRANGER = -1,
};

struct entry {
    bool joined;
    bool dropped;
    uint64_t held;
    uint64_t low;
    micros silence; /* counted in ticks, so that a pause of the sender is not held against it */
};

/* The planner knows a member by its place in the list. */
struct roster {
    relaycp_group *group;
    struct entry *entries;
    int *places; /* by rank */
    host_id *neighbours;
    struct planner *planner;
    bool started; /* all have joined, or dropped out */
    uint64_t announced;
    uint64_t done;
    uint64_t pulse;
    bool ended;
};

static int rank_at(const struct roster *roster, int place)
{
    return roster->group->options.ranks[place];
}

static int member_count(const struct roster *roster)
{
    return roster->group->options.count;
}

/* To the members from place `first` on: 0 includes the sender itself. */
static void say_from(struct roster *roster, int first, const struct packet *packet)
{
    for (int place = first; place < member_count(roster); place++)
        if (!roster->entries[place].dropped)
            peers_send(roster->group->context->peers, rank_at(roster, place), packet);
}

static void drop(struct roster *roster, int place, const char *cause)
{
    int rank = rank_at(roster, place);
    struct packet packet;

    if (roster->entries[place].dropped)
        return;
    wire_put_u32(group_packet_begin(&packet, roster->group, GROUP_DROPOUT), (uint32_t)rank);
    wire_put_u8(&packet.head, peers_is_dead(roster->group->context->peers, rank));
    wire_put_string(&packet.head, cause);
    say_from(roster, 0, &packet);
    roster->entries[place].dropped = true;
    roster->pulse++;
    timer_soon(&roster->group->turn);
}

static void drop_for(struct roster *roster, int place, const char *reason)
{
    struct error cause;

    error_set(&cause, "rank %d has dropped out: %s", rank_at(roster, place), reason);
    drop(roster, place, cause.text);
}

void roster_dismiss(struct roster *roster, const char *cause)
{
    drop_for(roster, 0, cause);
}

static void give_up(void *roster, host_id place)
{
    drop_for(roster, (int)place, "it can reach no member that has the blocks");
}

static void send_plan(void *context, host_id place, const struct plan *plan)
{
    struct roster *roster = context;
    struct plan by_rank = *plan;
    struct packet packet;

    for (uint32_t i = 0; i < plan->supplier_count; i++)
        by_rank.suppliers[i].host = swap_source(
            (host_id)roster->group->sender, (host_id)rank_at(roster, (int)plan->suppliers[i].host));
    plan_put(group_packet_begin(&packet, roster->group, GROUP_PLAN), &by_rank);
    peers_send(roster->group->context->peers, rank_at(roster, (int)place), &packet);
}

/* A member's neighbour is the one before it on its machine, or itself. Counts the machines. */
static uint32_t find_neighbours(struct roster *roster)
{
    const relaycp_context *context = roster->group->context;
    int *last_on = roster->places; /* not yet in use */
    uint32_t machines = 0;

    for (int rank = 0; rank < context->size; rank++)
        last_on[rank] = STRANGER;
    for (int place = 0; place < member_count(roster); place++) {
        int *last = &last_on[context->machines[rank_at(roster, place)]];

        machines += *last == STRANGER;
        roster->neighbours[place] = (host_id)(*last == STRANGER ? place : *last);
        *last = place;
    }
    return machines;
}

static enum schedule_kind choose_terms(relaycp_group *group, uint32_t machines,
                                       enum schedule_kind schedule, uint32_t *window)
{
    const struct workload workload = {.hosts = MAX(machines - 1, 1),
                                      .bytes =
                                          group->is_broadcast ? group->lone.size : SIZE_UNKNOWN,
                                      .link_rate = group->context->link_rate};
    struct transfer_params *params = &group->params;

    if (schedule == SCHEDULE_KINDS)
        schedule = params_choose_schedule(&workload, (uint32_t)group->options.block_size);
    params->block_size = group->options.block_size ? (uint32_t)group->options.block_size
                                                   : params_choose_block_size(&workload, schedule);
    params->encrypt = group->context->encrypt;
    params_choose_buffers(&workload, params);
    params->slots = WINDOWS_OF_SLOTS * params->window;
    *window = params_choose_window(&workload, schedule, params);
    return schedule;
}

static bool prepare(struct roster *roster, enum schedule_kind schedule, struct error *error)
{
    relaycp_group *group = roster->group;
    size_t count = (size_t)member_count(roster);
    uint32_t window;

    if (!(roster->entries = memory_allocate(count, sizeof *roster->entries, error)) ||
        !(roster->neighbours = memory_allocate(count, sizeof *roster->neighbours, error)) ||
        !(roster->places =
              memory_allocate((size_t)group->context->size, sizeof *roster->places, error)))
        return false;
    schedule = choose_terms(group, find_neighbours(roster), schedule, &window);
    for (int rank = 0; rank < group->context->size; rank++)
        roster->places[rank] = STRANGER;
    for (int place = 0; place < member_count(roster); place++)
        roster->places[rank_at(roster, place)] = place;
    roster->planner =
        planner_create(&(struct planner_config){.host_count = (host_id)count,
                                                .schedule = schedule,
                                                .window = window,
                                                .fallback = FALLBACK_SOURCE,
                                                .report_interval = group->interval,
                                                .timeout = group->context->timeout / 2,
                                                .neighbours = roster->neighbours,
                                                .send_plan = send_plan,
                                                .give_up = give_up,
                                                .context = roster},
                       error);
    return roster->planner != NULL;
}

struct roster *roster_create(relaycp_group *group, enum schedule_kind schedule, struct error *error)
{
    struct roster *roster = memory_allocate(1, sizeof *roster, error);

    if (!roster)
        return NULL;
    roster->group = group;
    if (prepare(roster, schedule, error))
        return roster;
    roster_destroy(roster);
    return NULL;
}

void roster_destroy(struct roster *roster)
{
    if (!roster)
        return;
    planner_destroy(roster->planner);
    free(roster->entries);
    free(roster->places);
    free(roster->neighbours);
    free(roster);
}

void roster_invite(struct roster *roster)
{
    const relaycp_group *group = roster->group;
    struct packet packet;
    struct buffer *head = group_packet_begin(&packet, group, GROUP_INVITATION);

    wire_put_u32(head, group->id);
    wire_put_u8(head, group->is_broadcast);
    wire_put_u64(head, group->list_sum);
    wire_put_u32(head, (uint32_t)group->interval);
    params_put(head, &group->params);
    say_from(roster, 1, &packet);
}

static bool take_report(struct roster *roster, int place, struct reader *packet)
{
    struct entry *entry = &roster->entries[place];
    struct report report;

    report_get(packet, (host_id)roster->group->context->size, &report);
    for (uint32_t i = 0; i < report.backlog_count; i++) {
        host_id rank = swap_source((host_id)roster->group->sender, report.backlogs[i].consumer);
        int consumer = roster->places[rank];

        if (consumer == STRANGER)
            return false;
        report.backlogs[i].consumer = (host_id)consumer;
    }
    roster->pulse += report.low > entry->low;
    entry->low = report.low;
    if (!reader_finished(packet))
        return false;
    if (roster->started)
        planner_on_report(roster->planner, (host_id)place, &report, clock_now());
    return true;
}

static bool take_trouble(struct roster *roster, int place, struct reader *packet)
{
    const relaycp_context *context = roster->group->context;
    int supplier = (int)wire_get_bounded(packet, 0, (uint32_t)context->size - 1);
    uint32_t plan = wire_get_u32(packet);
    const char *cause = wire_get_string(packet);

    if (!reader_finished(packet) || roster->places[supplier] == STRANGER)
        return false;
    log_line(RELAYCP_LOG_INFO, context->rank, "hears that rank %d cannot use rank %d: %s",
             rank_at(roster, place), supplier, cause);
    planner_on_trouble(roster->planner, (host_id)place, (host_id)roster->places[supplier], plan,
                       clock_now());
    return true;
}

bool roster_hear(struct roster *roster, int rank, enum group_packet kind, struct reader *packet)
{
    int place = roster->places[rank];

    if (place == STRANGER || roster->entries[place].dropped)
        return place != STRANGER;

    struct entry *entry = &roster->entries[place];
    entry->silence = 0;
    if (kind == GROUP_REPORT)
        return take_report(roster, place, packet);
    timer_soon(&roster->group->turn);
    if (kind == GROUP_TROUBLE)
        return take_trouble(roster, place, packet);
    roster->pulse++;
    if (kind == GROUP_JOIN)
        entry->joined = true;
    else if (kind == GROUP_HELD)
        entry->held = wire_get_u64(packet);
    else if (kind == GROUP_QUIT)
        drop_for(roster, place, wire_get_string(packet));
    return kind <= GROUP_QUIT && reader_finished(packet);
}

static void review_members(struct roster *roster)
{
    bool all_here = true;

    for (int place = 1; place < member_count(roster); place++) {
        const struct api_error *loss =
            peers_loss(roster->group->context->peers, rank_at(roster, place));

        if (loss)
            drop(roster, place, loss->error.text);
        if (roster->entries[place].dropped)
            planner_on_loss(roster->planner, (host_id)place);
        all_here &= roster->entries[place].joined || roster->entries[place].dropped;
    }
    for (int place = 1; all_here && !roster->started && place < member_count(roster); place++)
        if (!roster->entries[place].dropped)
            planner_on_join(roster->planner, (host_id)place, clock_now());
    roster->started = all_here;
}

static void announce_messages(struct roster *roster)
{
    relaycp_group *group = roster->group;
    const struct parcel *parcel = STAILQ_FIRST(&group->parcels.list);
    struct packet packet;

    for (size_t count = 0, bytes = 0; parcel && count < MESSAGES_AHEAD && bytes < BYTES_AHEAD;
         count++) {
        if (parcel->number == roster->announced) {
            roster->announced++;
            wire_put_u64(group_packet_begin(&packet, group, GROUP_MESSAGE), parcel->size);
            say_from(roster, 1, &packet);
            transfer_on_offer(group->transfer, parcel->end_block);
            planner_on_size(roster->planner, group->parcels.blocks);
        }
        bytes += parcel->size;
        parcel = STAILQ_NEXT(parcel, link);
    }
}

static void announce_done(struct roster *roster)
{
    uint64_t done = roster->announced;
    struct packet packet;

    for (int place = 1; place < member_count(roster); place++)
        if (!roster->entries[place].dropped)
            done = MIN(done, roster->entries[place].held);
    if (done <= roster->done)
        return;
    roster->done = done;
    wire_put_u64(group_packet_begin(&packet, roster->group, GROUP_DONE), done);
    say_from(roster, 0, &packet);
}

void roster_step(struct roster *roster)
{
    struct packet packet;

    if (roster->ended)
        return;
    review_members(roster);
    if (!roster->started)
        return;
    announce_messages(roster);
    announce_done(roster);
    roster->ended = roster->group->closing && roster->done == roster->group->parcels.count;
    if (!roster->ended) {
        planner_run(roster->planner, clock_now());
        return;
    }
    group_packet_begin(&packet, roster->group, GROUP_END);
    say_from(roster, 0, &packet);
}

/* Of those that are equally far behind, the first in the list is likely to hold up the rest. */
static int find_laggard(const struct roster *roster)
{
    const struct entry *entries = roster->entries;
    int laggard = 0;

    for (int place = 1; place < member_count(roster); place++) {
        if (entries[place].dropped)
            continue;
        if (!entries[place].joined)
            return place;
        if (entries[place].held < roster->announced &&
            (laggard == 0 || entries[place].low < entries[laggard].low))
            laggard = place;
    }
    return laggard;
}

void roster_tick(struct roster *roster)
{
    relaycp_group *group = roster->group;
    micros patience = MIN(group->context->timeout / 2, MAX(SILENCE_MAX, 8 * group->interval));
    struct error cause;
    struct packet packet;

    for (int place = 1; place < member_count(roster); place++) {
        struct entry *entry = &roster->entries[place];

        if (!entry->joined || entry->dropped || (entry->silence += group->interval) <= patience)
            continue;
        error_set(&cause, "rank %d is lost: it has been silent for %s", rank_at(roster, place),
                  format_duration(clock_seconds(patience)).text);
        peers_declare_dead(group->context->peers, rank_at(roster, place), cause.text);
    }
    wire_put_u64(group_packet_begin(&packet, group, GROUP_PULSE), roster->pulse);
    wire_put_u32(&packet.head, (uint32_t)rank_at(roster, find_laggard(roster)));
    for (int place = 0; place < member_count(roster); place++)
        if (roster->entries[place].joined && !roster->entries[place].dropped)
            peers_send(group->context->peers, rank_at(roster, place), &packet);
    timer_soon(&group->turn);
}
