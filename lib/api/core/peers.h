/*
 * The job's ranks as this rank sees them: which are alive, and a duplex link to each.
 *
 * A duplex link opens on first use, and delivers packets in order. A rank can also send packets to
 * itself. A link that breaks is never made again: its rank is gone for good. A rank that is gone
 * has either left in good order, or is dead. Heartbeats show whether a rank is alive, however long
 * its program keeps away from the library.
 *
 * Except for peers_create and peers_destroy, the caller holds the progress lock.
 */
#pragma once

#include "api/core/collective_place.h"
#include "api/join/rendezvous.h"
#include "api/support/progress.h"

enum {
    PACKET_HEAD_MAX = 1024,
    PACKET_BODY_MAX = 1024 * 1024,
};

/* A packet's first byte. The values are part of the wire format. */
enum packet_topic {
    TOPIC_FAREWELL = 1, /* The sender is going. A cause follows, which is empty if it leaves. */
    TOPIC_ENVELOPE,     /* A message, or the offer of one (message/inbox.h). */
    TOPIC_CREDIT,       /* Credit for more envelopes (message/outbox.h). */
    TOPIC_BULK,         /* A step in fetching a large message (message/bulk.h). */
    TOPIC_GROUP,        /* Anything about a group (group/). */
    TOPIC_RELEASE,      /* An offer's buffer is not needed any more (message/outbox.h). */
    TOPIC_REMOTE_WRITE, /* A step in writing a message into place (message/remote_write.h). */
    TOPIC_HEARTBEAT,    /* The sender is alive. Its collective_place follows. */
    TOPIC_PROGRESS,     /* See peers_report_progress. Nothing follows. */
    TOPIC_FRAGMENT, /* The length of a packet that is too long for a link, and its next bytes. */
    TOPIC_COLLECTIVE_LOST, /* A collective call's number, the rank that it lacks, and why. */
};

/* A packet that is being written. It must not be copied, since `head` points into it. */
struct packet {
    struct buffer head;
    struct span body; /* Borrowed bytes that follow the head. Most packets have none. */
    uint8_t storage[PACKET_HEAD_MAX];
};

/* Starts a packet, and returns its head for the caller to append to. */
struct buffer *packet_begin(struct packet *packet, enum packet_topic topic);

/* These are called from the loop. One that returns false makes the link break. */
struct peers_listener {
    /* A packet has arrived. Its topic has been read, and is not one that peers.c handles. */
    bool (*packet)(relaycp_context *context, int rank, enum packet_topic topic,
                   struct reader *packet);
    /* A send, a receive or a write on the pair from peers_pair has ended. */
    bool (*pair_event)(relaycp_context *context, int rank, const struct pair_event *event);
    /*
     * The links to ranks that are gone have been closed, so no buffer is in use on them any more,
     * or peers_abandon has been called. Hopeless operations can now end.
     */
    void (*losses)(relaycp_context *context);
};

struct peers;

/*
 * The context must have passed the rendezvous. This also sets `context->links`, which belong to the
 * result. It borrows `listener`.
 */
struct peers *peers_create(relaycp_context *context, const struct peers_listener *listener,
                           struct error *error);
void peers_destroy(struct peers *peers);

/* Gives the links the addresses of `rank`, so that they can dial it. Failure aborts the loop. */
bool peers_introduce(struct peers *peers, int rank);

/* Starts to open the duplex link to `rank`, unless that has been done. */
void peers_connect(struct peers *peers, int rank);

/* Opens all duplex links, and waits until each is up or its rank is gone. */
void peers_connect_all(struct peers *peers);

/* Sends a copy of the packet, or queues one until the link is up. A gone rank gets nothing. */
void peers_send(struct peers *peers, int rank, const struct packet *packet);

/* Returns the pair under the duplex link, or NULL if the link is not up or `rank` is this rank. */
struct pair *peers_pair(struct peers *peers, int rank);

/*
 * Whether nothing has come from `rank` for `limit`, on a link that is up. Silence is counted only
 * in whole heartbeats, so what waits for the rank must have been `stalled` for that long as well.
 */
bool peers_is_silent(const struct peers *peers, int rank, micros stalled, micros limit);

/* Returns the place that the rank's last heartbeat told. All that it sent before has arrived. */
struct collective_place peers_collective_place(const struct peers *peers, int rank);

/* Records that messages to or from `rank` are moving. That keeps their waits from timing out. */
void peers_record_progress(struct peers *peers, int rank);
micros peers_last_progress(const struct peers *peers, int rank);

/* Has `rank` record progress with this rank, which is busy with others that come before it. */
void peers_report_progress(struct peers *peers, int rank);

/* Takes `rank` for dead, unless it is gone already. `cause` is a whole text that names the rank. */
void peers_declare_dead(struct peers *peers, int rank, const char *cause);

/* Does the same for a rank that has been silent for so long. */
void peers_declare_silent(struct peers *peers, int rank, micros silence);

/* Tells whether `rank` is gone without having left in good order. */
bool peers_is_dead(const struct peers *peers, int rank);

/*
 * Returns why `rank` is gone, or NULL if it is not. Once the context has failed, it returns that
 * failure for every rank. The result lasts as long as `peers`.
 */
const struct api_error *peers_loss(const struct peers *peers, int rank);

/* Returns the loss of the first rank that died, or NULL if none has. */
const struct api_error *peers_first_death(const struct peers *peers);

/* Returns the latest loss once all other ranks are gone, and NULL before. */
const struct api_error *peers_last_loss(const struct peers *peers);

/* Tells the connected ranks that this one leaves, and waits until they have read its packets. */
void peers_leave(struct peers *peers);

/*
 * Ends all duplex links of a context that has failed. Unless peers_leave came first, the other
 * ranks are told that this one has died of that failure.
 */
void peers_abandon(struct peers *peers);
