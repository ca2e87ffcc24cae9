/*
 * Tells the users of links what has happened. The subscribers hear about links between a consumer
 * and a supplier, and the owner of `struct duplex_events` about duplex links.
 */
#pragma once

#include "links/link.h"

/* Reports the route of a link. `linked` hears of it only if it `is_new`. */
void users_link_up(struct links *links, const struct link *link, bool is_new);

/* Closes a link that is up, with all lanes beside it, and tells its users why. */
void users_drop_link(struct links *links, struct link *link, const char *cause);

/* Reports the end of the link or attempt in which this end has `role`. */
void users_link_down(struct links *links, host_id host, enum link_role role, const char *cause,
                     bool fell_silent);

/* Reports that dialling `host` has not worked so far. */
void users_cannot_reach(struct links *links, host_id host, enum link_role role);

/* Reports what happened during a subscriber's own call, when nobody could be called back. */
void users_give_deferred_events(struct links *links);

/* Passes on a message from a link that is up. Returns false if it is malformed. */
bool users_take_message(struct links *links, struct link *link, enum message_kind kind,
                        struct reader *message);

/* Passes on a PAIR_SENT or a PAIR_RECEIVED. Returns false if the user found the data damaged. */
bool users_take_completion(struct links *links, const struct link *link,
                           const struct pair_event *event);

/* Returns the tag of a send or a receive, which also serves as its cookie. */
static inline uint64_t users_tag(const struct subscriber *subscriber, uint32_t ticket)
{
    return (uint64_t)subscriber->transfer << 32 | ticket;
}
