/*
 * Proven links to the job's other hosts, by id.
 *
 * A link joins a consumer, which asks, to a supplier, which answers with blocks. Two hosts that
 * supply each other have two links, so an ask never queues behind a block. A link is made in
 * whichever direction works, over the best path. One that stays silent, although both ends ping, is
 * dropped.
 *
 * Transfers share the links, and every message and tag names its transfer.
 *
 * A line is a link for any other talk, in both directions. Two hosts have at most one, and it
 * may be silent for as long as it likes.
 */
#pragma once

#include "base/loop.h"
#include "links/handshake.h"
#include "links/network.h"

enum {
    LINK_MESSAGE_MAX = PAIR_MESSAGE_MAX - SEAL_TAG_SIZE - 1 - sizeof(uint32_t)
};

struct links;

/* Callbacks come from the loop, or from links_poll. */
struct line_events {
    void (*up)(void *context, host_id host);
    /* Also when an attempt failed. Buffers of sends, receives and writes on it are free again. */
    void (*down)(void *context, host_id host, const char *cause);
    /* False for a malformed message, which costs the line. */
    bool (*heard)(void *context, host_id host, struct reader *message);
    /* A PAIR_SENT or a PAIR_RECEIVED. False costs the line. */
    bool (*moved)(void *context, host_id host, const struct pair_event *event);
    /* Must get word to `host` to dial this one. If NULL, an attempt ends with its last address. */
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
    const struct network *network; /* stays the caller's */
    uint64_t send_limit;           /* these two as in network_options */
    bool compare_paths;
    bool tunnels; /* a tunnel leads from here to every host */

    /* Hears of each link that this end has chosen. May be NULL. */
    void (*linked)(void *context, host_id host, const struct route *route);
    const struct line_events *lines; /* NULL to have none */
    void *context;
};

/* What one transfer hears. Callbacks come from the loop, never from inside a peers_ call. */
struct subscriber {
    uint32_t transfer;
    void (*supplier_up)(struct subscriber *self, host_id supplier, const struct route *route);
    /* Dialling has failed. The supplier must be told, by another way, to call links_call_back. */
    void (*needs_call)(struct subscriber *self, host_id supplier);
    /* A consumer that asked to be called cannot be reached either. */
    void (*unreachable)(struct subscriber *self, host_id consumer);
    /*
     * Also when an attempt failed. Buffers of receives on the link are free again. It `fell_silent`
     * if it was up, and nothing had arrived on it for too long.
     */
    void (*supplier_down)(struct subscriber *self, host_id supplier, const char *cause,
                          bool fell_silent);
    void (*received)(struct subscriber *self, host_id supplier, uint32_t ticket, size_t length);
    /* False for a malformed message, which costs the link. */
    bool (*asked)(struct subscriber *self, host_id consumer, struct reader *message);
    void (*sent)(struct subscriber *self, host_id consumer, uint32_t ticket);
    /* Buffers of sends on the link are free again. */
    void (*consumer_down)(struct subscriber *self, host_id consumer);
    LIST_ENTRY(subscriber) link;
};

struct links *links_create(struct loop *loop, const struct links_config *config,
                           struct error *error);
void links_destroy(struct links *links);

void links_subscribe(struct links *links, struct subscriber *subscriber);

/* Unless the transfer is `idle`, its buffers may be on any link, so all but lines are closed. */
void links_unsubscribe(struct links *links, struct subscriber *subscriber, bool idle);

/* Does at once what the loop would do for the transports. */
void links_poll(struct links *links);

const struct network *links_network(const struct links *links);

bool links_set_addresses(struct links *links, host_id host, const struct pair_addresses *addresses,
                         struct error *error);

/* Leads to supplier_up or supplier_down. */
void links_connect(struct links *links, host_id supplier);

/* Dials a consumer that could not get through. */
void links_call_back(struct links *links, host_id consumer);

/* Ends the link, or the attempt, and with it all asks on it. `caller` hears nothing of this. */
void links_hang_up(struct links *links, const struct subscriber *caller, host_id supplier);

/* These three need the link to be up. A `ticket` pairs a send with its receive. */
void links_ask(struct links *links, const struct subscriber *caller, host_id supplier,
               struct span message);
void links_receive(struct links *links, const struct subscriber *caller, host_id supplier,
                   uint32_t ticket, struct slice slice);
void links_send(struct links *links, const struct subscriber *caller, host_id consumer,
                uint32_t ticket, struct slice slice);

/* Leads to `up` or `down`, unless there is a line already. */
void links_open_line(struct links *links, host_id host);

/* Ends the line, or the attempt, with no callback. Not to be called from one about that line. */
void links_close_line(struct links *links, host_id host);

/* These need the line to be up. The pair is for sends, receives and writes, until the next poll. */
void links_say(struct links *links, host_id host, struct span head, struct span body);
struct pair *links_line(struct links *links, host_id host);
