/*
 * Groups. Each is one transfer, in which the messages follow each other. Blocks go from member to
 * member; all else goes between a member and the sender, which plans as a launcher does.
 *
 * A member serves others from the caller's memory, so a message is complete only when all hold it.
 */
#pragma once

#include "api/core/context.h"

/* The one message of a broadcast, whose group needs no callbacks and has ids of its own. */
struct lone_message {
    void *data;
    size_t size;
};

/* Call groups_destroy even if this fails. */
bool groups_create(relaycp_context *context, struct error *error);

/* All must have finished, as they soon do once the context has failed. */
void groups_destroy(relaycp_context *context);
bool groups_have_finished(const relaycp_context *context);

/* Fails those that have not ended, and tells nobody. */
void groups_abandon(relaycp_context *context, const struct api_error *cause);

/* As in struct peers_listener. */
bool groups_hear(relaycp_context *context, int rank, struct reader *packet);
void groups_review(relaycp_context *context);

/* relaycp_group_open, but `lone` may be given. */
relaycp_status group_open(relaycp_context *context, const relaycp_group_options *options,
                          const struct lone_message *lone, relaycp_group **opened);
