/*
 * Shared by peers.c (links in use), dialling.c (how they are made), subscribers.c and line.c (their
 * two uses), and throttle.c.
 */
#pragma once

#include "base/memory.h"
#include "links/links.h"

/* Time is counted in ticks, so that a pause of this process does not look like others' silence. */
#define TICK (50 * MILLISECOND)

/* The cause given for a link on which nothing has arrived for too long. */
#define LINK_SILENT "no answer"

enum {
    TICKS_UNTIL_SILENT = 64,
    BREAK_TEXT_MAX = 80,
    ROUTE_TEXT_MAX = 200,
};

/* The first byte of a sealed message. */
enum note_kind {
    NOTE_PING,
    NOTE_TRIAL, /* asks for a NOTE_FILLER */
    NOTE_FILLER,
    NOTE_REQUEST,    /* for a subscriber, or on a line */
    NOTE_LAST_BREAK, /* from a supplier: why its last link to this consumer ended */
};

enum link_state {
    LINK_DIALLING,  /* greeted; the answer is due */
    LINK_STRANGER,  /* accepted; the greeting is due */
    LINK_KEYED,     /* the other end has yet to speak, or to choose */
    LINK_CANDIDATE, /* this end may choose it */
    LINK_UP,
};

struct link {
    struct pair *pair;
    enum link_state state;
    bool accepted;
    bool connected;
    bool announced; /* of a line: both ends have it, and the user knows */
    struct session session;
    struct pair_address address; /* if dialled */
    size_t rank;                 /* of that among the peer's */
    micros round_trip; /* Measured when it was chosen, since data queues up on it later. */
    unsigned trials_sent;
    unsigned trials_answered;
    uint64_t activity;
    unsigned silent_ticks;
    unsigned unpinged_ticks;
    char last_break[BREAK_TEXT_MAX]; /* at a consumer: what the supplier's NOTE_LAST_BREAK said */
    TAILQ_ENTRY(link) entry;
    LIST_ENTRY(link) rival; /* if it has an `attempt` */
    struct attempt *attempt;
};

/* The attempt to reach one host in one role. */
struct attempt {
    struct links *links;
    struct peer *peer;
    enum link_role role;
    LIST_HEAD(, link) rivals;
    uint32_t dialled; /* a bit for each address */
    unsigned ticks;
    bool sought_help;
    struct timer choice;
    struct error cause;
    LIST_ENTRY(attempt) entry;
};

struct peer {
    host_id id;
    struct pair_addresses addresses;
    struct link *links[LINK_ROLES]; /* by this end's role */
    struct attempt *attempts[LINK_ROLES];
    bool hung_up;                        /* the subscribers have yet to hear of it, */
    const struct subscriber *hung_up_by; /* but for this one */
    bool wanted_again;                   /* a subscriber asked for a link that was already up */
    char last_break[BREAK_TEXT_MAX]; /* why the last link on which this host supplied it ended */
    LIST_ENTRY(peer) entry;
};

struct held_send {
    struct link *link;
    uint64_t tag;
    struct slice slice;
};

struct throttle {
    ARRAY(struct held_send) held; /* oldest first */
    micros free_at;
    struct timer timer;
};

struct links {
    struct links_config config;
    struct watch watches[TRANSPORT_KINDS];
    struct timer turn;
    struct timer tick;
    unsigned stride; /* the ticks that the timer has been set for */
    struct peer **by_id;
    LIST_HEAD(, peer) known;
    TAILQ_HEAD(, link) all; /* oldest first */
    LIST_HEAD(, attempt) attempts;
    LIST_HEAD(, subscriber) subscribers;
    struct throttle throttle;
    size_t strangers;
    bool notices_due;
};

static inline bool is_line(enum link_role role)
{
    return role >= ROLE_LOWER;
}

static inline bool chooses(enum link_role role)
{
    return role == ROLE_CONSUMER || role == ROLE_LOWER;
}

struct peer *peer_for(struct links *links, host_id id, struct error *error);

/* Takes the pair over, also on failure. */
struct link *link_add(struct links *links, struct pair *pair, enum link_state state,
                      struct error *error);
void link_post(struct links *links, struct link *link, enum note_kind kind, struct span body);
void link_post_parts(struct links *links, struct link *link, const struct span *parts,
                     size_t count);

/* Makes it the one link of its host and role, and ends the attempt. */
void link_adopt(struct links *links, struct peer *peer, struct link *link);
void link_close(struct links *links, struct link *link);

/* Closes it, and tells whoever used it or waits for it. */
void link_drop(struct links *links, struct link *link, const char *cause);

/* The route's details are written to `text`. */
struct route link_route(const struct link *link, struct buffer *text);

void announce_up(struct links *links, const struct link *link);
void announce_down(struct links *links, host_id host, enum link_role role, const char *cause,
                   bool fell_silent);

/* Tells of what happened during a subscriber's own call, when it could not be called back. */
void subscribers_give_notices(struct links *links);

/* False if the request is malformed. */
bool subscribers_take_request(struct links *links, const struct link *link, struct reader *message);
void subscribers_take_completion(struct links *links, const struct link *link,
                                 const struct pair_event *event);

void attempt_begin(struct links *links, struct peer *peer, enum link_role role);
void attempt_end(struct attempt *attempt); /* may be NULL */
void attempt_tick(struct attempt *attempt);
void attempt_note_failure(struct link *link, const char *cause);

/* Takes a message of the handshake, or the kind of a sealed one, on a link that is not up. */
bool dialling_take_greeting(struct links *links, struct link *link, struct span message,
                            struct error *error);
bool dialling_take_note(struct links *links, struct link *link, enum note_kind kind,
                        struct error *error);

/* Takes a sealed message on a line that is up. */
bool line_take_note(struct links *links, struct link *link, enum note_kind kind,
                    struct reader *message);

/* Ticks come one by one from now on, for as long as there are attempts. */
void quicken_ticks(struct links *links);

void throttle_init(struct links *links, struct loop *loop);
void throttle_send(struct links *links, struct held_send send);
void throttle_forget(struct links *links, const struct link *link);
