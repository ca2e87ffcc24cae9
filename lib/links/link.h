/*
 * The state that the files of lib/links share, and the small operations on one link. Each file
 * calls only those below it:
 *
 *   links.c                      polls the transports, and counts ticks
 *   links_transfer.c, duplex.c   the calls that users make
 *   dialling.c                   makes links
 *   users.c                      calls users back
 *   lanes.c                      makes and picks further links between the same two hosts
 *   link.c                       adds and closes a link, and posts on it
 *   throttle.c, spread.c         pace the sends of blocks, and spread them over lanes
 */
#pragma once

#include "links/links.h"
#include "links/spread.h"
#include "links/throttle.h"

/* The cause that is given for a link or an attempt that has heard nothing for too long. */
#define LINK_SILENT "no answer"

enum {
    /* Time is counted in ticks, so that a pause of this process is not taken for silence. */
    TICKS_UNTIL_SILENT = 64,
    BREAK_TEXT_MAX = 80,
};

/* The first byte of a sealed message. */
enum message_kind {
    MESSAGE_PING,
    MESSAGE_TRIAL, /* It asks for a MESSAGE_FILLER, to measure the path. */
    MESSAGE_FILLER,
    MESSAGE_USER,       /* The rest is for a subscriber, or for the user of a duplex link. */
    MESSAGE_LAST_BREAK, /* A supplier says why its last link to this consumer ended. */
    MESSAGE_ASK,        /* It is like MESSAGE_USER, but an answer is due on the same lane. */
    MESSAGE_LANES,      /* A consumer asks for lanes. */
};

enum link_state {
    LINK_DIALLED,   /* The greeting is sent, and the answer is due. */
    LINK_ACCEPTED,  /* The greeting is due. */
    LINK_KEYED,     /* The handshake is done. The other end has yet to speak, or to choose. */
    LINK_CANDIDATE, /* The other end has proved itself, and this end may choose the link. */
    LINK_UP,
};

/* A pair that is a link, or is on its way to becoming one. */
struct link {
    struct pair *pair;
    enum link_state state;
    bool accepted;  /* The other end dialled. */
    bool connected; /* The pair has reached the other end. */
    bool offloaded; /* Workers copy the blocks on it, if its transport needs that. */
    bool announced; /* The user of a duplex link has been told that it is up. */
    struct session session;
    struct pair_address address; /* The address that this end dialled, if it did. */
    size_t address_index;        /* The place of that address in the peer's list. */
    micros round_trip; /* It is measured when the link is chosen, before data queues up on it. */
    unsigned trials_sent;
    unsigned trials_answered;
    uint64_t activity;       /* The pair's count of activity at the last tick. */
    unsigned silent_ticks;   /* The ticks since anything arrived, or since it began if not up. */
    unsigned unpinged_ticks; /* The ticks since anything was sent. */
    char last_break[BREAK_TEXT_MAX]; /* The text of the supplier's MESSAGE_LAST_BREAK, if any. */
    TAILQ_ENTRY(link) entry;
    struct attempt *attempt; /* The attempt in dialling.c that it takes part in, or NULL. */
    LIST_ENTRY(link) attempt_entry;
};

struct waiting_send {
    uint64_t tag;
    struct slice slice;
};

/* The links between a consumer and a supplier, once there may be more than the first. */
struct lanes {
    struct links *owner;
    struct link *links[LANES_MAX]; /* Those that are up, by their numbers. */
    uint32_t wanted;               /* The lanes below this number get blocks. */
    uint32_t dialled_end;          /* The supplier has dialled those below this number. */
    struct spread spread;
    ARRAY(struct waiting_send) waiting; /* At a supplier, the blocks that no lane is free for. */

    /* At a consumer: the first of the lanes that it last asked for. */
    uint32_t awaited;
    struct timer dial; /* It has the consumer dial them, unless one has come by then. */
};

/* Another host. The arrays are indexed by the role of this end. */
struct peer {
    host_id id;
    struct pair_addresses addresses;
    bool has_addresses; /* They have been set, though a host that only tunnels lists none. */
    struct link *links[LINK_ROLES]; /* The first links that are up. */
    struct lanes *lanes[LINK_ROLES];
    struct attempt *attempts[LINK_ROLES];
    bool disconnected; /* A subscriber has ended the link, and the others have yet to be told. */
    const struct subscriber *disconnected_by; /* The subscriber that need not be told, or NULL. */
    bool wanted_again;               /* A subscriber has asked for a link that was up already. */
    char last_break[BREAK_TEXT_MAX]; /* Why the last link on which this host supplied it ended. */
    LIST_ENTRY(peer) entry;
};

struct links {
    struct links_config config;
    struct watch watches[TRANSPORT_KINDS];
    struct timer poll; /* Whoever gives a pair work starts this, so that the work gets done. */
    struct timer tick;
    unsigned tick_step;  /* The number of ticks that `tick` has been set for. */
    struct peer **by_id; /* An entry is NULL until the host is first named. */
    LIST_HEAD(, peer) known;
    TAILQ_HEAD(, link) all; /* The oldest comes first. */
    LIST_HEAD(, attempt) attempts;
    LIST_HEAD(, subscriber) subscribers;
    struct throttle throttle;
    struct workers *workers; /* Those of the subscribers, or NULL until there is one. */
    size_t unproven_count;   /* The number of links for which link_is_unproven holds. */
    bool events_deferred;    /* Some peer has `disconnected` or `wanted_again` set. */
};

static inline enum transport_kind link_transport_kind(const struct link *link)
{
    return link->pair->transport->ops->kind;
}

/* Sets the tick timer to fire after that many ticks. */
void links_set_tick_step(struct links *links, unsigned ticks);

/* Finds the peer, or adds it. Fails if the job has no such host. */
struct peer *peer_get(struct links *links, host_id id, struct error *error);

/* Says whether the link is an incoming call from somebody who may be outside the job. */
bool link_is_unproven(const struct link *link);

/* Takes the pair over, also on failure. */
struct link *link_add(struct links *links, struct pair *pair, enum link_state state,
                      struct error *error);

/* Dials from the rail, and sends the greeting. */
struct link *link_dial_from(struct links *links, struct transport *rail,
                            const struct pair_address *address, host_id peer, enum link_role role,
                            uint32_t lane, struct error *error);

/* Does the same from the rail that suits the address. */
struct link *link_dial(struct links *links, const struct pair_address *address, host_id peer,
                       enum link_role role, uint32_t lane, struct error *error);

/* Takes the link out of its attempt, and makes it the peer's first link in its role, or a lane. */
void link_set_up(struct links *links, struct peer *peer, struct link *link);

/* Closes and frees the link, and tells nobody. A first link takes its lanes with it. */
void link_close(struct links *links, struct link *link);

/* Has the workers copy the blocks on the link from now on, if its transport needs that. */
void link_offload(struct links *links, struct link *link);

/* Seals `head` and `body` into one message, and posts it. A failure to seal aborts the loop. */
void link_post(struct links *links, struct link *link, enum message_kind kind, struct span head,
               struct span body);
void link_ping(struct links *links, struct link *link);
