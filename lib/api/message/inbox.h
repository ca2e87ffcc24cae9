/*
 * The receiving side of messages. Each envelope that arrives goes to the oldest receive that wants
 * it, or waits for one. outbox.h describes envelopes and credit.
 */
#pragma once

#include "api/message/request.h"

struct inbox;

struct inbox *inbox_create(relaycp_context *context, struct error *error);
void inbox_destroy(struct inbox *inbox);

/* Starts a receive. It may end at once. */
void inbox_post(struct inbox *inbox, relaycp_request *request);

/* Does the work of relaycp_poll, and returns its result. `message` may be NULL. */
relaycp_status inbox_peek(struct inbox *inbox, int rank, uint64_t tag, relaycp_message *message);

/* Handles a packet of TOPIC_ENVELOPE. Returns false if it is malformed. */
bool inbox_on_envelope(struct inbox *inbox, int rank, struct reader *packet);

/* Refuses what nobody will receive. Call it when a rank has died, or a collective call failed. */
void inbox_refuse_unwanted(struct inbox *inbox);
