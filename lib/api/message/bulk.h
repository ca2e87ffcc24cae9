/*
 * The data of offered messages. The receiver fetches it piece by piece. A piece passes through a
 * registered buffer at each end, where it is sealed and opened; or, between two registered regions
 * and in the clear, it is written straight into place and checked there.
 */
#pragma once

#include "api/message/mail.h"

/* Call bulk_destroy even if this fails. The buffers come out of the network's `pool_max`. */
bool bulk_create(relaycp_context *context, struct error *error);
void bulk_destroy(relaycp_context *context);

/* Fills a receive with the message that has been offered, and ends it. */
void bulk_fetch(relaycp_request *request, const struct envelope *offer);

/* Tells the sender of an offer that its buffer is not needed any more. */
void bulk_release(relaycp_context *context, int rank, uint64_t serial);

/* As in struct peers_listener. */
bool bulk_hear(relaycp_context *context, int rank, struct reader *packet);
bool bulk_moved(relaycp_context *context, int rank, const struct pair_event *event);
void bulk_forget(relaycp_context *context, int rank);
