/* Shared by groups.c (opening, closing), member.c (every member) and roster.c (the sender). */
#pragma once

#include "api/group/group.h"
#include "api/group/parcels.h"
#include "base/memory.h"
#include "relay/transfer.h"

/* The second byte of a note. The group's serial follows. The values are fixed. */
enum group_packet {
    /* From the sender. */
    GROUP_INVITATION = 1, /* id, whether it is a broadcast, the list's checksum, interval, terms */
    GROUP_PLAN,
    GROUP_MESSAGE, /* size */
    GROUP_DONE,    /* how many messages all members hold */
    GROUP_PULSE,   /* a count that grows with any progress, and the rank that is furthest behind */
    GROUP_DROPOUT, /* rank, whether it is dead, cause */
    GROUP_END,

    /* To it. */
    GROUP_JOIN,
    GROUP_REPORT,
    GROUP_TROUBLE, /* supplier, plan, cause */
    GROUP_HELD,    /* how many messages */
    GROUP_QUIT,    /* cause */
};

struct groups {
    TAILQ_HEAD(, relaycp_group) all; /* oldest first */
    struct workers *workers;         /* these two come with the first group */
    struct workers *callbacks;
    uint64_t opened; /* by this rank as the sender */
};

/* A callback on its way. */
struct call {
    struct task task;
    struct parcel *parcel; /* NULL while there is none */
    struct api_error outcome;
};

/* Made by its opening here or by its invitation, whichever is first. It begins after both. */
struct relaycp_group {
    relaycp_context *context;
    int sender;
    uint32_t id;
    bool is_broadcast;

    bool opened;
    relaycp_group_options options; /* with `ranks` its own */
    struct lone_message lone;

    uint64_t serial; /* 0 until the invitation */
    uint64_t list_sum;
    micros interval;
    struct transfer_params params;

    struct transfer *transfer;
    bool retiring;
    struct roster *roster; /* in the sender */

    /* Counts of messages that this member has memory for, that it holds, and that all hold. */
    struct parcels parcels;
    uint64_t housed;
    uint64_t held;
    uint64_t done;
    uint64_t released; /* blocks below this are not read any more */
    struct call call;

    bool closing;
    bool ended;
    struct api_error failure;
    struct api_error dropout; /* the first */
    uint64_t done_before_dropout;

    uint64_t pulse; /* these two from the last GROUP_PULSE */
    int laggard;
    micros heard_at; /* from the sender */
    micros moved_at; /* the timeout counts from here */
    struct timer turn;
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

/* A serial is count * RELAYCP_RANKS_MAX + sender. The sender keeps open groups' ids distinct. */
static inline uint32_t transfer_id_of(uint64_t serial)
{
    return (uint32_t)serial;
}

uint64_t group_list_sum(const relaycp_group_options *options);
struct buffer *group_packet_begin(struct packet *packet, const relaycp_group *group,
                                  enum group_packet kind);

void member_init(relaycp_group *group);

/* Once it is opened and invited. */
void member_begin(relaycp_group *group);
bool member_hear(relaycp_group *group, enum group_packet kind, struct reader *packet);

/* Both take this member out. The second also tells the others. */
void member_fail(relaycp_group *group, const struct api_error *cause);
void member_quit(relaycp_group *group, const struct api_error *cause);

/* Nothing runs for it any more, and no callback is due. */
bool member_has_finished(const relaycp_group *group);

/* Chooses the group's terms. NULL on failure. */
struct roster *roster_create(relaycp_group *group, enum schedule_kind schedule,
                             struct error *error);
void roster_destroy(struct roster *roster);
void roster_invite(struct roster *roster);
bool roster_hear(struct roster *roster, int rank, enum group_packet kind, struct reader *packet);

/* Does what events have made due. roster_tick comes every interval. */
void roster_step(struct roster *roster);
void roster_tick(struct roster *roster);

/* Tells all that the sender itself has dropped out. */
void roster_dismiss(struct roster *roster, const char *cause);
