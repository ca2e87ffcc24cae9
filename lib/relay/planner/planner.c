#include "relay/planner/planner_state.h"

/* Troubles that are further apart than this are not one and the same. */
#define TROUBLE_GAP (60 * SECOND)

/* A host that reaches no supplier says so again in this time, since an attempt lasts 3.2 s. */
#define TROUBLE_REPEATS_WITHIN (5 * SECOND)

enum {
    SOURCE_FAILURES_MIN = 4,

    /* The gap is longer than a measuring period, which every plan begins anew. */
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
    planner->hosts = memory_allocate(config->host_count, sizeof *planner->hosts, error);
    planner->members = memory_allocate(config->host_count, sizeof *planner->members, error);
    planner->queue = memory_allocate(config->host_count, sizeof *planner->queue, error);
    if (!planner->hosts || !planner->members || !planner->queue) {
        planner_destroy(planner);
        return NULL;
    }
    planner->hosts[SOURCE_HOST].standing = STANDING_MEMBER;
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
    free(planner);
}

void planner_set_standing(struct planner *planner, host_id id, enum standing standing)
{
    struct peer_view *host = &planner->hosts[id];

    /* Any disk pauses now and then, so that does not count against a host for good. */
    host->demotions += host->standing == STANDING_MEMBER && standing != STANDING_STALLED;
    host->rejoined = is_leaf(host) && standing == STANDING_MEMBER;
    if (host->rejoined)
        planner->regroup_at = MAX(planner->regroup_at, planner->members_low);
    host->holding_for = 0;
    host->standing = standing;
    planner->stale = true;
}

bool planner_may_restore(const struct planner *planner, host_id id)
{
    const struct peer_view *host = &planner->hosts[id];

    return host->demotions < DEMOTIONS_MAX && !host->has_slow_disk &&
           host->last.low + 2 * (uint64_t)planner->config.window >= planner->members_low;
}

bool planner_avoids(const struct peer_view *host, host_id supplier)
{
    for (uint32_t i = 0; i < MIN(host->avoided_count, AVOIDED_MAX); i++)
        if (host->avoided[i] == supplier)
            return true;
    return false;
}

/*
 * A member that is behind holds the others until it has caught up. A leaf takes from them for the
 * rest of the transfer: half of the source's uplink if hosts keep no copy to serve it from, and
 * otherwise a share of some members'. Only a chain has one to spare, unless slow leaves use it.
 */
static bool is_cheaper_as_member(const struct planner *planner, const struct peer_view *host,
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
    return (config->schedule != SCHEDULE_CHAIN || has_slow_leaves) && lag <= left / LEAF_SUPPLIERS;
}

static void review_standings(struct planner *planner, micros now)
{
    uint32_t members = 0, silent = 0, behind = 0, slow = 0;

    planner->members_low = 0;
    for (host_id id = 1; id < planner->config.host_count; id++) {
        const struct peer_view *host = &planner->hosts[id];

        slow += host->standing == STANDING_SLOW;
        behind += host->standing == STANDING_BEHIND;
        if (host->standing != STANDING_MEMBER)
            continue;
        if (members++ == 0 || host->last.low < planner->members_low)
            planner->members_low = host->last.low;
        silent += is_silent(planner, id, now);
    }
    for (host_id id = 1; id < planner->config.host_count; id++) {
        const struct peer_view *host = &planner->hosts[id];
        bool answers = !is_silent(planner, id, now);

        /* When most fall silent at once, it is more likely the launcher that cannot hear. */
        if (host->standing == STANDING_MEMBER && !answers && 2 * silent <= members)
            planner_set_standing(planner, id, STANDING_BEHIND);
        else if (host->standing == STANDING_BEHIND && answers &&
                 (planner_may_restore(planner, id) ||
                  is_cheaper_as_member(planner, host, slow > 0)))
            planner_set_standing(planner, id, STANDING_MEMBER);
        else if (host->standing == STANDING_BEHIND && behind > 1)
            planner->stale |= host->in_queue != answers;
    }
}

void planner_run(struct planner *planner, micros now)
{
    micros gap = REPORTS_BETWEEN_PLANS * planner->config.report_interval;
    bool may_plan = planner->plans_paid_until - now < PLANS_IN_A_BURST * gap;

    if (planner->plan_number > 0 && planner->config.fallback != FALLBACK_NONE) {
        review_standings(planner, now);
        bottleneck_judge(planner, now);
    }
    if (!planner->stale || !may_plan)
        return;
    if (planner->plan_number == 0)
        planner->started_at = planner->steady_since = now;
    planner->stale = false;
    planner->plans_paid_until = MAX(planner->plans_paid_until, now) + gap;
    planner_draw(planner, now);
    measure_restart(planner, now);
}

void planner_reshape(struct planner *planner, enum schedule_kind schedule, uint32_t window)
{
    planner->stale |= schedule != planner->config.schedule || window > planner->config.window;
    planner->config.schedule = schedule;
    planner->config.window = MAX(window, planner->config.window);
}

void planner_on_join(struct planner *planner, host_id host, micros now)
{
    /* As a member, a latecomer would stop a paced transfer until it had caught up. */
    bool late = planner->config.paced && planner->plan_number > 0;

    planner_set_standing(planner, host, late ? STANDING_BEHIND : STANDING_MEMBER);
    planner->hosts[host].heard_at = now;
}

void planner_on_loss(struct planner *planner, host_id host)
{
    if (planner->hosts[host].standing != STANDING_ABSENT)
        planner_set_standing(planner, host, STANDING_ABSENT);
}

void planner_on_size(struct planner *planner, uint64_t blocks)
{
    planner->blocks = blocks;
}

/*
 * A disk that only checks damaged blocks is no excuse. Nor is having all that a paced source has
 * offered, while troubles go on: the source may be waiting to hear this host's floor.
 */
static bool needs_no_supplier(const struct planner *planner, const struct peer_view *host,
                              const struct report *report, micros now)
{
    bool owes_floor = planner->config.paced && !is_done(planner, report->low) &&
                      host->troubled_at > 0 && now - host->troubled_at < TROUBLE_REPEATS_WITHIN;

    if (report->low >= planner->hosts[SOURCE_HOST].last.low)
        return !owes_floor;
    return 2 * report->disk_busy > planner->config.report_interval &&
           report->damaged == host->damaged_before;
}

/*
 * Links fall silent while the source's process is paused, and that is no fault of its consumers.
 * Their complaints may come just before or just after the report that shows the pause.
 */
static void follow_source(struct planner *planner, const struct report *report, micros now)
{
    micros silence = REPORTS_UNTIL_SILENT * planner->config.report_interval;
    micros last_at = planner->hosts[SOURCE_HOST].last.at;
    bool was_paused = last_at > 0 && report->at - last_at > silence;

    if (was_paused) {
        planner->source_excused_until = now + silence;
        planner->source_failures = 0;
    }
    for (host_id id = 1; id < planner->config.host_count; id++) {
        struct peer_view *host = &planner->hosts[id];

        if (was_paused && host->accuses_source && host->standing == STANDING_DETOUR)
            planner_set_standing(planner, id, STANDING_MEMBER);
        host->accuses_source = false;
    }
}

void planner_on_report(struct planner *planner, host_id id, const struct report *report, micros now)
{
    struct peer_view *host = &planner->hosts[id];

    if (id == SOURCE_HOST)
        follow_source(planner, report, now);
    measure_report(planner, id, report);
    if (report->low > host->last.low)
        host->damaged_before = report->damaged;
    if (report->low > host->last.low || needs_no_supplier(planner, host, report, now))
        host->stuck_since = now;
    if (report->low > host->last.low && id != SOURCE_HOST)
        planner->source_failures = 0;
    host->last = *report;
    host->heard_at = now;
}

void planner_avoid(struct planner *planner, host_id id, host_id supplier)
{
    struct peer_view *host = &planner->hosts[id];

    /* Once even the last resort has failed, everybody gets another chance. */
    if (supplier == SOURCE_HOST)
        host->avoided_count = 0;
    else if (!planner_avoids(host, supplier))
        host->avoided[host->avoided_count++ % AVOIDED_MAX] = supplier;
    planner->stale = true;
}

/*
 * The first consumer that cannot connect is given other suppliers, which spares the source's
 * uplink. If it happens again, every host may have a firewall. Trying supplier after supplier would
 * then take far too long, so the source serves such consumers itself.
 */
void planner_on_unreachable(struct planner *planner, host_id consumer, host_id supplier)
{
    struct peer_view *host = &planner->hosts[consumer];

    if (host->standing == STANDING_ABSENT || host->walled)
        return;
    host->walled = planner->walls++ > 0 || planner->config.fallback != FALLBACK_SOURCE;
    planner_avoid(planner, consumer, supplier);
    if (!host->walled)
        planner_set_standing(planner, consumer, STANDING_DETOUR);
}

bool planner_found_unreachable(const struct planner *planner, host_id host)
{
    return planner->hosts[host].walled;
}

/* All are removed before the first callback, so a host that it adds in their place is kept. */
static void give_up(struct planner *planner, host_id first, host_id end)
{
    for (host_id id = first; id < end; id++) {
        planner->hosts[id].given_up = planner->hosts[id].standing != STANDING_ABSENT;
        planner_on_loss(planner, id);
    }
    for (host_id id = first; id < end; id++)
        if (planner->hosts[id].given_up)
            planner->config.give_up(planner->config.context, id);
}

void planner_separate(struct planner *planner, host_id consumer, host_id supplier)
{
    host_id *accuser = &planner->hosts[supplier].accuser;

    if (is_leaf(&planner->hosts[consumer])) {
        planner_avoid(planner, consumer, supplier);
    } else if (supplier != SOURCE_HOST && *accuser && *accuser != consumer) {
        /* Two hosts cannot use it, so the fault is the supplier's. */
        planner_set_standing(planner, supplier, STANDING_DETOUR);
        if (planner->hosts[*accuser].standing == STANDING_DETOUR)
            planner_set_standing(planner, *accuser, STANDING_BEHIND);
    } else {
        *accuser = consumer;
        planner_avoid(planner, consumer, supplier);
        planner_set_standing(planner, consumer, STANDING_DETOUR);
    }
}

/* Letting every host try in turn would take a time that grows with their number. */
static bool is_source_cut_off(struct planner *planner, micros now)
{
    if (planner->source_failures++ == 0)
        planner->source_failing_since = now;
    return planner->source_failures >= SOURCE_FAILURES_MIN &&
           now - planner->source_failing_since >= planner->config.timeout;
}

void planner_on_trouble(struct planner *planner, host_id id, host_id supplier_id, uint32_t plan,
                        micros now)
{
    struct peer_view *host = &planner->hosts[id], *supplier = &planner->hosts[supplier_id];

    if (plan != planner->plan_number || host->standing == STANDING_ABSENT ||
        supplier->standing == STANDING_ABSENT ||
        (supplier_id == SOURCE_HOST && now < planner->source_excused_until))
        return;
    if (!is_leaf(supplier) && is_silent(planner, supplier_id, now)) {
        planner_set_standing(planner, supplier_id, STANDING_BEHIND);
        return;
    }
    if (host->troubled_at == 0 || now - host->troubled_at > TROUBLE_GAP)
        host->stuck_since = now;
    host->troubled_at = now;
    host->accuses_source |= supplier_id == SOURCE_HOST && !is_leaf(host);

    if (supplier_id == SOURCE_HOST && !is_leaf(host) && is_source_cut_off(planner, now))
        give_up(planner, 1, planner->config.host_count);
    else if (now - host->stuck_since >= planner->config.timeout)
        give_up(planner, id, id + 1);
    else if (supplier_id == SOURCE_HOST && host->rejoined &&
             planner->config.fallback == FALLBACK_DISKS)
        planner_set_standing(planner, id, STANDING_BEHIND); /* the stream had already moved on */
    else
        planner_separate(planner, id, supplier_id);
}
