/*
 * The planner's events, and when it makes a plan. Hosts that are silent or late, or whose links
 * fail, are demoted or given up here. Slow ones are left to slow_hosts.c.
 */
#include "relay/planner/planner_state.h"

/* A host's reports of trouble that are further apart than this concern separate troubles. */
#define TROUBLE_GAP (60 * SECOND)

/* A host that reaches no supplier says so again in this time, since an attempt lasts 3.2 s. */
#define TROUBLE_REPEATS_WITHIN (5 * SECOND)

enum {
    SOURCE_FAILURES_MIN = 4,

    /* Every plan begins a new measuring period, so the gap between plans must be longer. */
    REPORTS_BETWEEN_PLANS = 5,
    PLANS_IN_A_BURST = 10,
};

micros planner_report_interval(host_id host_count)
{
    return MAX(200 * MILLISECOND, (micros)host_count * MILLISECOND / 2);
}

struct planner *planner_create(const struct planner_config *config, struct error *error)
{
    struct planner *planner = memory_allocate(1, sizeof *planner, error);

    if (!planner)
        return NULL;
    planner->config = *config;
    if (planner_has_ring(planner)) {
        planner->config.neighbours = NULL;
        planner->config.racks = NULL;
    }
    planner->hosts = memory_allocate(config->host_count, sizeof *planner->hosts, error);
    planner->members = memory_allocate(config->host_count, sizeof(struct host_state *), error);
    planner->queue = memory_allocate(config->host_count, sizeof(struct host_state *), error);
    planner->rack_starts = memory_allocate(config->host_count + 1, sizeof(uint32_t), error);
    if (!planner->hosts || !planner->members || !planner->queue || !planner->rack_starts) {
        planner_destroy(planner);
        return NULL;
    }
    for (host_id id = 0; id < config->host_count; id++)
        planner->hosts[id].id = id;
    planner->hosts[SOURCE_HOST].role = ROLE_MEMBER;
    return planner;
}

void planner_destroy(struct planner *planner)
{
    if (!planner)
        return;
    free(planner->samples.items);
    free(planner->hosts);
    free(planner->members);
    free(planner->queue);
    free(planner->rack_starts);
    free(planner);
}

/*
 * A member that is behind holds the others up until it has caught up. A leaf costs them bandwidth
 * for the rest of the transfer: half of the source's uplink if hosts keep no copy to serve it from,
 * and otherwise a share of some members' uplinks. Only a chain has an uplink to spare, the last
 * member's, and only for its own rack and while no slow leaves use it.
 */
static bool is_cheaper_as_member(const struct planner *planner, const struct host_state *host,
                                 bool has_slow_leaves)
{
    const struct planner_config *config = &planner->config;
    uint64_t lag = planner->members_low - MIN(host->last.low, planner->members_low);
    uint64_t left = planner->blocks - MIN(planner->members_low, planner->blocks);

    /* A member may have to ask the source, which has forgotten a stream's old blocks. */
    if (host->demotions >= DEMOTIONS_MAX || host->has_slow_disk ||
        config->fallback != FALLBACK_SOURCE)
        return false;
    if (config->paced)
        return lag <= left;
    return (!suppliers_have_spare_uplink(planner, host) || has_slow_leaves) &&
           lag <= left / SUPPLIERS_PER_LEAF;
}

/* Demotes the members that have fallen silent, and restores leaves that were only behind. */
static void review_roles(struct planner *planner, micros now)
{
    uint32_t members = 0, silent = 0, behind = 0, slow = 0;

    planner->members_low = 0;
    FOR_EACH_RECEIVER (host, planner) {
        slow += host->role == ROLE_SLOW;
        behind += host->role == ROLE_BEHIND;
        if (host->role != ROLE_MEMBER)
            continue;
        if (members++ == 0 || host->last.low < planner->members_low)
            planner->members_low = host->last.low;
        silent += planner_is_silent(planner, host, now);
    }
    FOR_EACH_RECEIVER (host, planner) {
        bool reports = !planner_is_silent(planner, host, now);

        /* When most fall silent at once, it is more likely the coordinator that cannot hear. */
        if (host->role == ROLE_MEMBER && !reports && 2 * silent <= members)
            planner_set_role(planner, host, ROLE_BEHIND);
        else if (host->role == ROLE_BEHIND && reports &&
                 (planner_may_restore(planner, host) ||
                  is_cheaper_as_member(planner, host, slow > 0)))
            planner_set_role(planner, host, ROLE_MEMBER);
        else if (host->role == ROLE_BEHIND && behind > 1)
            planner->stale |= host->in_queue != reports;
    }
}

void planner_run(struct planner *planner, micros now)
{
    micros gap = REPORTS_BETWEEN_PLANS * planner->config.report_interval;
    bool may_plan = planner->plans_paid_until - now < PLANS_IN_A_BURST * gap;

    if (planner->plan_number > 0 && planner->config.fallback != FALLBACK_NONE) {
        review_roles(planner, now);
        positions_review_needs(planner);
        if (now - planner->period_start >= REPORTS_PER_PERIOD * planner->config.report_interval) {
            measure_end_period(planner);
            slow_hosts_judge(planner, now);
            measure_begin_period(planner, now);
        }
    }
    if (!planner->stale || !may_plan)
        return;
    if (planner->plan_number == 0)
        planner->started_at = planner->steady_since = now;
    planner->stale = false;
    planner->plans_paid_until = MAX(planner->plans_paid_until, now) + gap;
    suppliers_send_plans(planner, now);
    measure_begin_period(planner, now);
}

void planner_reshape(struct planner *planner, enum schedule_kind schedule, uint32_t window)
{
    planner->stale |= schedule != planner->config.schedule || window > planner->config.window;
    planner->config.schedule = schedule;
    planner->config.window = MAX(window, planner->config.window);
}

void planner_on_join(struct planner *planner, host_id id, micros now)
{
    /* As a member, a latecomer would stop a paced transfer until it had caught up. */
    bool late = planner->config.paced && planner->plan_number > 0;

    planner_set_role(planner, &planner->hosts[id], late ? ROLE_BEHIND : ROLE_MEMBER);
    planner->hosts[id].heard_at = now;
}

void planner_on_loss(struct planner *planner, host_id id)
{
    if (planner->hosts[id].role != ROLE_ABSENT)
        planner_set_role(planner, &planner->hosts[id], ROLE_ABSENT);
}

void planner_on_size(struct planner *planner, uint64_t blocks)
{
    planner->blocks = blocks;
}

/*
 * Whether a host that has not advanced was waiting for the source or for its own disk, and so is
 * not stuck. A disk does not count if it only checked damaged blocks. Nor does a paced source while
 * the host goes on reporting trouble, since the source may be waiting to hear this host's floor.
 */
static bool needs_no_supplier(const struct planner *planner, const struct host_state *host,
                              const struct report *report, micros now)
{
    bool owes_floor = planner->config.paced && !planner_is_done(planner, report->low) &&
                      host->troubled_at > 0 && now - host->troubled_at < TROUBLE_REPEATS_WITHIN;

    if (report->low >= planner_blocks_offered(planner))
        return !owes_floor;
    return 2 * report->disk_busy > planner->config.report_interval &&
           report->damaged == host->damaged_before;
}

/*
 * Links fall silent while the source's process is paused, and that is no fault of its consumers.
 * Their reports of trouble may come just before or just after the source's report shows the pause.
 */
static void excuse_source_pause(struct planner *planner, const struct report *report, micros now)
{
    micros silence = REPORTS_UNTIL_SILENT * planner->config.report_interval;
    micros last_at = planner->hosts[SOURCE_HOST].last.at;
    bool was_paused = last_at > 0 && report->at - last_at > silence;

    if (was_paused) {
        planner->source_excused_until = now + silence;
        planner->source_failures = 0;
    }
    FOR_EACH_RECEIVER (host, planner) {
        if (was_paused && host->blamed_source && host->role == ROLE_REROUTED)
            planner_set_role(planner, host, ROLE_MEMBER);
        host->blamed_source = false;
    }
}

void planner_on_report(struct planner *planner, host_id id, const struct report *report, micros now)
{
    struct host_state *host = &planner->hosts[id];

    if (id == SOURCE_HOST)
        excuse_source_pause(planner, report, now);
    measure_report(planner, host, report);
    if (report->low > host->last.low)
        host->damaged_before = report->damaged;
    if (report->low > host->last.low || needs_no_supplier(planner, host, report, now))
        host->stuck_since = now;
    if (report->low > host->last.low && id != SOURCE_HOST)
        planner->source_failures = 0;
    host->last = *report;
    host->heard_at = now;
}

/*
 * The first consumer that cannot connect is given other suppliers, which spares the source's
 * uplink. If it happens again, every host may have a firewall. Trying supplier after supplier would
 * then take far too long, so the source serves such consumers itself.
 */
void planner_on_unreachable(struct planner *planner, host_id consumer, host_id supplier)
{
    struct host_state *host = &planner->hosts[consumer];

    if (host->role == ROLE_ABSENT || host->unreachable)
        return;
    host->unreachable =
        planner->unreachable_pairs++ > 0 || planner->config.fallback != FALLBACK_SOURCE;
    planner_avoid(planner, host, supplier);
    if (!host->unreachable)
        planner_set_role(planner, host, ROLE_REROUTED);
}

/* All are removed before the first callback, so that a host which joins again in one is kept. */
static void give_up(struct planner *planner, host_id first, host_id end)
{
    for (host_id id = first; id < end; id++) {
        planner->hosts[id].given_up = planner->hosts[id].role != ROLE_ABSENT;
        planner_on_loss(planner, id);
    }
    for (host_id id = first; id < end; id++)
        if (planner->hosts[id].given_up)
            planner->config.give_up(planner->config.context, id);
}

/*
 * Counts a member's trouble with the source, and returns whether nobody seems able to reach it.
 * Letting every host time out in turn would take a time that grows with their number.
 */
static bool count_source_failure(struct planner *planner, micros now)
{
    if (planner->source_failures++ == 0)
        planner->source_failing_since = now;
    return planner->source_failures >= SOURCE_FAILURES_MIN &&
           now - planner->source_failing_since >= planner->config.timeout;
}

/*
 * A host that is supplied on its own machine has that one supplier, whatever the supplier's role,
 * and supplies no other machine. So it has to be moved off a supplier that fails it. In a paced
 * broadcast it may also hold the only copy of a block, so there the machines are no longer heeded.
 */
static void loosen_machines(struct planner *planner, struct host_state *host, host_id supplier)
{
    if (host->supplied_locally)
        planner_avoid(planner, host, supplier);
    if (planner->config.paced && planner->config.neighbours) {
        planner->config.neighbours = NULL;
        planner->stale = true;
    }
}

void planner_on_trouble(struct planner *planner, host_id id, host_id supplier_id, uint32_t plan,
                        micros now)
{
    struct host_state *host = &planner->hosts[id], *supplier = &planner->hosts[supplier_id];
    bool with_source = supplier_id == SOURCE_HOST;

    if (plan != planner->plan_number || host->role == ROLE_ABSENT ||
        supplier->role == ROLE_ABSENT || (with_source && now < planner->source_excused_until))
        return;
    if (!host_is_leaf(supplier) && planner_is_silent(planner, supplier, now)) {
        planner_set_role(planner, supplier, ROLE_BEHIND);
        return;
    }
    if (host->troubled_at == 0 || now - host->troubled_at > TROUBLE_GAP)
        host->stuck_since = now;
    host->troubled_at = now;
    host->blamed_source |= with_source && !host_is_leaf(host);
    loosen_machines(planner, host, supplier_id);

    if (with_source && !host_is_leaf(host) && count_source_failure(planner, now))
        give_up(planner, 1, planner->config.host_count);
    else if (now - host->stuck_since >= planner->config.timeout)
        give_up(planner, id, id + 1);
    else if (with_source && host->rejoined && planner->config.fallback == FALLBACK_DISKS)
        planner_set_role(planner, host, ROLE_BEHIND); /* The stream had already moved on. */
    else
        planner_separate(planner, host, supplier);
}

static void blame_origin(struct host_state *origin, host_id complainant, micros now)
{
    if (origin->origin_failed_at == 0 || now - origin->origin_failed_at > TROUBLE_REPEATS_WITHIN) {
        origin->origin_failing_since = now;
        origin->first_complainant = complainant;
        origin->fails_several = false;
    }
    origin->origin_failed_at = now;
    origin->fails_several |= complainant != origin->first_complainant;
}

/*
 * No plan can do without an origin, but one can have its blocks enter the ring at the next member.
 * If that fails too, the fault is the origin's. A silent origin is left to the owner's own limit.
 */
void planner_on_origin_trouble(struct planner *planner, host_id id, host_id origin_id, micros now)
{
    struct host_state *host = &planner->hosts[id], *origin = &planner->hosts[origin_id];
    micros timeout = planner->config.timeout;

    if (host->role == ROLE_ABSENT || planner_is_silent(planner, origin, now))
        return;
    blame_origin(origin, id, now);

    bool is_to_blame = origin->fails_several || planner->config.origins == ORIGINS_GATHERED;
    if (now - origin->origin_failing_since >= timeout) {
        origin->origin_failed_at = 0;
        planner_on_loss(planner, is_to_blame ? origin_id : id);
        planner->config.give_up(planner->config.context, is_to_blame ? origin_id : id);
    } else if (!is_to_blame && host->role == ROLE_MEMBER && planner->member_count > 2) {
        planner_avoid(planner, host, origin_id);
        planner_set_role(planner, host, ROLE_REROUTED);
    }
}

void planner_on_cannot_read(struct planner *planner, host_id id)
{
    planner->stale |= !planner->hosts[id].cannot_read;
    planner->hosts[id].cannot_read = true;
}

bool planner_found_all_well(const struct planner *planner)
{
    FOR_EACH_RECEIVER (host, planner)
        if (host->role != ROLE_MEMBER || host->unreachable)
            return false;
    return true;
}

bool planner_found_slow(const struct planner *planner, host_id id)
{
    return host_is_found_slow(&planner->hosts[id]);
}

bool planner_found_unreachable(const struct planner *planner, host_id id)
{
    return planner->hosts[id].unreachable;
}
