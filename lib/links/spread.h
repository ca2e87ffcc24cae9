/*
 * Spreads a consumer's asks over the lanes to one supplier, so that each lane carries what its
 * speed allows. It does no I/O.
 *
 * A lane gets asks in proportion to what it has delivered of late, so that all queues take equally
 * long and the blocks arrive nearly in order. A far slower lane would stall the window even with
 * one ask. That shows in the order: an ask that half a window of later ones have overtaken is late,
 * and a lane that is late with a single ask rests, for longer each time.
 */
#pragma once

#include "base/clock.h"
#include "base/memory.h"

enum {
    LANES_MAX = 17 /* The first link is lane 0. */
};

struct spread_lane {
    bool usable;
    uint32_t open;     /* The asks on it that have had no answer. */
    bool is_proven;    /* An answer has come on it in time. */
    double share;      /* The number of its answers, of which older ones count for less. */
    uint64_t last_ask; /* The number of the latest ask on it. */
    unsigned rests;    /* How often in a row it has had to rest. */
    micros rests_until;
};

struct spread_ask {
    uint64_t tag; /* Only asks whose tags have the same upper half are answered in order. */
    uint32_t lane;
    bool is_alone;      /* No other ask was open on the lane when it was made. */
    uint32_t overtaken; /* The later asks that have been answered. */
    micros late_since;  /* It is 0 while the ask is in time. */
};

/* All zeros has no usable lanes. */
struct spread {
    struct spread_lane lanes[LANES_MAX];
    ARRAY(struct spread_ask) asks; /* The open asks, oldest first. */
    uint64_t asked;                /* The number of asks so far. */
    size_t most_open;
};

void spread_free(struct spread *spread);

/* Asks that are open on a lane stay there when it becomes unusable. */
void spread_set_usable(struct spread *spread, uint32_t lane, bool usable);

/* Returns the lane for the next ask, or 0 if none is usable. */
uint32_t spread_choose(const struct spread *spread, micros now);

bool spread_add(struct spread *spread, uint64_t tag, uint32_t lane, struct error *error);

/* Returns the lane of the latest open ask with the tag, or 0 if there is none. */
uint32_t spread_find(const struct spread *spread, uint64_t tag);

/*
 * Closes the oldest such ask, if there is one, and judges the lane by it. A supplier can have two
 * with one tag, since a new ask can overtake the news that an answer has left.
 */
void spread_answer(struct spread *spread, uint64_t tag, uint32_t lane, micros now);

/* Whether an ask that is open on the lane is late. */
bool spread_is_late(const struct spread *spread, uint32_t lane);
