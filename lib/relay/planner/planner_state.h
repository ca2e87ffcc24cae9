/*
 * Shared by the planner's parts: planner.c (standings and events), planner_draw.c (who supplies
 * whom), planner_measure.c (sums of reports), and those that judge the sums: bottleneck.c (where
 * blocks pile up), capacity.c (what links could carry) and slow_disks.c.
 */
#pragma once

#include "base/memory.h"
#include "relay/planner.h"

enum {
    AVOIDED_MAX = 8,
    DEMOTIONS_MAX = 3,
    LEAF_SUPPLIERS = 4,
    REPORTS_PER_PERIOD = 3,
    REPORTS_UNTIL_SILENT = 7,
};

enum standing {
    STANDING_ABSENT, /* not yet joined, or lost */
    STANDING_MEMBER,
    STANDING_BEHIND,  /* a leaf that was silent or late, and is not known to be slow */
    STANDING_STALLED, /* a leaf whose disk held the others up */
    STANDING_SLOW,    /* a leaf that held the others up */
    STANDING_DETOUR,  /* a leaf that some supplier does not work for */
};

/* What the reports of one measuring period add up to. */
struct measure {
    uint64_t bytes; /* received */
    uint64_t sent;
    uint64_t blocks; /* by which `low` has risen */
    uint64_t written;
    micros span;
    micros disk_busy;
    micros disk_bound;
    uint32_t reports;

    double inflow;  /* mean backlog towards this host */
    double outflow; /* mean backlog from this host to choked members */
    double piles;   /* mean number of its consumers that have a notable backlog */
    double main_inflow;
    host_id main_supplier;

    host_id slowest_reader; /* the supplier that reported the longest wait for a load */
    micros longest_load_wait;
    micros load_wait; /* summed over its suppliers */

    /* Capacities in bytes a microsecond, or 0 if no answer was timed. */
    double intake;           /* of its fastest link from a supplier */
    double output;           /* of its fastest link to a consumer */
    double consumers_intake; /* the highest `intake` among its consumers */
};

struct peer_view {
    enum standing standing;
    uint32_t demotions;
    micros heard_at;
    struct report last;
    uint32_t followers;
    host_id ahead; /* the leaf before it in the queue, or 0 */
    bool in_queue; /* a leaf that is only behind, and answers; such leaves supply each other */
    bool lodger;   /* a member that stands outside the schedule, behind a host on its machine */
    bool rejoined; /* a member that has been a leaf */
    bool given_up;

    bool walled;         /* only the source supplies it */
    bool accuses_source; /* as a member, since the source last reported */
    host_id avoided[AVOIDED_MAX];
    uint32_t avoided_count;
    host_id accuser;         /* the member that last had trouble with this host, or 0 */
    uint32_t damaged_before; /* its count of damaged answers when it last advanced */
    micros stuck_since;
    micros troubled_at;

    struct measure measure;
    double capacity;         /* of its fastest link, when one was last timed */
    uint32_t narrow_periods; /* in a row, in which that was far too low or it sent poorly */
    uint32_t strikes;        /* its consumers that were made leaves for being slow */
    uint32_t slow_periods;
    bool sends_poorly; /* its consumers get blocks much faster from others */
    bool on_trial;     /* it was made a leaf in the present trial */

    micros standstill; /* how long its disk has let no block through */
    micros longest_standstill;
    micros holding_for;     /* how long others have waited for its disk */
    micros starved_for;     /* how long it has waited for a supplier's disk */
    uint32_t disk_verdicts; /* plans that were made for either reason */
    bool has_slow_disk;     /* it was stalled, and has not recovered; so it cannot be a member */
    double stalled_pace;    /* of its disk at that time */
};

struct queued_leaf {
    uint64_t low;
    host_id id;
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
    struct queued_leaf *queue; /* room to sort them in */
    uint64_t members_low;      /* the least that a member holds */
    uint64_t regroup_at;       /* members that rejoined are level again at this block */
    uint32_t plan_number;
    bool stale;              /* the plan no longer fits the standings */
    micros plans_paid_until; /* each plan adds a gap to this, which bounds their rate */
    uint64_t blocks;
    uint32_t source_failures; /* members that could not use it, since any host last advanced */
    uint32_t walls;
    micros source_failing_since;
    micros source_excused_until; /* after a pause of its process */

    micros started_at;
    micros period_start;
    ARRAY(struct backlog_sample) samples;
    double proven_rate;   /* the best that any host has shown, in bytes a microsecond */
    uint64_t best_period; /* the most blocks that a host has stored in one period */
    double trial_rate;    /* during a trial: what members have to beat */
    bool tried;
    micros steady_since; /* no member has been held by its disk since then */
};

static inline bool is_leaf(const struct peer_view *host)
{
    return host->standing > STANDING_MEMBER;
}

static inline bool is_silent(const struct planner *planner, host_id host, micros now)
{
    return host != SOURCE_HOST && now - planner->hosts[host].heard_at >
                                      REPORTS_UNTIL_SILENT * planner->config.report_interval;
}

static inline bool is_measured(const struct peer_view *host)
{
    return host->standing != STANDING_ABSENT && host->measure.reports >= REPORTS_PER_PERIOD - 1;
}

/* In bytes a microsecond. */
static inline double rate_of(const struct peer_view *host)
{
    return is_measured(host) ? (double)host->measure.bytes / (double)host->measure.span : 0;
}

static inline double sending_rate_of(const struct peer_view *host)
{
    return is_measured(host) ? (double)host->measure.sent / (double)host->measure.span : 0;
}

/* Whether the source has blocks that the host lacks. */
static inline bool has_work(const struct planner *planner, const struct peer_view *host)
{
    return host->last.low < planner->hosts[SOURCE_HOST].last.low;
}

static inline bool is_done(const struct planner *planner, uint64_t low)
{
    return planner->blocks > 0 && low >= planner->blocks;
}

static inline bool is_disk_busy(const struct peer_view *host)
{
    return is_measured(host) && 3 * host->measure.disk_busy > 2 * host->measure.span;
}

/* Whether its disk kept it from asking for a good part of the time. */
static inline bool is_disk_bound(const struct peer_view *host)
{
    return is_measured(host) && 3 * host->measure.disk_bound > host->measure.span;
}

/* Numbers the members, and sends every host its part of a new plan. */
void planner_draw(struct planner *planner, micros now);

void planner_set_standing(struct planner *planner, host_id id, enum standing standing);

/* As a leaf, the host is to be served by others than this supplier. */
void planner_avoid(struct planner *planner, host_id id, host_id supplier);

bool planner_avoids(const struct peer_view *host, host_id supplier);

/* The supplier does not work for the consumer. One of the two becomes a leaf, unless it is one. */
void planner_separate(struct planner *planner, host_id consumer, host_id supplier);

/* Whether a leaf has got as far as the last member, and has not been a leaf too often. */
bool planner_may_restore(const struct planner *planner, host_id id);

void measure_report(struct planner *planner, host_id id, const struct report *report);
void measure_restart(struct planner *planner, micros now);

/* Once, at the end of a period: adds the backlogs to the measures of both ends of their links. */
void measure_backlogs(struct planner *planner);

/* At the end of a measuring period, may make members leaves, or slow leaves members again. */
void bottleneck_judge(struct planner *planner, micros now);

/* A part of that: updates `narrow_periods`. Returns how many members are known not to be narrow. */
uint32_t capacity_judge(struct planner *planner);

/* Another part, once the backlogs are summed. True if it has taken a host off others' path. */
bool slow_disks_judge(struct planner *planner);

/* Notes that the host's disk is too slow at its present pace. */
void slow_disks_mark(struct peer_view *host);
