/*
 * Lanes are further links between a consumer and a supplier, beside their first. They get more out
 * of a network that limits each flow, and out of hosts that are joined by several rails.
 *
 * The consumer says how many it wants, and names its rails. The supplier dials them, so that the
 * blocks leave from different ports, whichever port a bond goes by. If none gets through, the
 * consumer dials. A lane that ends takes the first link and all other lanes with it, and they are
 * made anew.
 *
 * Where the transport can bundle its pairs, the asks travel on the first link, and the supplier
 * gives each block to a lane that is free. Elsewhere a receive belongs to one pair, so the consumer
 * picks the lane when it asks, and the answer comes back on the same.
 */
#pragma once

#include "links/link.h"

/* The consumer wants this many lanes to the supplier from now on. See links_set_lanes. */
void lanes_want(struct links *links, struct peer *supplier, uint32_t wanted);

/* The supplier takes a MESSAGE_LANES. Returns false if it is malformed. */
bool lanes_take_request(struct links *links, const struct link *first, struct reader *message);

/*
 * Brings a lane up: at the consumer once the supplier has proved itself, and then at the supplier,
 * on the consumer's first message. If this fails, the caller drops it.
 */
bool lanes_join(struct links *links, struct link *lane, struct error *error);

/* Whether the link, which must be up, is a lane or a first link that has lanes. */
bool lanes_are_in_use(const struct links *links, const struct link *link);

/*
 * Whether the link has been silent for so long, while another lane between the same two hosts was
 * not, that its rail must have failed.
 */
bool lanes_has_failed(const struct links *links, const struct link *link);

/* The consumer picks the lane for an ask. Running out of memory aborts the loop. */
struct link *lanes_choose(struct links *links, struct link *first, uint64_t tag);

/* The supplier records that an ask has come on `lane`. Returns false if it cannot. */
bool lanes_record_ask(struct links *links, const struct link *lane, uint64_t tag);

/* The supplier sends an answer, at once or when a lane is free. Running out of memory aborts. */
void lanes_send(struct links *links, struct link *first, uint64_t tag, struct slice slice);

/* The answer on `lane` has left the supplier, or has reached the consumer. */
void lanes_finish(struct links *links, const struct link *lane, uint64_t tag);
