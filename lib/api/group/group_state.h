/*
 * A group's state. Each file of this folder calls only those below it in this list:
 *
 *   groups.c       opens and closes groups, and matches each with its invitation
 *   member.c       does what every member does: the transfer, and the caller's callbacks
 *   membership.c   does what only the sender does: it follows who has joined and who holds what
 */
#pragma once

#include "api/group/groups.h"
#include "api/memory/message_list.h"
#include "base/memory.h"
#include "broadcast/participant.h"

/* The second byte of a packet, which the group's serial follows. The values travel. */
enum group_packet {
    /* These come from the sender. */
    GROUP_INVITATION = 1,  /* The id, whether it is a broadcast, list_sum, interval and params. */
    GROUP_FOR_PARTICIPANT, /* One of the messages in broadcast/message.h. */
    GROUP_MESSAGE,         /* The size of the next message. */
    GROUP_DONE,            /* How many messages all members hold. */
    GROUP_PROGRESS,        /* A count that grows with any progress, and the slowest rank. */
    GROUP_DROPOUT,         /* A rank, whether it is dead, and the cause. */
    GROUP_END,

    /* These go to the sender. */
    GROUP_JOIN,
    GROUP_FOR_COORDINATOR, /* One of the messages in broadcast/message.h. */
    GROUP_HELD,            /* How many messages the member holds. */
    GROUP_QUIT,            /* The cause. */
};

struct groups {
    TAILQ_HEAD(, relaycp_group) all; /* The oldest is first. */
    relaycp_group *kept;             /* The group of the last large broadcast, or NULL. */
    struct pool pool;                /* That of every group for broadcasts, one after the other. */
    struct workers *callbacks;       /* One thread, started for the first group with callbacks. */
    uint64_t opened;                 /* How many groups this rank has opened as the sender. */

    /*
     * The round trip that this rank's last group measured, or 0. The next one starts from it, or
     * else every broadcast in a series might change its schedule and break its links.
     */
    micros round_trip;
};

/* One of the caller's callbacks, from when it is due until it has returned. */
struct call {
    struct task task;
    struct listed_message *message; /* It is NULL while there is no call. */
    struct api_error outcome;
};

/* A group is made when it is opened here or when its invitation comes, and begins after both. */
struct relaycp_group {
    relaycp_context *context;
    int sender;
    uint32_t id;
    bool is_broadcast;

    /* These are set when it is opened here. */
    bool opened;
    relaycp_group_options options; /* The group owns this copy of `ranks`. */
    uint64_t own_list_sum;         /* The checksum of this rank's list of members. */

    /* These come with the invitation. */
    uint64_t serial;   /* It is 0 until then. */
    uint64_t list_sum; /* The checksum of the sender's list of members. */
    micros interval;   /* The time between reports. */
    struct transfer_params params;

    struct participant participant; /* Its transfer is NULL before it begins and once retired. */
    bool retiring;
    struct membership *membership; /* Only the sender has one. */

    struct message_list messages;
    uint64_t placed;   /* How many messages this member has got memory for. */
    uint64_t held;     /* How many messages this member holds. */
    uint64_t done;     /* How many messages all members hold. */
    uint64_t released; /* The blocks below this are not read any more. */
    struct call call;

    struct user_memory *broadcast; /* The memory of the broadcast under way, or NULL. */
    micros tick_left;              /* While it rests, the time that was left until the next tick. */
    bool is_resting;
    bool closing;
    bool ended;
    struct api_error failure;
    struct api_error dropout; /* It tells of the first other member that dropped out. */
    uint64_t done_before_dropout;

    uint64_t progress_count; /* As the last GROUP_PROGRESS said. */
    int slowest;             /* The rank that is blamed if the group times out. */
    micros heard_at;         /* When the sender was last heard. */
    micros progressed_at;    /* The timeout counts from here. */
    struct timer review;     /* Start it after anything that may let the group go on. */
    struct timer tick;
    TAILQ_ENTRY(relaycp_group) link;
};

static inline bool group_has_failed(const relaycp_group *group)
{
    return group->failure.status != RELAYCP_OK;
}

static inline bool group_is_over(const relaycp_group *group)
{
    return group->ended || group_has_failed(group);
}

/* A serial is count * RELAYCP_RANKS_MAX + sender. The sender keeps open groups' ids distinct, and
 * the top bit is left to the transfers of messages. */
static inline uint32_t group_transfer_id(uint64_t serial)
{
    return (uint32_t)serial & INT32_MAX;
}

/* Starts a packet about the group, and returns its head for the caller to append to. */
static inline struct buffer *group_packet_begin(struct packet *packet, const relaycp_group *group,
                                                enum group_packet kind)
{
    wire_put_u8(packet_begin(packet, TOPIC_GROUP), (uint8_t)kind);
    wire_put_u64(&packet->head, group->serial);
    return &packet->head;
}

/* member.c */

void member_init(relaycp_group *group);

/* Call it once the group is both opened and invited. */
void member_begin(relaycp_group *group);

/* Takes a packet from the sender. False if it is malformed. */
bool member_receive(relaycp_group *group, enum group_packet kind, struct reader *packet);

/* Takes this member out of the group, and tells nobody. */
void member_fail(relaycp_group *group, const struct api_error *cause);

/* Takes this member out of the group, and tells the others. */
void member_quit(relaycp_group *group, const struct api_error *cause);

/* Lets a broadcast's group rest, or wakes it. */
void member_set_resting(relaycp_group *group, bool resting);

/* Whether nothing runs for the group any more, and no callback is due. */
bool member_has_finished(const relaycp_group *group);

/* membership.c */

/* Chooses the group's params, and invites the other members. */
struct membership *membership_create(relaycp_group *group, enum schedule_kind schedule,
                                     struct error *error);
void membership_destroy(struct membership *self);

/* Takes a packet from a member. False if it is malformed. */
bool membership_receive(struct membership *self, int rank, enum group_packet kind,
                        struct reader *packet);

/* Does what events have made due. */
void membership_review(struct membership *self);

/* Call it at every interval. */
void membership_tick(struct membership *self);

/* These pass on the calls of coordinator.h. */
void membership_set_resting(struct membership *self, bool resting);
bool membership_suits(const struct membership *self, size_t size);

/* Tells all members that the sender itself has dropped out. */
void membership_dismiss(struct membership *self, const char *cause);
