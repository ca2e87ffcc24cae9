/*
 * The sender's record of a group's members: who has joined, who has dropped out, and who holds
 * which messages. Who supplies whom is left to the broadcast's coordinator.
 */
#include <stdio.h>

#include "api/group/group_state.h"
#include "api/support/log.h"
#include "broadcast/coordinator.h"

/* Another message starts while less than this is under way, which bounds what receivers hold. */
#define BYTES_AHEAD (32 * MIB)
#define SILENCE_MAX (20 * SECOND)

enum {
    MESSAGES_AHEAD = 64
};

enum member_state {
    MEMBER_NOT_LISTED,
    MEMBER_INVITED,
    MEMBER_JOINED,
    MEMBER_DROPPED,
};

struct member {
    enum member_state state;
    uint64_t held;
    char name[16];
};

struct membership {
    relaycp_group *group;
    struct member *members; /* By rank. */
    struct coordinator *coordinator;
    uint64_t announced; /* How many messages the members have been told of. */
    uint64_t done;      /* How many messages they have been told that all hold. */
    uint64_t events;    /* A count that grows when a member joins, holds more or drops out. */
    bool ended;
};

/* Visits the ranks of the group but the sender, in the order of its list. */
#define FOR_EACH_RECEIVER(self, rank)                          \
    for (const int *(rank) = (self)->group->options.ranks + 1; \
         (rank) < (self)->group->options.ranks + (self)->group->options.count; (rank)++)

static void send_to_receivers(struct membership *self, const struct packet *packet)
{
    FOR_EACH_RECEIVER (self, rank)
        if (self->members[*rank].state != MEMBER_DROPPED)
            peers_send(self->group->context->peers, *rank, packet);
}

static void send_to_all(struct membership *self, const struct packet *packet)
{
    if (self->members[self->group->sender].state != MEMBER_DROPPED)
        peers_send(self->group->context->peers, self->group->sender, packet);
    send_to_receivers(self, packet);
}

static void drop(struct membership *self, int rank, const char *cause)
{
    struct packet packet;

    if (self->members[rank].state == MEMBER_DROPPED)
        return;
    wire_put_u32(group_packet_begin(&packet, self->group, GROUP_DROPOUT), (uint32_t)rank);
    wire_put_u8(&packet.head, peers_is_dead(self->group->context->peers, rank));
    wire_put_string(&packet.head, cause);
    send_to_all(self, &packet);
    self->members[rank].state = MEMBER_DROPPED;
    self->events++;
    if (rank == self->group->sender)
        coordinator_stop(self->coordinator);
    else
        coordinator_remove(self->coordinator, (host_id)rank);
    timer_soon(&self->group->review);
}

static void drop_for(struct membership *self, int rank, const char *reason)
{
    struct error cause;

    error_set(&cause, "rank %d has dropped out: %s", rank, reason);
    drop(self, rank, cause.text);
}

void membership_dismiss(struct membership *self, const char *cause)
{
    drop_for(self, self->group->sender, cause);
}

static void send_to_participant(void *context, host_id rank, struct span message)
{
    const struct membership *self = context;
    struct packet packet;

    group_packet_begin(&packet, self->group, GROUP_FOR_PARTICIPANT);
    packet.body = message;
    peers_send(self->group->context->peers, (int)rank, &packet);
}

static void on_give_up(void *self, host_id rank, const char *trouble)
{
    drop_for(self, (int)rank, "it can reach no member that has the blocks");
}

static micros silence_limit(const relaycp_group *group)
{
    return MIN(group->context->silence_limit / 2, MAX(SILENCE_MAX, 8 * group->interval));
}

static void on_silent(void *context, host_id rank)
{
    const struct membership *self = context;
    if (self->members[rank].state != MEMBER_DROPPED)
        peers_declare_silent(self->group->context->peers, (int)rank, silence_limit(self->group));
}

static void on_log(void *context, bool is_trouble, const char *line)
{
    const struct membership *self = context;

    log_line(is_trouble ? RELAYCP_LOG_INFO : RELAYCP_LOG_DEBUG, self->group->sender,
             "as the sender: %s", line);
}

static bool start_coordinator(struct membership *self, enum schedule_kind schedule,
                              struct error *error)
{
    const relaycp_group *group = self->group;
    const relaycp_context *context = group->context;
    size_t count = (size_t)group->options.count;
    struct broadcast_host *hosts = memory_allocate(count, sizeof *hosts, error);

    if (!hosts)
        return false;
    for (size_t i = 0; i < count; i++) {
        int rank = group->options.ranks[i];
        struct member *member = &self->members[rank];

        member->state = MEMBER_INVITED;
        snprintf(member->name, sizeof member->name, "rank %d", rank);
        hosts[i] = (struct broadcast_host){(host_id)rank, member->name,
                                           .machine = (uint64_t)context->machines[rank] + 1,
                                           .rack = context_rack_of(context, rank)};
    }
    self->coordinator = coordinator_create(
        &(struct coordinator_config){.loop = context->loop,
                                     .hosts = hosts,
                                     .count = count,
                                     .host_count = (host_id)context->size,
                                     .workload = {.bytes = group->is_broadcast
                                                               ? user_memory_size(group->broadcast)
                                                               : SIZE_UNKNOWN,
                                                  .is_in_memory = true,
                                                  .link_rate = context->link_rate,
                                                  .memory = context->memory,
                                                  .round_trip = context->groups->round_trip},
                                     .schedule = schedule,
                                     .params = {.block_size = (uint32_t)group->options.block_size,
                                                .encrypt = context->encrypt},
                                     .small_pool = true,
                                     .fallback = FALLBACK_SOURCE,
                                     .waits_for_all = true,
                                     .report_interval = group->interval,
                                     .trouble_limit = context->silence_limit / 2,
                                     .silence_limit = silence_limit(group),
                                     .send = send_to_participant,
                                     .give_up = on_give_up,
                                     .silent = on_silent,
                                     .log = on_log,
                                     .context = self},
        error);
    free(hosts);
    return self->coordinator != NULL;
}

static void invite(struct membership *self)
{
    const relaycp_group *group = self->group;
    struct packet packet;
    struct buffer *head = group_packet_begin(&packet, group, GROUP_INVITATION);

    wire_put_u32(head, group->id);
    wire_put_u8(head, group->is_broadcast);
    wire_put_u64(head, group->list_sum);
    wire_put_u32(head, (uint32_t)group->interval);
    params_put(head, &group->params);
    send_to_receivers(self, &packet);
    /* Those of a broadcast have answered its roll call, so none has a reason to keep silent. */
    if (group->is_broadcast)
        FOR_EACH_RECEIVER (self, rank)
            coordinator_hear(self->coordinator, (host_id)*rank);
}

struct membership *membership_create(relaycp_group *group, enum schedule_kind schedule,
                                     struct error *error)
{
    struct membership *self = memory_allocate(1, sizeof *self, error);

    if (!self)
        return NULL;
    self->group = group;
    self->members = memory_allocate((size_t)group->context->size, sizeof *self->members, error);
    if (!self->members || !start_coordinator(self, schedule, error)) {
        membership_destroy(self);
        return NULL;
    }
    group->params = *coordinator_params(self->coordinator);
    invite(self);
    return self;
}

void membership_destroy(struct membership *self)
{
    if (!self)
        return;
    coordinator_destroy(self->coordinator);
    free(self->members);
    free(self);
}

bool membership_receive(struct membership *self, int rank, enum group_packet kind,
                        struct reader *packet)
{
    struct member *member = &self->members[rank];

    if (member->state == MEMBER_NOT_LISTED || member->state == MEMBER_DROPPED)
        return member->state == MEMBER_DROPPED;
    if (rank != self->group->sender)
        coordinator_hear(self->coordinator, (host_id)rank);
    if (kind == GROUP_FOR_COORDINATOR)
        return coordinator_receive(self->coordinator, (host_id)rank,
                                   wire_get_span(packet, packet->left));
    timer_soon(&self->group->review);
    self->events++;
    if (kind == GROUP_JOIN) {
        member->state = MEMBER_JOINED;
        coordinator_join(self->coordinator, (host_id)rank);
    } else if (kind == GROUP_HELD) {
        member->held = wire_get_u64(packet);
    } else if (kind == GROUP_QUIT) {
        drop_for(self, rank, wire_get_string(packet));
    }
    return kind <= GROUP_QUIT && reader_finished(packet);
}

/* Drops the ranks that are gone. Returns whether all the others have joined. */
static bool review_members(struct membership *self)
{
    bool all_here = true;

    FOR_EACH_RECEIVER (self, rank) {
        const struct api_error *loss = peers_loss(self->group->context->peers, *rank);

        if (loss)
            drop(self, *rank, loss->error.text);
        all_here &= self->members[*rank].state != MEMBER_INVITED;
    }
    return all_here;
}

static void announce_messages(struct membership *self)
{
    relaycp_group *group = self->group;
    const struct listed_message *message = STAILQ_FIRST(&group->messages.list);
    struct packet packet;

    for (size_t count = 0, bytes = 0; message && count < MESSAGES_AHEAD && bytes < BYTES_AHEAD;
         count++) {
        if (message->number == self->announced) {
            self->announced++;
            wire_put_u64(group_packet_begin(&packet, group, GROUP_MESSAGE), message->size);
            send_to_receivers(self, &packet);
            transfer_on_offer(group->participant.transfer, 0, message->end_block);
            coordinator_set_size(self->coordinator, group->messages.blocks);
        }
        bytes += message->size;
        message = STAILQ_NEXT(message, link);
    }
}

static void announce_done(struct membership *self)
{
    uint64_t done = self->announced;
    struct packet packet;

    FOR_EACH_RECEIVER (self, rank)
        if (self->members[*rank].state != MEMBER_DROPPED)
            done = MIN(done, self->members[*rank].held);
    if (done <= self->done)
        return;
    self->done = done;
    self->group->context->groups->round_trip = coordinator_round_trip(self->coordinator);
    wire_put_u64(group_packet_begin(&packet, self->group, GROUP_DONE), done);
    send_to_all(self, &packet);
}

void membership_review(struct membership *self)
{
    struct packet packet;

    if (self->ended || !review_members(self))
        return;
    announce_messages(self);
    announce_done(self);
    self->ended = self->group->closing && self->done == self->group->messages.count;
    if (!self->ended)
        return;
    coordinator_stop(self->coordinator);
    group_packet_begin(&packet, self->group, GROUP_END);
    send_to_all(self, &packet);
}

void membership_set_resting(struct membership *self, bool resting)
{
    coordinator_set_resting(self->coordinator, resting);
}

bool membership_suits(const struct membership *self, size_t size)
{
    return coordinator_suits(self->coordinator, size);
}

static uint64_t low_of(const struct membership *self, int rank)
{
    return coordinator_progress(self->coordinator, (host_id)rank).low;
}

/* Of those that are equally far behind, the first in the list is likely to hold up the rest. */
static int find_slowest(const struct membership *self)
{
    int sender = self->group->sender, slowest = sender;

    FOR_EACH_RECEIVER (self, rank) {
        const struct member *member = &self->members[*rank];

        if (member->state == MEMBER_INVITED)
            return *rank;
        if (member->state == MEMBER_JOINED && member->held < self->announced &&
            (slowest == sender || low_of(self, *rank) < low_of(self, slowest)))
            slowest = *rank;
    }
    return slowest;
}

void membership_tick(struct membership *self)
{
    relaycp_group *group = self->group;
    uint64_t progress_count = self->events;
    struct packet packet;

    coordinator_tick(self->coordinator);
    FOR_EACH_RECEIVER (self, rank)
        progress_count += low_of(self, *rank);
    wire_put_u64(group_packet_begin(&packet, group, GROUP_PROGRESS), progress_count);
    wire_put_u32(&packet.head, (uint32_t)find_slowest(self));
    for (int i = 0; i < group->options.count; i++)
        if (self->members[group->options.ranks[i]].state == MEMBER_JOINED)
            peers_send(group->context->peers, group->options.ranks[i], &packet);
    timer_soon(&group->review);
}
