/*
 * Moves the messages that are too large for an envelope, with the engine that moves broadcasts.
 * What one rank sends to another is a transfer between those two, in which the messages follow each
 * other in the order in which receives have matched them.
 *
 *   the receiver   has a transfer for the sender, adds the message, and sends BULK_FETCH
 *   the sender     does the same on its side, and answers BULK_START
 *   the receiver   asks for the blocks, and sends BULK_RECEIVED when it holds them all
 *
 * A rank has only a few transfers in each direction, which bounds its memory however many ranks it
 * talks to. An idle one is kept until another rank needs its place. Messages that find no place
 * wait in a queue. Nobody waits in a circle, since a sender starts only on a message whose receiver
 * has its place already.
 */
#pragma once

#include "api/message/request.h"

struct bulk;

struct bulk *bulk_create(relaycp_context *context, struct error *error);

/* Its transfers must have ended, as they soon do once the context has failed. */
void bulk_destroy(struct bulk *bulk);
bool bulk_has_finished(const struct bulk *bulk);

/* Returns the most memory that it will ever register with the context's network. */
size_t bulk_pool_size(const struct bulk *bulk);

/* Fetches the offer that a receive has matched, and ends the receive when all is there. */
void bulk_fetch(struct bulk *bulk, relaycp_request *request);

/* Handles a packet of TOPIC_BULK. Returns false if the link to `rank` must be dropped. */
bool bulk_on_packet(struct bulk *bulk, int rank, struct reader *packet);

/* Call it when ranks have been lost. */
void bulk_review(struct bulk *bulk);
