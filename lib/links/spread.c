#include "links/spread.h"

#include <string.h>

#define REST_MAX (30 * SECOND)
#define SHARE_MIN 0.01

enum {
    WINDOWS_REMEMBERED = 2,
    UNPROVEN_BLOCKS_MAX = 2,
    /* Each rest is four times as long, up to 64 times the delay that the lane has caused. */
    REST_GROWTH_BITS = 2,
    RESTS_COUNTED = 3,
    /* Lanes that are equally fast overtake each other about once each. */
    OVERTAKEN_PER_LANE_MIN = 2,
};

void spread_free(struct spread *spread)
{
    free(spread->open.items);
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

/* A lane that may be very slow is tried with few blocks. */
static bool is_free(const struct spread_lane *lane, micros now)
{
    if (lane->rests > 0)
        return now >= lane->rests_until && lane->open == 0;
    return lane->is_proven || lane->open < UNPROVEN_BLOCKS_MAX;
}

static bool is_better(const struct spread_lane *one, const struct spread_lane *other, micros now)
{
    double load = one->open * other->share, other_load = other->open * one->share;

    if (is_free(one, now) != is_free(other, now))
        return is_free(one, now);
    /* If no lane is free, those that have given the least trouble have to take the block. */
    if (!is_free(one, now) && one->rests != other->rests)
        return one->rests < other->rests;
    return load < other_load;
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
    struct open_block block = {.tag = tag, .lane = lane, .is_alone = spread->lanes[lane].open == 0};

    if (!ARRAY_PUSH(&spread->open, block, error))
        return false;
    spread->lanes[lane].open++;
    spread->most_open = MAX(spread->most_open, spread->open.count);
    return true;
}

uint32_t spread_find(const struct spread *spread, uint64_t tag)
{
    for (size_t i = spread->open.count; i > 0; i--)
        if (spread->open.items[i - 1].tag == tag)
            return spread->open.items[i - 1].lane;
    return 0;
}

static struct open_block *find_oldest(const struct spread *spread, uint64_t tag, uint32_t lane)
{
    for (size_t i = 0; i < spread->open.count; i++)
        if (spread->open.items[i].tag == tag && spread->open.items[i].lane == lane)
            return &spread->open.items[i];
    return NULL;
}

/* Where blocks queue on the lanes, the most that have been open stand for the window. */
static size_t overtaken_when_late(const struct spread *spread)
{
    size_t usable = 0;

    for (size_t i = 0; i < LANES_MAX; i++)
        usable += spread->lanes[i].usable;
    return MAX(spread->most_open / 2, OVERTAKEN_PER_LANE_MIN * usable);
}

static void judge(struct spread *spread, const struct open_block *block, micros now)
{
    struct spread_lane *lane = &spread->lanes[block->lane];
    double kept = 1 - 1.0 / (double)(WINDOWS_REMEMBERED * spread->most_open);

    for (size_t i = 0; i < LANES_MAX; i++)
        spread->lanes[i].share = MAX(kept * spread->lanes[i].share, SHARE_MIN);
    lane->share++;
    if (block->late_since == 0) {
        lane->is_proven = true;
        lane->rests = 0;
    } else if (block->is_alone || lane->rests > 0) {
        micros rest = (now - block->late_since) << (REST_GROWTH_BITS * lane->rests);

        lane->rests_until = now + MIN(rest, REST_MAX);
        lane->rests = MIN(lane->rests + 1, RESTS_COUNTED);
    }
}

void spread_finish(struct spread *spread, uint64_t tag, uint32_t lane, micros now)
{
    struct open_block *block = find_oldest(spread, tag, lane);

    if (!block)
        return;

    size_t limit = overtaken_when_late(spread);
    for (struct open_block *older = spread->open.items; older < block; older++)
        if (older->tag >> 32 == tag >> 32 && ++older->overtaken >= limit && older->late_since == 0)
            older->late_since = now;
    judge(spread, block, now);
    spread->lanes[lane].open--;
    spread->open.count--;
    memmove(block, block + 1,
            (size_t)(spread->open.items + spread->open.count - block) * sizeof *block);
}
