/*
 * The state that the planner's files share. Each file calls only those below it in this list.
 *
 *   planner.c        takes the events, and demotes hosts that are silent or have broken links
 *   slow_hosts.c     demotes the hosts that hold the others up, and restores them
 *   slow_disks.c     demotes the hosts whose disks hang or crawl
 *   capacity.c       finds the hosts whose links are narrow
 *   suppliers.c      chooses the suppliers of members and leaves, and sends the plans
 *   positions.c      orders the members by rack, and by what they hold already
 *   measure.c        adds up the reports of a measuring period
 *   planner_state.c  changes a host's role
 */
#pragma once

#include "relay/planner/host_state.h"

enum {
    DEMOTIONS_MAX = 3, /* After so many, a host stays a leaf. */
    SUPPLIERS_PER_LEAF = 4,
    REPORTS_UNTIL_SILENT = 7,
};

struct backlog_sample {
    host_id supplier;
    struct backlog backlog;
};

/* A run of positions. */
struct position_range {
    uint32_t first;
    uint32_t count;
};

struct planner {
    struct planner_config config;
    struct host_state *hosts; /* By place in the list, so the source comes first. */
    uint64_t blocks;          /* The size of the payload, or 0 while it is unknown. */

    uint32_t plan_number;
    struct host_state **members; /* The members of the present plan, by position. */
    uint32_t member_count;
    uint32_t *rack_starts;     /* The storage of `layout`. */
    struct rack_layout layout; /* The racks that have members. Without racks, all are in one. */
    struct host_state **queue; /* Room in which to sort the leaves that supply each other. */
    bool stale;                /* The present plan no longer fits the hosts' roles. */
    micros started_at;         /* When the first plan was made. */
    micros plans_paid_until;   /* Each plan moves this on by a gap, which bounds their rate. */
    uint64_t members_low;      /* The lowest `low` among the members. */
    uint64_t regroup_at;       /* Members that rejoined have caught up once they hold this much. */

    uint32_t reorderings; /* How often needy members have been moved back. */

    uint32_t unreachable_pairs; /* How often two live hosts could not connect. */
    uint32_t source_failures;   /* Members' troubles with the source since any host advanced. */
    micros source_failing_since;
    micros source_excused_until; /* Until then, trouble with the source is put down to a pause. */

    micros period_start;
    ARRAY(struct backlog_sample) samples; /* The backlogs that were reported in this period. */
    double proven_rate;   /* The best rate that a member has shown, in bytes a microsecond. */
    uint64_t best_period; /* The most blocks that the fastest member has gained in a period. */
    double trial_rate;    /* The rate that members have to beat in a trial, or 0 outside one. */
    bool tried;           /* The one trial that is made without evidence has been made. */
    micros steady_since;  /* No member has been held by its disk since then. */
};

/* Visits every host but the source, in the list's order. */
#define FOR_EACH_RECEIVER(host, planner)                    \
    for (struct host_state * (host) = (planner)->hosts + 1; \
         (host) < (planner)->hosts + (planner)->config.host_count; (host)++)

static inline bool planner_is_silent(const struct planner *planner, const struct host_state *host,
                                     micros now)
{
    return host->id != SOURCE_HOST &&
           now - host->heard_at > REPORTS_UNTIL_SILENT * planner->config.report_interval;
}

static inline uint32_t planner_rack_of(const struct planner *planner, const struct host_state *host)
{
    return planner->config.racks ? planner->config.racks[host->id] : 0;
}

static inline bool planner_has_ring(const struct planner *planner)
{
    return planner->config.origins != ORIGINS_AT_SOURCE;
}

static inline uint64_t planner_blocks_offered(const struct planner *planner)
{
    return planner_has_ring(planner) ? planner->blocks : planner->hosts[SOURCE_HOST].last.low;
}

/* Whether the origins have blocks that the host lacks. */
static inline bool planner_has_blocks_for(const struct planner *planner,
                                          const struct host_state *host)
{
    return host->last.low < planner_blocks_offered(planner);
}

/* Whether a host that holds the blocks below `low` holds the whole payload. */
static inline bool planner_is_done(const struct planner *planner, uint64_t low)
{
    return planner->blocks > 0 && low >= planner->blocks;
}

/* Returns as much of a rate, in bytes a microsecond, as a host is allowed to send. */
static inline double planner_allowed_rate(const struct planner *planner, double rate)
{
    double limit = (double)planner->config.send_limit / SECOND;

    return limit > 0 ? MIN(rate, limit) : rate;
}

/* Gives the host its role from the next plan on. */
void planner_set_role(struct planner *planner, struct host_state *host, enum role role);

/* Keeps `supplier` from supplying the host while that is a leaf or on the same machine. */
void planner_avoid(struct planner *planner, struct host_state *host, host_id supplier);

/*
 * Separates a consumer from a supplier that fails it. If the consumer is a member, one of the two
 * is demoted.
 */
void planner_separate(struct planner *planner, struct host_state *consumer,
                      struct host_state *supplier);

/* Whether a leaf has about caught up with the last member, and is fit to be a member again. */
bool planner_may_restore(const struct planner *planner, const struct host_state *host);

/* Adds a report to the host's measure. Call it before the report replaces `host->last`. */
void measure_report(struct planner *planner, struct host_state *host, const struct report *report);

/* Adds the period's backlogs to the measures of both ends of their links. Call it once. */
void measure_end_period(struct planner *planner);
void measure_begin_period(struct planner *planner, micros now);

/* Sets `members`, `layout` and each host's position, for the hosts that host_is_scheduled. */
void positions_assign(struct planner *planner);

/* Calls for a new plan if the source is sending blocks that a member holds already. */
void positions_review_needs(struct planner *planner);

/* Returns the positions of the members in the host's rack, without the source's. */
struct position_range positions_in_rack_of(const struct planner *planner,
                                           const struct host_state *host);

/* Gives the members their positions, and sends every host its part of a new plan. */
void suppliers_send_plans(struct planner *planner, micros now);

/* Whether a leaf is served by the end of a chain, and so costs the members nothing. */
bool suppliers_have_spare_uplink(const struct planner *planner, const struct host_state *leaf);

/* Updates which hosts are narrow or send poorly. Returns how many members are known to be good. */
uint32_t capacity_judge(struct planner *planner);

/* Returns whether it has demoted a host, or given one another supplier, because of a disk. */
bool slow_disks_judge(struct planner *planner);

/* Records that the host's disk is too slow at its present pace. */
void slow_disks_mark(struct host_state *host);

/* Demotes slow members and restores leaves, from the measures of a period that has ended. */
void slow_hosts_judge(struct planner *planner, micros now);
