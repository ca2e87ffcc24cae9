/* Turns the hosts' standings into a plan for each. */
#include "relay/planner/planner_state.h"

enum {
    LEAVES_OF_LAST_MEMBER = 4
};

/* A stream's old blocks may be left only with other leaves. Going by `low` rules out a cycle. */
static host_id last_resort(const struct planner *planner, host_id leaf)
{
    const struct peer_view *hosts = planner->hosts;
    host_id best = leaf;

    if (planner->config.fallback != FALLBACK_DISKS || hosts[leaf].walled)
        return SOURCE_HOST;
    for (host_id id = 1; id < planner->config.host_count; id++)
        if (is_leaf(&hosts[id]) && !planner_avoids(&hosts[leaf], id) &&
            hosts[id].last.low > hosts[best].last.low)
            best = id;
    return best == leaf ? SOURCE_HOST : best;
}

/* Where the source serves everybody, a leaf is in nobody's way. */
static bool stays_with_source(const struct planner *planner, const struct peer_view *leaf)
{
    return leaf->walled ||
           (planner->config.schedule == SCHEDULE_SEQUENTIAL &&
            planner->config.fallback == FALLBACK_SOURCE && leaf->standing != STANDING_DETOUR);
}

static int compare_queued(const void *left, const void *right)
{
    const struct queued_leaf *one = left, *other = right;

    return one->low != other->low ? number_compare(other->low, one->low)
                                  : number_compare(one->id, other->id);
}

/*
 * Leaves that are only behind would each take a whole uplink from the members. So they queue up in
 * a chain of their own, the furthest first, and however many they are, they cost as much as one.
 */
static void queue_leaves(struct planner *planner, micros now)
{
    size_t count = 0;

    for (host_id id = 1; id < planner->config.host_count; id++) {
        struct peer_view *host = &planner->hosts[id];

        host->ahead = 0;
        host->in_queue = host->standing == STANDING_BEHIND && !is_silent(planner, id, now);
        if (host->in_queue && !stays_with_source(planner, host))
            planner->queue[count++] = (struct queued_leaf){host->last.low, id};
    }
    qsort(planner->queue, count, sizeof *planner->queue, compare_queued);
    for (size_t i = 1; i < count; i++) {
        struct peer_view *host = &planner->hosts[planner->queue[i].id];

        if (!planner_avoids(host, planner->queue[i - 1].id))
            host->ahead = planner->queue[i - 1].id;
    }
}

/*
 * In a chain the last member has a whole uplink to spare, and further leaves take a member each. In
 * the other schedules nobody has one to spare, so a leaf's blocks are spread over several.
 */
static void choose_leaf_suppliers(const struct planner *planner, const struct peer_view *leaf,
                                  uint32_t leaf_index, struct plan *plan)
{
    bool chain = planner->config.schedule == SCHEDULE_CHAIN;
    uint32_t others = planner->member_count - 1, wanted = chain ? 1 : LEAF_SUPPLIERS;
    uint32_t skipped = chain ? leaf_index - MIN(leaf_index, LEAVES_OF_LAST_MEMBER - 1)
                             : leaf_index * LEAF_SUPPLIERS;
    bool stays = stays_with_source(planner, leaf);

    for (uint32_t i = 0; !stays && i < others && plan->supplier_count < wanted; i++) {
        uint32_t position = others - (skipped + i) % others;

        if (!planner_avoids(leaf, planner->members[position]))
            plan->suppliers[plan->supplier_count++] =
                (struct plan_supplier){position, planner->members[position]};
    }
    if (plan->supplier_count == 0)
        plan->suppliers[plan->supplier_count++] =
            (struct plan_supplier){0, last_resort(planner, (host_id)(leaf - planner->hosts))};
}

static void choose_member_suppliers(const struct planner *planner, const struct peer_view *member,
                                    struct plan *plan)
{
    uint32_t positions[SCHEDULE_SUPPLIERS_MAX];

    plan->supplier_count = (uint32_t)schedule_suppliers(schedule_get(plan->schedule), plan->members,
                                                        plan->position, positions);
    for (uint32_t i = 0; i < plan->supplier_count; i++)
        plan->suppliers[i] = (struct plan_supplier){
            positions[i], member->walled ? SOURCE_HOST : planner->members[positions[i]]};
}

/* The host on its machine that can supply it, or else itself. */
static host_id find_neighbour(const struct planner *planner, host_id id)
{
    const host_id *neighbours = planner->config.neighbours;

    for (host_id at = id; neighbours && neighbours[at] != at;) {
        at = neighbours[at];

        enum standing standing = planner->hosts[at].standing;
        if (standing != STANDING_ABSENT && standing != STANDING_BEHIND &&
            standing != STANDING_STALLED && !planner_avoids(&planner->hosts[id], at))
            return at;
    }
    return id;
}

static bool leaves_pace(const struct planner *planner)
{
    return planner->config.fallback == FALLBACK_NONE ||
           planner->member_count < (planner->config.fallback == FALLBACK_DISKS ? 3 : 2);
}

/* With `send` false it only counts each host's followers, which its plan must state. */
static void draw_up(struct planner *planner, bool send)
{
    uint32_t position = 0, leaf_index = 0;

    for (host_id id = 0; id < planner->config.host_count; id++) {
        const struct peer_view *host = &planner->hosts[id];
        struct plan plan = {.number = planner->plan_number,
                            .schedule = planner->config.schedule,
                            .members = planner->member_count,
                            .window = planner->config.window,
                            .followers = host->followers};

        if (host->standing == STANDING_ABSENT)
            continue;
        plan.position = is_leaf(host) || host->lodger ? POSITION_LEAF : position++;
        if (host->lodger)
            plan.suppliers[plan.supplier_count++].host = find_neighbour(planner, id);
        else if (host->ahead)
            plan.suppliers[plan.supplier_count++].host = host->ahead;
        else if (is_leaf(host))
            choose_leaf_suppliers(planner, host, leaf_index++, &plan);
        else if (id != SOURCE_HOST)
            choose_member_suppliers(planner, host, &plan);
        plan.paces =
            planner->config.paced && id != SOURCE_HOST && (!is_leaf(host) || leaves_pace(planner));
        if (send)
            planner->config.send_plan(planner->config.context, id, &plan);
        else if (plan.paces)
            planner->hosts[plan.suppliers[0].host].followers++;
    }
}

void planner_draw(struct planner *planner, micros now)
{
    planner->plan_number++;
    planner->member_count = 0;
    for (host_id id = 0; id < planner->config.host_count; id++) {
        struct peer_view *host = &planner->hosts[id];

        host->followers = 0;
        host->lodger = host->standing == STANDING_MEMBER && find_neighbour(planner, id) != id;
        if (host->standing == STANDING_MEMBER && !host->lodger)
            planner->members[planner->member_count++] = id;
    }
    queue_leaves(planner, now);
    if (planner->config.paced)
        draw_up(planner, false);
    draw_up(planner, true);
}
