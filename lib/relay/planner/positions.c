/* The order of the members: that of the host list, or rack by rack if racks are known. */
#include "relay/planner/planner_state.h"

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
    if (planner->config.racks)
        qsort_r(planner->members + 1, planner->member_count - 1, sizeof(struct host_state *),
                compare_members, planner);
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
