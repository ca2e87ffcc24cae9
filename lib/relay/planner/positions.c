/*
 * The order of the members: that of the host list, or rack by rack if racks are known.
 *
 * A host gets from its supplier whatever it lacks, and from the source if it is first. So a host
 * that lacks more than others is moved behind them, and the source sends only checksums for the
 * blocks that those hold. Where blocks travel as differences, such a host is in the way wherever it
 * stands, since it cannot pass those on.
 */
#include "relay/planner/planner_state.h"

enum {
    /* A smaller difference is not worth a plan. It doubles with each, so that plans are few. */
    NEED_IN_BLOCKS_MIN = 4,
    REORDERINGS_MAX = 16,
};

/* Whether the plain form of the schedule has the source supply a position. */
static bool is_fed_by_source(const struct planner *planner, uint32_t position)
{
    const struct schedule *schedule = schedule_get(planner->config.schedule);

    for (uint32_t block = 0; block < schedule->period(planner->member_count); block++)
        if (schedule->supplier(planner->member_count, position, block) == 0)
            return true;
    return false;
}

/* Either host may be further on, so only what both have been through may count. */
static bool lacks_more(const struct planner *planner, const struct report *one,
                       const struct report *other)
{
    uint64_t margin = (uint64_t)NEED_IN_BLOCKS_MIN << planner->reorderings;

    return other->spared >= one->spared + margin &&
           one->written - one->spared >= other->written - other->spared + margin;
}

void positions_review_needs(struct planner *planner)
{
    const struct host_state *richest = planner->members[planner->member_count - 1];
    bool costs_source = false;

    if (planner_has_ring(planner) || planner->config.paced || planner->stale ||
        planner->config.schedule == SCHEDULE_SEQUENTIAL || planner->reorderings == REORDERINGS_MAX)
        return;
    for (uint32_t position = 1; position < planner->member_count; position++)
        if (planner->members[position]->last.spared > richest->last.spared)
            richest = planner->members[position];
    for (uint32_t position = 1; position < planner->member_count && !costs_source; position++) {
        const struct host_state *host = planner->members[position];

        costs_source = !host->is_needy && planner_has_blocks_for(planner, host) &&
                       lacks_more(planner, &host->last, &richest->last) &&
                       (is_fed_by_source(planner, position) ||
                        (planner->config.has_differences && position + 1 < planner->member_count));
    }
    if (!costs_source)
        return;
    FOR_EACH_RECEIVER (host, planner)
        host->is_needy = lacks_more(planner, &host->last, &richest->last);
    planner->reorderings++;
    planner->stale = true;
}

/* In a tree the source does not feed the first positions, and it may feed the last. */
static void move_needy_from_source(struct planner *planner)
{
    struct host_state **members = planner->members;
    uint32_t spare = 1;

    for (uint32_t position = 1; position < planner->member_count; position++) {
        struct host_state *needy = members[position];

        if (!needy->is_needy || !is_fed_by_source(planner, position))
            continue;
        while (spare < position && (members[spare]->is_needy || is_fed_by_source(planner, spare)))
            spare++;
        members[position] = members[spare];
        members[spare] = needy;
    }
}

/*
 * Within a rack, later members come last. They then get the blocks that they missed from the rack's
 * own hosts, and not across its uplink again.
 */
static int compare_members(const void *left, const void *right, void *planner)
{
    const struct host_state *one = *(struct host_state *const *)left;
    const struct host_state *other = *(struct host_state *const *)right;
    int order = number_compare(planner_rack_of(planner, one), planner_rack_of(planner, other));

    if (order == 0)
        order = number_compare(one->is_needy, other->is_needy);
    if (order == 0 && ((const struct planner *)planner)->config.racks)
        order = number_compare(one->role_since, other->role_since);
    return order ? order : number_compare(one->id, other->id);
}

static uint32_t rack_at(const struct planner *planner, uint32_t position)
{
    return planner_rack_of(planner, planner->members[position]);
}

void positions_assign(struct planner *planner)
{
    uint32_t racks = 0;

    planner->member_count = 0;
    for (host_id id = 0; id < planner->config.host_count; id++) {
        planner->hosts[id].position = POSITION_LEAF;
        if (host_is_scheduled(&planner->hosts[id]))
            planner->members[planner->member_count++] = &planner->hosts[id];
    }
    if (planner->config.racks || planner->reorderings > 0)
        qsort_r(planner->members + 1, planner->member_count - 1, sizeof(struct host_state *),
                compare_members, planner);
    if (!planner->config.racks && planner->reorderings > 0)
        move_needy_from_source(planner);
    for (uint32_t position = 0; position < planner->member_count; position++) {
        planner->members[position]->position = position;
        if (position == 0 || rack_at(planner, position) != rack_at(planner, position - 1))
            planner->rack_starts[racks++] = position;
    }
    planner->rack_starts[racks] = planner->member_count;
    planner->layout = (struct rack_layout){racks, planner->rack_starts};
}

/* Returns the first position after the source's whose rack is `rack` or a later one. */
static uint32_t find_rack(const struct planner *planner, uint32_t rack)
{
    uint32_t low = 1, high = planner->member_count;

    while (low < high) {
        uint32_t middle = low + (high - low) / 2;

        if (rack_at(planner, middle) < rack)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct position_range positions_in_rack_of(const struct planner *planner,
                                           const struct host_state *host)
{
    uint32_t rack = planner_rack_of(planner, host), first = find_rack(planner, rack);

    return (struct position_range){first, find_rack(planner, rack + 1) - first};
}
