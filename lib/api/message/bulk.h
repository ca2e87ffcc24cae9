/*
 * Moves the data of messages that are too large for an envelope. The receiver fetches it piece by
 * piece, over the pair of the duplex link. Normally a piece passes through a registered buffer at
 * each end, where it is sealed and opened. Between two registered regions and without encryption,
 * it is written straight into place and checked there.
 */
#pragma once

#include "api/message/request.h"

struct bulk;

/* Maps the buffers, and registers them with the context's network. */
struct bulk *bulk_create(relaycp_context *context, struct error *error);

/* The context's pairs must be closed. */
void bulk_destroy(struct bulk *bulk);

/* Returns how much memory has been registered for the buffers. */
size_t bulk_pool_size(const struct bulk *bulk);

/* Fetches an offer into the receive that has matched it, and ends the receive when all is there. */
void bulk_fetch(struct bulk *bulk, relaycp_request *request, uint64_t serial, enum send_mode mode);

/* Tells the sender of an offer that its buffer is not needed any more, which ends the send. */
void bulk_release(struct bulk *bulk, int rank, uint64_t serial);

/* Handles a packet of TOPIC_BULK. Returns false if the link to `rank` must be dropped. */
bool bulk_on_packet(struct bulk *bulk, int rank, struct reader *packet);

/* Handles a piece that has been sent or received. Returns false if the link must be dropped. */
bool bulk_on_pair_event(relaycp_context *context, int rank, const struct pair_event *event);

/* Takes back the buffers that were in use on the link to `rank`, which has been closed. */
void bulk_on_closed(relaycp_context *context, int rank);
