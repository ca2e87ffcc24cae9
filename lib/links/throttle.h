/* Holds the sends of blocks back, so that all links together keep to `send_limit`. */
#pragma once

#include "base/memory.h"
#include "links/links.h"

struct throttled_send {
    struct link *link;
    uint64_t tag;
    struct slice slice;
};

struct throttle {
    ARRAY(struct throttled_send) held; /* The oldest comes first. */
    micros free_at;                    /* The time at which the next send may go. */
    struct timer timer;
};

void throttle_init(struct links *links, struct loop *loop);

/* Sends at once or later. Running out of memory aborts the loop. */
void throttle_send(struct links *links, struct throttled_send send);

/* Drops the sends that are held for a link that is closing. */
void throttle_forget(struct links *links, const struct link *link);
