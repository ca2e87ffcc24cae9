/* The changes to a host's role and to the suppliers that it avoids. Each calls for a new plan. */
#include "relay/planner/planner_state.h"

void planner_set_role(struct planner *planner, struct host_state *host, enum role role)
{
    /* Any disk pauses now and then, so that does not count against a host for good. */
    host->demotions += host->role == ROLE_MEMBER && role != ROLE_STALLED;
    host->rejoined = host_is_leaf(host) && role == ROLE_MEMBER;
    if (host->rejoined)
        planner->regroup_at = MAX(planner->regroup_at, planner->members_low);
    host->holding_for = 0;
    host->role = role;
    host->role_since = planner->plan_number;
    planner->stale = true;
}

bool planner_may_restore(const struct planner *planner, const struct host_state *host)
{
    return host->demotions < DEMOTIONS_MAX && !host->has_slow_disk &&
           host->last.low + 2 * (uint64_t)planner->config.window >= planner->members_low;
}

void planner_avoid(struct planner *planner, struct host_state *host, host_id supplier)
{
    /* The source is the last resort. Once that has failed, every supplier gets another chance. */
    if (supplier == SOURCE_HOST)
        host->avoided_count = 0;
    else if (!host_avoids(host, supplier))
        host->avoided[host->avoided_count++ % AVOIDED_MAX] = supplier;
    planner->stale = true;
}

void planner_separate(struct planner *planner, struct host_state *consumer,
                      struct host_state *supplier)
{
    host_id earlier = supplier->blamed_by;

    if (host_is_leaf(consumer)) {
        planner_avoid(planner, consumer, supplier->id);
    } else if (supplier->id != SOURCE_HOST && earlier && earlier != consumer->id) {
        /* Two hosts cannot use it, so the fault is the supplier's and the first may come back. */
        planner_set_role(planner, supplier, ROLE_REROUTED);
        if (planner->hosts[earlier].role == ROLE_REROUTED)
            planner_set_role(planner, &planner->hosts[earlier], ROLE_BEHIND);
    } else {
        supplier->blamed_by = consumer->id;
        planner_avoid(planner, consumer, supplier->id);
        planner_set_role(planner, consumer, ROLE_REROUTED);
    }
}
