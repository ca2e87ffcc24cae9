/*
 * The sending side of messages. Each message starts as an envelope. A small message has its data
 * inside the envelope; the envelope of a larger one is an offer, whose data the receiver fetches
 * (bulk.h). Each envelope uses up credit, which the receiver gives back when a receive has taken
 * it. That bounds the memory that unreceived messages take at the receiver.
 *
 * TOPIC_ENVELOPE has the tag space, the send mode and the tag, and then either the data or the
 * length and the serial of an offer. TOPIC_CREDIT has the tag space and an amount.
 */
#pragma once

#include "api/message/request.h"

enum {
    CREDIT = 512 * 1024, /* The bytes that a sender may use, for each rank and tag space. */
    ENVELOPE_COST = 64,  /* What an envelope costs besides any data inside it. */
};

struct outbox;

/* Returns an outbox for a job of `size` ranks, for free(). */
struct outbox *outbox_create(int size, struct error *error);

/* Starts a send. Its envelope goes out after earlier ones, as soon as there is credit. */
void outbox_post(struct outbox *outbox, relaycp_request *request);

/* Handles a packet of TOPIC_CREDIT. Returns false if it is malformed. */
bool outbox_on_credit(struct outbox *outbox, int rank, struct reader *packet);

/* Returns the send that has been offered to `rank` under `serial`, or NULL if it has ended. */
relaycp_request *outbox_find_offer(const struct outbox *outbox, int rank, uint64_t serial);

/* Records that `rank` is taking this rank's messages. No send to it times out while it does. */
void outbox_record_progress(struct outbox *outbox, int rank);
micros outbox_last_progress(const struct outbox *outbox, int rank);
