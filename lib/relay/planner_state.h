/* Shared by the planner's parts: planner.c (plans) and bottleneck.c (finding slow hosts). */
#pragma once

#include "base/memory.h"
#include "relay/planner.h"

enum {
    AVOIDED_MAX = 8,
    LEAF_SUPPLIERS = 4,
};

enum standing {
    STANDING_ABSENT, /* not yet joined, or lost */
    STANDING_MEMBER,
    STANDING_BEHIND, /* a leaf that was silent or late */
    STANDING_SLOW,   /* a leaf that held the others up */
    STANDING_DETOUR, /* a leaf that some supplier does not work for */
};

/* What the reports of one measuring period add up to. */
struct measure {
    uint64_t bytes;
    uint64_t blocks;
    micros span;
    uint32_t reports;
    double inflow;  /* mean backlog towards this host */
    double outflow; /* mean backlog from this host to choked members */
    host_id main_supplier;
    double main_inflow;
};

struct peer_view {
    enum standing standing;
    uint32_t demotions;
    micros heard_at;
    struct report last;
    uint32_t followers;
    bool lodger; /* a member that stands outside the schedule, behind a host on its machine */

    host_id avoided[AVOIDED_MAX];
    uint32_t avoided_count;
    host_id accuser; /* the member that last had trouble with this host, or 0 */
    micros stuck_since;
    micros troubled_at;
    bool walled; /* only the source supplies it */

    struct measure measure;
    uint32_t strikes; /* its consumers that were made leaves for being slow */
    uint32_t slow_periods;
};

struct backlog_sample {
    host_id supplier;
    struct backlog backlog;
};

struct planner {
    struct planner_config config;
    struct peer_view *hosts;
    host_id *members; /* by position */
    uint32_t member_count;
    uint64_t members_low; /* the least that a member holds */
    uint32_t plan_number;
    bool stale; /* the plan no longer fits the standings */
    uint64_t blocks;
    uint32_t source_failures; /* members that could not use it, since any host last advanced */
    uint32_t walls;
    micros source_failing_since;

    micros started_at;
    micros period_start;
    ARRAY(struct backlog_sample) samples;
    double proven_rate; /* the best that any host has shown, in bytes a microsecond */
    double trial_rate;  /* during a trial: what members have to beat */
    bool tried;
};

static inline bool is_leaf(const struct peer_view *host)
{
    return host->standing > STANDING_MEMBER;
}

void planner_set_standing(struct planner *planner, host_id id, enum standing standing);

/* As a leaf, the host is to be served by others than this supplier. */
void planner_avoid(struct planner *planner, host_id id, host_id supplier);

/* Whether a leaf has got as far as the last member, and has not been a leaf too often. */
bool planner_may_restore(const struct planner *planner, host_id id);

void bottleneck_measure(struct planner *planner, host_id id, const struct report *report);
void bottleneck_restart(struct planner *planner, micros now);

/* At the end of a measuring period, may make one member a leaf, or slow leaves members again. */
void bottleneck_judge(struct planner *planner, micros now);
