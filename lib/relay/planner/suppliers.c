/*
 * Who supplies whom: this file turns the hosts' roles into a plan for each. The schedule names a
 * member's suppliers, unless a host on its own machine can supply it. A leaf is supplied by the
 * leaf ahead of it in the queue, or else by members of its own rack, or else by other members, or
 * else by the source.
 */
#include "relay/planner/planner_state.h"

enum {
    LEAVES_OF_LAST_MEMBER = 4
};

/*
 * Returns the supplier for a leaf that no member can serve. A stream's old blocks may be left only
 * with other leaves. Choosing one that holds more than this leaf rules out a cycle.
 */
static host_id last_resort(const struct planner *planner, const struct host_state *leaf)
{
    const struct host_state *best = leaf;

    if (planner->config.fallback != FALLBACK_DISKS || leaf->unreachable)
        return SOURCE_HOST;
    FOR_EACH_RECEIVER (host, planner)
        if (host_is_leaf(host) && !host_avoids(leaf, host->id) && host->last.low > best->last.low)
            best = host;
    return best == leaf ? SOURCE_HOST : best->id;
}

/* In the sequential schedule the source serves everybody, so a leaf there holds nobody up. */
static bool stays_with_source(const struct planner *planner, const struct host_state *leaf)
{
    return leaf->unreachable ||
           (planner->config.schedule == SCHEDULE_SEQUENTIAL &&
            planner->config.fallback == FALLBACK_SOURCE && leaf->role != ROLE_REROUTED);
}

static int compare_queued(const void *left, const void *right, void *planner)
{
    const struct host_state *one = *(struct host_state *const *)left;
    const struct host_state *other = *(struct host_state *const *)right;
    int order = number_compare(planner_rack_of(planner, one), planner_rack_of(planner, other));

    if (order == 0)
        order = number_compare(other->in_queue, one->in_queue);
    if (order == 0)
        order = number_compare(other->last.low, one->last.low);
    return order ? order : number_compare(one->id, other->id);
}

/*
 * The first leaf of a rack is best served by the rack's members. If there are none, the blocks have
 * to come from outside anyway, and so may come from a leaf that is no further behind.
 */
static bool may_follow(const struct planner *planner, const struct host_state *leaf,
                       const struct host_state *ahead)
{
    if (host_avoids(leaf, ahead->id))
        return false;
    if (planner_rack_of(planner, leaf) == planner_rack_of(planner, ahead))
        return true;
    return ahead->in_queue && positions_in_rack_of(planner, leaf).count == 0 &&
           ahead->last.low >= leaf->last.low;
}

/*
 * Behind a narrow uplink, every host of a rack is taken for slow in turn. Serving each from outside
 * would divide that uplink among them, so these leaves queue up too.
 */
static bool is_slow_with_its_rack(const struct planner *planner, const struct host_state *host,
                                  micros now)
{
    return planner->config.racks && host->role == ROLE_SLOW &&
           !planner_is_silent(planner, host, now) && positions_in_rack_of(planner, host).count == 0;
}

/*
 * Leaves that are only behind would each take a whole uplink from the members. So those of a rack
 * queue up in a chain of their own, the furthest first, and however many they are, they cost as
 * much as one.
 */
static void queue_leaves(struct planner *planner, micros now)
{
    struct host_state **queue = planner->queue;
    size_t count = 0;

    FOR_EACH_RECEIVER (host, planner) {
        host->ahead = 0;
        host->in_queue = host->role == ROLE_BEHIND && !planner_is_silent(planner, host, now);
        if ((host->in_queue || is_slow_with_its_rack(planner, host, now)) &&
            !stays_with_source(planner, host))
            queue[count++] = host;
    }
    qsort_r(queue, count, sizeof(struct host_state *), compare_queued, planner);
    for (size_t i = 1; i < count; i++)
        if (may_follow(planner, queue[i], queue[i - 1]))
            queue[i]->ahead = queue[i - 1]->id;
}

static bool ends_chain(const struct planner *planner, struct position_range range)
{
    return planner->config.schedule == SCHEDULE_CHAIN && !planner_has_ring(planner) &&
           range.first + range.count == planner->member_count;
}

static struct position_range all_members(const struct planner *planner)
{
    return (struct position_range){1, planner->member_count - 1};
}

bool suppliers_have_spare_uplink(const struct planner *planner, const struct host_state *leaf)
{
    struct position_range rack = positions_in_rack_of(planner, leaf);

    return ends_chain(planner, rack.count > 0 ? rack : all_members(planner));
}

/*
 * The last member of a chain has a whole uplink to spare, so it serves the first few leaves, and
 * further leaves take a member each. Nobody else has an uplink to spare, so elsewhere a leaf's
 * blocks are spread over several members. Both count back from the last position of the range,
 * whose member keeps the count of the leaves so far.
 */
static void choose_among(struct planner *planner, struct position_range range,
                         const struct host_state *leaf, struct plan *plan)
{
    if (range.count == 0)
        return;

    bool has_spare = ends_chain(planner, range);
    uint32_t last = range.first + range.count - 1, earlier = planner->members[last]->leaves++;
    uint32_t wanted = has_spare ? 1 : SUPPLIERS_PER_LEAF;
    uint32_t skipped = has_spare ? earlier - MIN(earlier, LEAVES_OF_LAST_MEMBER - 1)
                                 : earlier * SUPPLIERS_PER_LEAF;
    bool stays = stays_with_source(planner, leaf);

    for (uint32_t i = 0; !stays && i < range.count && plan->supplier_count < wanted; i++) {
        uint32_t position = last - (skipped + i) % range.count;
        host_id member = planner->members[position]->id;

        if (!host_avoids(leaf, member))
            plan->suppliers[plan->supplier_count++] = (struct plan_supplier){position, member};
    }
}

static void choose_leaf_suppliers(struct planner *planner, const struct host_state *leaf,
                                  struct plan *plan)
{
    struct position_range rack = positions_in_rack_of(planner, leaf), all = all_members(planner);

    choose_among(planner, rack, leaf, plan);
    if (plan->supplier_count == 0 && rack.count < all.count)
        choose_among(planner, all, leaf, plan);
    if (plan->supplier_count == 0)
        plan->suppliers[plan->supplier_count++].host = last_resort(planner, leaf);
}

/*
 * A host knows only the plain form of the schedule. So where racks call for another supplier, the
 * plan names that host for the position that the plain form asks.
 */
static void heed_racks(const struct planner *planner, const struct schedule *schedule,
                       struct plan *plan)
{
    for (uint32_t block = 0; block < schedule->period(plan->members); block++) {
        uint32_t asked = schedule->supplier(plan->members, plan->position, block);
        uint32_t meant = schedule->supplier_in_racks(&planner->layout, plan->position, block);

        for (uint32_t i = 0; i < plan->supplier_count; i++)
            if (plan->suppliers[i].position == asked)
                plan->suppliers[i].host = planner->members[meant]->id;
    }
}

static void choose_member_suppliers(const struct planner *planner, const struct host_state *member,
                                    struct plan *plan)
{
    const struct schedule *schedule = schedule_get(plan->schedule);
    uint32_t positions[SCHEDULE_SUPPLIERS_MAX];

    plan->supplier_count =
        (uint32_t)schedule_suppliers(schedule, plan->members, plan->position, positions);
    for (uint32_t i = 0; i < plan->supplier_count; i++)
        plan->suppliers[i] = (struct plan_supplier){
            positions[i], member->unreachable ? SOURCE_HOST : planner->members[positions[i]]->id};
    if (planner->layout.count > 1 && schedule->supplier_in_racks && !member->unreachable)
        heed_racks(planner, schedule, plan);
}

static bool takes_turns(const struct planner *planner, const struct host_state *host)
{
    return planner->config.origins == ORIGINS_IN_TURNS && host->id != SOURCE_HOST &&
           host_is_scheduled(host) && !host->cannot_read;
}

static uint32_t count_readers(const struct planner *planner)
{
    uint32_t count = 0;

    FOR_EACH_RECEIVER (host, planner)
        count += takes_turns(planner, host);
    return count;
}

/* The first member keeps the source as a supplier, for the preamble. */
static void close_ring(const struct planner *planner, const struct host_state *member,
                       struct plan *plan)
{
    uint32_t before = member->position > 1 ? member->position - 1 : planner->member_count - 1;
    host_id predecessor = planner->members[before]->id;

    plan->ring.place = member->id;
    plan->ring.predecessor_place = predecessor;
    if (member->position == 1 && predecessor != member->id && !member->unreachable)
        plan->suppliers[plan->supplier_count++] = (struct plan_supplier){before, predecessor};
}

/* Returns the nearest earlier host on the same machine that can supply `host`, or else `host`. */
static host_id find_neighbour(const struct planner *planner, const struct host_state *host)
{
    const host_id *neighbours = planner->config.neighbours;

    for (host_id at = host->id; neighbours && neighbours[at] != at;) {
        at = neighbours[at];

        enum role role = planner->hosts[at].role;
        if (role != ROLE_ABSENT && role != ROLE_BEHIND && role != ROLE_STALLED &&
            !host_avoids(host, at))
            return at;
    }
    return host->id;
}

/* Whether the source must wait for leaves too, since they could not get missed blocks later. */
static bool floor_includes_leaves(const struct planner *planner)
{
    return planner->config.fallback == FALLBACK_NONE ||
           planner->member_count < (planner->config.fallback == FALLBACK_DISKS ? 3 : 2);
}

/* With `send` false it only counts each host's followers, which that host's plan must state. */
static void make_plans(struct planner *planner, bool send)
{
    uint32_t readers = count_readers(planner), turns = 0;
    FOR_EACH_RECEIVER (host, planner)
        host->leaves = 0;
    for (host_id id = 0; id < planner->config.host_count; id++) {
        const struct host_state *host = &planner->hosts[id];
        struct plan plan = {
            .number = planner->plan_number,
            .schedule = planner->config.schedule,
            .members = planner->member_count,
            .position = host->position,
            .window = planner->config.window,
            .followers = host->followers,
            .ring = {.readers = readers, .turn = takes_turns(planner, host) ? ++turns : 0}};

        if (host->role == ROLE_ABSENT)
            continue;
        if (host->supplied_locally)
            plan.suppliers[plan.supplier_count++].host = find_neighbour(planner, host);
        else if (host->ahead)
            plan.suppliers[plan.supplier_count++].host = host->ahead;
        else if (host_is_leaf(host))
            choose_leaf_suppliers(planner, host, &plan);
        else if (id != SOURCE_HOST)
            choose_member_suppliers(planner, host, &plan);
        if (planner_has_ring(planner) && id != SOURCE_HOST && host_is_scheduled(host))
            close_ring(planner, host, &plan);
        plan.paces = planner->config.paced && id != SOURCE_HOST &&
                     (!host_is_leaf(host) || floor_includes_leaves(planner));
        if (send)
            planner->config.send_plan(planner->config.context, id, &plan);
        else if (plan.paces)
            planner->hosts[plan.suppliers[0].host].followers++;
    }
}

void suppliers_send_plans(struct planner *planner, micros now)
{
    planner->plan_number++;
    for (host_id id = 0; id < planner->config.host_count; id++) {
        struct host_state *host = &planner->hosts[id];

        host->followers = 0;
        host->supplied_locally = host->role == ROLE_MEMBER && find_neighbour(planner, host) != id;
    }
    positions_assign(planner);
    queue_leaves(planner, now);
    if (planner->config.paced)
        make_plans(planner, false);
    make_plans(planner, true);
}
