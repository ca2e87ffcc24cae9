/*
 * The sending side of messages. Each message starts as an envelope. A small message has its data
 * inside the envelope; the envelope of a large one is an offer, whose data the receiver fetches
 * (bulk.h, remote_write.h). Each envelope uses up credit, which the receiver gives back when a
 * receive has taken it. That bounds the memory that unreceived messages take at the receiver.
 *
 * TOPIC_ENVELOPE has the tag space, the send mode, the tag, a serial unless the message is inline,
 * and then either the data or its length. TOPIC_CREDIT has the tag space and an amount, and
 * TOPIC_RELEASE a serial.
 */
#pragma once

#include "api/message/request.h"

enum {
    CREDIT = 512 * 1024, /* The bytes that a sender may use, for each rank and tag space. */
    ENVELOPE_COST = 64,  /* What an envelope costs besides any data inside it. */
};

/* Returns the credit that a message's envelope takes. */
static inline size_t outbox_cost(enum send_mode mode, size_t length)
{
    return ENVELOPE_COST + (mode == SEND_INLINE ? length : 0);
}

struct outbox;

/* Returns an outbox for a job of `size` ranks, for free(). */
struct outbox *outbox_create(int size, struct error *error);

/* Starts a send. Its envelope goes out after earlier ones, as soon as there is credit. */
void outbox_post(struct outbox *outbox, relaycp_request *request);

/* Handles a packet of TOPIC_CREDIT. Returns false if it is malformed. */
bool outbox_on_credit(struct outbox *outbox, int rank, struct reader *packet);

/* Returns the send that has been offered to `rank` under `serial`, or NULL if it has ended. */
relaycp_request *outbox_find_offer(const struct outbox *outbox, int rank, uint64_t serial);

/* In the receiver: tells the sender of an offer that it is done with, which ends the send. */
void outbox_send_release(struct peers *peers, int rank, uint64_t serial);

/* Handles a packet of TOPIC_RELEASE. Returns false if it is malformed. */
bool outbox_on_release(struct outbox *outbox, int rank, struct reader *packet);
