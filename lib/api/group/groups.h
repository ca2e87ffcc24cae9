/*
 * A group is one broadcast (lib/broadcast), in which the messages follow each other. Blocks go from
 * member to member. All else goes between a member and the sender, which runs the coordinator.
 *
 * A member serves others from the caller's memory, so a message is complete only when all hold it.
 */
#pragma once

#include "api/core/context.h"

/* The one message of relaycp_broadcast. Its group has no callbacks, and ids apart from others'. */
struct broadcast_buffer {
    void *data;
    size_t size;
};

/* Call groups_destroy even if this fails. */
bool groups_create(relaycp_context *context, struct error *error);

/* All groups must have finished, as they soon do once the context has failed. */
void groups_destroy(relaycp_context *context);
bool groups_have_finished(const relaycp_context *context);

/* Fails the groups that have not ended, and tells no other rank. */
void groups_abandon(relaycp_context *context, const struct api_error *cause);

/* Takes a packet whose topic is TOPIC_GROUP. False if it is malformed. */
bool groups_receive(relaycp_context *context, int rank, struct reader *packet);

/* Call it when ranks have been lost. */
void groups_review(relaycp_context *context);

/* Does what relaycp_group_open does. With a `buffer`, the group is that of a broadcast. */
relaycp_status groups_open(relaycp_context *context, const relaycp_group_options *options,
                           const struct broadcast_buffer *buffer, relaycp_group **opened);
