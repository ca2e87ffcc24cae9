/*
 * A group is one broadcast (lib/broadcast), in which the messages follow each other. Blocks go from
 * member to member. All else goes between a member and the sender, which runs the coordinator.
 *
 * A member serves others from the caller's memory, so a message is complete only when all hold it.
 *
 * A large relaycp_broadcast is one message of a group that has no callbacks. That group is kept,
 * with its plan, links and pool, for the next such call. In between it rests: it has no ticks, and
 * takes no notice of ranks that go.
 */
#pragma once

#include "api/core/context.h"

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

/*
 * Returns the serial of the kept group if it will do for a broadcast, and sets `count` to the
 * number of its members. Otherwise it returns 0. This and the next take the lock.
 */
uint64_t groups_find_kept(relaycp_context *context, int root, size_t size, int *count);

/*
 * Broadcasts `memory` in a new group of `members`, or in the kept one if that is NULL. Every member
 * must have come to the call already.
 */
void groups_broadcast(relaycp_context *context, const relaycp_group_options *members,
                      struct user_memory *memory, struct api_error *outcome);
