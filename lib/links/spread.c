#include "links/spread.h"

#include <string.h>

#define REST_MAX (30 * SECOND)
#define SHARE_MIN 0.01

enum {
    WINDOWS_REMEMBERED = 2,
    UNPROVEN_ASKS_MAX = 2,
    /* Each rest is four times as long, up to 64 times the delay that the lane has caused. */
    REST_GROWTH_BITS = 2,
    RESTS_COUNTED = 3,
    /* Lanes that are equally fast overtake each other about once each. */
    OVERTAKEN_PER_LANE_MIN = 2,
};

void spread_free(struct spread *spread)
{
    free(spread->asks.items);
}

/* With other lanes beside it a lane's past says little, so all begin anew as equals. */
void spread_set_usable(struct spread *spread, uint32_t lane, bool usable)
{
    if (spread->lanes[lane].usable == usable)
        return;
    spread->lanes[lane].usable = usable;
    for (size_t i = 0; i < LANES_MAX; i++)
        spread->lanes[i].share = 1;
}

/* A lane that may be very slow is tried with few asks. */
static bool is_free(const struct spread_lane *lane, micros now)
{
    if (lane->rests > 0)
        return now >= lane->rests_until && lane->open == 0;
    return lane->is_proven || lane->open < UNPROVEN_ASKS_MAX;
}

static bool is_better(const struct spread_lane *one, const struct spread_lane *other, micros now)
{
    double load = one->open * other->share, other_load = other->open * one->share;

    if (is_free(one, now) != is_free(other, now))
        return is_free(one, now);
    /* If no lane is free, those that have given the least trouble have to take the ask. */
    if (!is_free(one, now) && one->rests != other->rests)
        return one->rests < other->rests;
    return load != other_load ? load < other_load : one->last_ask < other->last_ask;
}

uint32_t spread_choose(const struct spread *spread, micros now)
{
    const struct spread_lane *best = NULL;

    for (const struct spread_lane *lane = spread->lanes; lane < spread->lanes + LANES_MAX; lane++)
        if (lane->usable && (!best || is_better(lane, best, now)))
            best = lane;
    return best ? (uint32_t)(best - spread->lanes) : 0;
}

bool spread_add(struct spread *spread, uint64_t tag, uint32_t lane, struct error *error)
{
    struct spread_ask ask = {.tag = tag, .lane = lane, .is_alone = spread->lanes[lane].open == 0};

    if (!ARRAY_PUSH(&spread->asks, ask, error))
        return false;
    spread->lanes[lane].open++;
    spread->lanes[lane].last_ask = ++spread->asked;
    spread->most_open = MAX(spread->most_open, spread->asks.count);
    return true;
}

uint32_t spread_find(const struct spread *spread, uint64_t tag)
{
    for (size_t i = spread->asks.count; i > 0; i--)
        if (spread->asks.items[i - 1].tag == tag)
            return spread->asks.items[i - 1].lane;
    return 0;
}

static struct spread_ask *find_oldest(const struct spread *spread, uint64_t tag, uint32_t lane)
{
    for (size_t i = 0; i < spread->asks.count; i++)
        if (spread->asks.items[i].tag == tag && spread->asks.items[i].lane == lane)
            return &spread->asks.items[i];
    return NULL;
}

/* The most open asks there have been stand for the window, which is the engine's to know. */
static size_t overtaken_when_late(const struct spread *spread)
{
    size_t usable = 0;

    for (size_t i = 0; i < LANES_MAX; i++)
        usable += spread->lanes[i].usable;
    return MAX(spread->most_open / 2, MIN(OVERTAKEN_PER_LANE_MIN * usable, spread->most_open - 1));
}

static void judge(struct spread *spread, const struct spread_ask *ask, micros now)
{
    struct spread_lane *lane = &spread->lanes[ask->lane];
    double kept = 1 - 1.0 / (double)(WINDOWS_REMEMBERED * spread->most_open);

    for (size_t i = 0; i < LANES_MAX; i++)
        spread->lanes[i].share = MAX(kept * spread->lanes[i].share, SHARE_MIN);
    lane->share++;
    if (ask->late_since == 0) {
        lane->is_proven = true;
        lane->rests = 0;
    } else if (ask->is_alone || lane->rests > 0) {
        micros rest = (now - ask->late_since) << (REST_GROWTH_BITS * lane->rests);

        lane->rests_until = now + MIN(rest, REST_MAX);
        lane->rests = MIN(lane->rests + 1, RESTS_COUNTED);
    }
}

void spread_answer(struct spread *spread, uint64_t tag, uint32_t lane, micros now)
{
    struct spread_ask *ask = find_oldest(spread, tag, lane);

    if (!ask)
        return;

    size_t limit = overtaken_when_late(spread);
    for (struct spread_ask *older = spread->asks.items; older < ask; older++)
        if (older->tag >> 32 == tag >> 32 && ++older->overtaken >= limit && older->late_since == 0)
            older->late_since = now;
    judge(spread, ask, now);
    spread->lanes[lane].open--;
    spread->asks.count--;
    memmove(ask, ask + 1, (size_t)(spread->asks.items + spread->asks.count - ask) * sizeof *ask);
}

bool spread_is_late(const struct spread *spread, uint32_t lane)
{
    for (size_t i = 0; i < spread->asks.count; i++)
        if (spread->asks.items[i].lane == lane && spread->asks.items[i].late_since != 0)
            return true;
    return false;
}
