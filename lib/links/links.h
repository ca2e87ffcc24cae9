/*
 * Links to the job's other hosts, by id. A link is a pair whose other end has proved that it
 * belongs to the job. It is made in whichever direction works, over the best path.
 *
 * Most links join a consumer, which asks, to a supplier, which answers with blocks. Two hosts that
 * supply each other have two links, so an ask never queues behind a block. Both ends ping, and a
 * link that stays silent is dropped. Transfers share these links as subscribers, and every message
 * and tag names its transfer. Such a link can be widened with lanes, which subscribers never see.
 *
 * A duplex link carries any other traffic, in both directions. Two hosts have at most one, and it
 * is never dropped for silence.
 *
 * All calls belong to the loop's thread.
 */
#pragma once

#include "base/loop.h"
#include "links/handshake.h"
#include "links/network.h"

enum {
    LINK_MESSAGE_MAX = PAIR_MESSAGE_MAX - SEAL_TAG_SIZE - 1 - 2 * sizeof(uint32_t)
};

struct links;

/* What the user of duplex links hears. Callbacks come from the loop, or from links_poll. */
struct duplex_events {
    void (*up)(void *context, host_id host);
    /* The link has ended, or the attempt has failed. The buffers that were on it are free again. */
    void (*down)(void *context, host_id host, const char *cause);
    /* A message has arrived. Returning false says that it is malformed, and drops the link. */
    bool (*heard)(void *context, host_id host, struct reader *message);
    /* The pair has given a PAIR_SENT or a PAIR_RECEIVED. Returning false drops the link. */
    bool (*moved)(void *context, host_id host, const struct pair_event *event);
    /*
     * Dialling has failed, so `host` must be told by another way to dial this one. If this is NULL,
     * an attempt fails as soon as its last address has.
     */
    void (*unreachable)(void *context, host_id host);
};

/* How another host was reached. The strings last only during the callback. */
struct route {
    enum transport_kind kind;
    const char *transport; /* The transport's name, with its provider if it has one. */
    const char *details;   /* The address and how it was chosen, for people. */
    micros round_trip;     /* As measured when the link was made, or 0. */
};

struct links_config {
    host_id self;
    host_id host_count;
    struct key key;
    const struct network *network; /* It stays the caller's, and must outlast the links. */
    uint64_t send_limit;           /* The bytes a second that all links together may send, or 0. */
    bool compare_paths;            /* A trial chooses among several TCP paths. */
    bool tunnels;                  /* A tunnel leads from here to every host. */

    /* Hears of each new link, except one on which this host is the supplier. It may be NULL. */
    void (*linked)(void *context, host_id host, const struct route *route);
    const struct duplex_events *duplex; /* If it is NULL, duplex links are refused. */
    void *context;
};

/*
 * What one transfer hears. Callbacks come from the loop or from links_poll, and those that tell of
 * closed links also from links_unsubscribe.
 */
struct subscriber {
    uint32_t transfer;
    struct workers *workers; /* They copy the blocks. All subscribers must name the same. */
    void (*supplier_up)(struct subscriber *self, host_id supplier, const struct route *route);
    /* Dialling has failed. The supplier must be told, by another way, to call links_call_back. */
    void (*needs_call)(struct subscriber *self, host_id supplier);
    /* A consumer that asked to be called cannot be reached either. */
    void (*unreachable)(struct subscriber *self, host_id consumer);
    /*
     * The link has ended, or the attempt has failed. The buffers of receives on it are free again.
     * It `fell_silent` if it was up, and nothing had arrived on it for too long.
     */
    void (*supplier_down)(struct subscriber *self, host_id supplier, const char *cause,
                          bool fell_silent);
    void (*received)(struct subscriber *self, host_id supplier, uint32_t ticket, size_t length);
    /* An ask has arrived. Returning false says that it is malformed, and drops the link. */
    bool (*asked)(struct subscriber *self, host_id consumer, struct reader *message);
    void (*sent)(struct subscriber *self, host_id consumer, uint32_t ticket);
    /* The link has ended. The buffers of sends on it are free again. */
    void (*consumer_down)(struct subscriber *self, host_id consumer);
    LIST_ENTRY(subscriber) link;
};

struct links *links_create(struct loop *loop, const struct links_config *config,
                           struct error *error);
void links_destroy(struct links *links);

void links_subscribe(struct links *links, struct subscriber *subscriber);

/* Unless the transfer is `idle`, any link may hold its buffers, so all but duplex ones end. */
void links_unsubscribe(struct links *links, struct subscriber *subscriber, bool idle);

/* Does at once what the loop would do for the transports. */
void links_poll(struct links *links);

const struct network *links_network(const struct links *links);

/* A host's addresses must be set before it is dialled or called back. */
bool links_set_addresses(struct links *links, host_id host, const struct pair_addresses *addresses,
                         struct error *error);

/* Whether the host's addresses have been set. */
bool links_knows(const struct links *links, host_id host);

/* Whether the link to a consumer, which must be up, goes through shared memory. */
bool links_shares_memory_with(const struct links *links, host_id consumer);

/* Leads to supplier_up or supplier_down, also if the link is up already. */
void links_connect(struct links *links, host_id supplier);

/* Dials a consumer that could not get through. */
void links_call_back(struct links *links, host_id consumer);

/* Ends the link or the attempt, and all asks on it. The other subscribers get supplier_down. */
void links_disconnect(struct links *links, const struct subscriber *caller, host_id supplier);

/*
 * Spreads the asks to a supplier over `count` lanes, if its link is up, and in any case over all of
 * this host's rails. That lasts as long as the link. Lanes that cannot be made are done without.
 */
void links_set_lanes(struct links *links, host_id supplier, uint32_t count);

/*
 * The next three calls need the link to be up. Both messages reach the supplier's `asked`, but not
 * always in order. An ask is answered into `slice`, by a send with the same `ticket`.
 */
void links_tell(struct links *links, const struct subscriber *caller, host_id supplier,
                struct span message);
void links_ask(struct links *links, const struct subscriber *caller, host_id supplier,
               uint32_t ticket, struct slice slice, struct span message);
void links_send(struct links *links, const struct subscriber *caller, host_id consumer,
                uint32_t ticket, struct slice slice);

/* Leads to `up` or `down`, unless there is a duplex link to the host already. */
void duplex_open(struct links *links, host_id host);

/*
 * Ends the duplex link or the attempt, with no callback. It must not be called from a callback
 * about that link.
 */
void duplex_close(struct links *links, host_id host);

/* Sends `head` and `body` as one message. The duplex link must be up. */
void duplex_send(struct links *links, host_id host, struct span head, struct span body);

/*
 * Returns the pair of a duplex link that is up. It may be used for sends, receives and writes until
 * the next poll.
 */
struct pair *duplex_pair(struct links *links, host_id host);
