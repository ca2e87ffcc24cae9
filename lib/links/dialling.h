/*
 * Makes links. An attempt is the effort to reach one host in one role.
 *
 * A consumer dials the supplier's paths side by side, and asks to be called back if none answers.
 * Of the connections that pass the handshake, whoever dialled them, the consumer chooses one: first
 * by the best transport, and then by which delivers a trial load first. The supplier takes the one
 * on which the consumer then speaks. A duplex link is made in the same way, except that either end
 * may begin, and the end with the lower id chooses.
 */
#pragma once

#include "links/link.h"

/* Begins an attempt, unless there is one already. Running out of memory aborts the loop. */
void dialling_start(struct links *links, struct peer *peer, enum link_role role);

/* Ends both the link and the attempt in that role, where they exist, and tells nobody. */
void dialling_disconnect(struct links *links, struct peer *peer, enum link_role role);

/* Advances every attempt by one tick, and fails those that have taken too long. */
void dialling_tick(struct links *links);

/* Closes a link that is not up, and lets its attempt go on without it. */
void dialling_drop_link(struct links *links, struct link *link, const char *cause);

/* Takes the greeting or the answer. If this fails, the caller drops the link. */
bool dialling_take_handshake(struct links *links, struct link *link, struct span message,
                             struct error *error);

/*
 * Takes a sealed message on a link that is not up, which may bring it up. If this fails, the caller
 * drops the link.
 */
bool dialling_take_message(struct links *links, struct link *link, enum message_kind kind,
                           struct error *error);
