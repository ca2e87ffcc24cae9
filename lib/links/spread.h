/*
 * Spreads blocks over the lanes between a supplier and a consumer, so that each lane carries what
 * its speed allows. It does no I/O. A block is open on a lane from when it is assigned until it is
 * done.
 *
 * A lane gets blocks in proportion to what it has done of late, so that all queues take equally
 * long and the blocks arrive nearly in order. A far slower lane would stall the window even with
 * one. That shows in the order: a block that many later ones have overtaken is late, and a lane
 * that is late with a single block rests, for longer each time.
 */
#pragma once

#include "base/clock.h"
#include "base/memory.h"

enum {
    LANES_MAX = 17 /* The first link is lane 0. */
};

struct spread_lane {
    bool usable;
    bool is_proven; /* A block has been done on it in time. */
    uint32_t open;
    double share;   /* The blocks that it has done, of which older ones count for less. */
    unsigned rests; /* How often in a row it has had to rest. */
    micros rests_until;
};

struct open_block {
    uint64_t tag; /* Only blocks whose tags have the same upper half are expected in order. */
    uint32_t lane;
    bool is_alone;      /* No other was open on the lane when it was added. */
    uint32_t overtaken; /* The later blocks that are done. */
    micros late_since;  /* It is 0 while the block is in time. */
};

/* All zeros has no usable lanes. */
struct spread {
    struct spread_lane lanes[LANES_MAX];
    ARRAY(struct open_block) open; /* The oldest comes first. */
    size_t most_open;
};

void spread_free(struct spread *spread);

/* Blocks that are open on a lane stay there when it becomes unusable. */
void spread_set_usable(struct spread *spread, uint32_t lane, bool usable);

/* Returns the lane for the next block: of equally good ones the first, and 0 if none is usable. */
uint32_t spread_choose(const struct spread *spread, micros now);

bool spread_add(struct spread *spread, uint64_t tag, uint32_t lane, struct error *error);

/* Returns the lane of the latest open block with the tag, or 0 if there is none. */
uint32_t spread_find(const struct spread *spread, uint64_t tag);

/*
 * Closes the oldest such block, if there is one, and judges the lane by it. A supplier can have two
 * with one tag, since a new ask can overtake the news that an answer has left.
 */
void spread_finish(struct spread *spread, uint64_t tag, uint32_t lane, micros now);
