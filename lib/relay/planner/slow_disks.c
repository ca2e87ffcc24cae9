/*
 * Finds and demotes the hosts whose disks hang or crawl. Backlogs cannot show them, since a host
 * that prepares, hashes old content or unpacks asks for nothing. So each host reports how long it
 * waited for its disk.
 *
 * That alone is no fault: in many jobs every disk is the limit. It becomes one when another host,
 * which has got as far and whose own disk is mostly idle, is kept waiting for long.
 */
#include "relay/planner/planner_state.h"

enum {
    PERIODS_OF_PATIENCE = 3,
    PATIENCE_DOUBLINGS_MAX = 8,
    RECOVERY_GAIN = 3, /* A disk that has become this many times as fast has recovered. */
};

/* Whether the host wants more blocks, and its disk could take them. */
static bool is_idle(const struct planner *planner, const struct host_state *host)
{
    /* A host that has all of a stream so far may be waiting for the floor to move. */
    bool wants_more = planner->config.paced ? !planner_is_done(planner, host->last.low)
                                            : planner_has_blocks_for(planner, host);

    return host_is_measured(host) && wants_more && 3 * host->measure.disk_busy < host->measure.span;
}

/* A pace is in blocks a microsecond. Bytes would not do, since a repair moves few of them. */
static double pace_of(const struct host_state *host)
{
    return host_per_microsecond(host, host->measure.blocks);
}

/* Returns the pace that the host could keep if it never had to wait for a block. */
static double disk_pace_of(const struct host_state *host)
{
    return (double)MAX(host->measure.written, 1) / (double)MAX(host->measure.disk_busy, 1);
}

void slow_disks_mark(struct host_state *host)
{
    host->has_slow_disk = true;
    host->stalled_pace = disk_pace_of(host);
}

/*
 * Returns how long a wait for a disk may last before it leads to a new plan. That doubles with
 * every second plan that the host has caused, so a disk that stalls again and again causes few.
 */
static micros patience_with(const struct planner *planner, const struct host_state *host)
{
    /* A period can be a report short. */
    micros least = (PERIODS_OF_PATIENCE * REPORTS_PER_PERIOD - 1) * planner->config.report_interval;
    micros doubled = least << MIN(host->disk_plans / 2, PATIENCE_DOUBLINGS_MAX);

    return MAX(MIN(doubled, planner->config.timeout), least);
}

/* If the waiting host itself stood still for long, say to prepare, others may take as long. */
static bool has_held_too_long(const struct planner *planner, const struct host_state *host,
                              const struct host_state *waiting)
{
    return host->holding_for >= patience_with(planner, host) &&
           host->holding_for >= MIN(waiting->longest_standstill, planner->config.timeout);
}

/* Returns the furthest host that could take more blocks than are there for it, or NULL. */
static const struct host_state *find_waiting(const struct planner *planner, bool only_in_queue)
{
    const struct host_state *furthest = NULL;

    FOR_EACH_RECEIVER (host, planner)
        if (is_idle(planner, host) && (host->in_queue || !only_in_queue) &&
            host->measure.backlog_in < planner->config.window / 2.0 &&
            (!furthest || host->last.low > furthest->last.low))
            furthest = host;
    return furthest;
}

/*
 * Whether the host's disk may be what `waiting` waits for: it is busy, and the host is neither well
 * ahead nor much faster. Reports are not made at one moment, so a period's blocks may lie between
 * hosts that are level.
 */
static bool keeps_waiting(const struct planner *planner, const struct host_state *host,
                          const struct host_state *waiting)
{
    return waiting && planner_has_blocks_for(planner, host) && host_is_disk_busy(host) &&
           host->last.low <= waiting->last.low + planner->config.window + host->measure.blocks &&
           host->measure.blocks <= 2 * waiting->measure.blocks + planner->config.window;
}

/*
 * Marks as stalled the hosts of one role that have held up `waiting` for too long, provided that
 * one of them is bound by its disk or makes no progress. Of several slow disks in a row only the
 * first is bound, since it starves the rest. Hung ones that supply each other are not bound at all.
 */
static bool demote_stalled(struct planner *planner, enum role role,
                           const struct host_state *waiting)
{
    bool found = false;

    FOR_EACH_RECEIVER (host, planner) {
        if (host->role != role)
            continue;
        host->holding_for =
            keeps_waiting(planner, host, waiting) ? host->holding_for + host->measure.span : 0;
        found |= waiting && has_held_too_long(planner, host, waiting) &&
                 (host_is_disk_bound(host) || host->measure.blocks == 0);
    }
    FOR_EACH_RECEIVER (host, planner) {
        if (found && host->role == role && has_held_too_long(planner, host, waiting)) {
            host->disk_plans++;
            slow_disks_mark(host);
            planner_set_role(planner, host, ROLE_STALLED);
        }
    }
    return found;
}

/* A supplier that cannot read blocks back in time is treated like one that cannot be reached. */
static bool avoid_slow_loaders(struct planner *planner)
{
    bool found = false;

    FOR_EACH_RECEIVER (host, planner) {
        struct host_state *supplier = &planner->hosts[host->measure.slowest_loader];
        bool starved = is_idle(planner, host) && supplier->id != SOURCE_HOST &&
                       supplier->role != ROLE_ABSENT &&
                       3 * host->measure.load_wait > 2 * host->measure.span;

        host->starved_for = starved ? host->starved_for + host->measure.span : 0;
        if (host->starved_for < patience_with(planner, host))
            continue;
        host->starved_for = 0;
        host->disk_plans++;
        planner_separate(planner, host, supplier);
        found = true;
    }
    return found;
}

/*
 * A disk has recovered if it has become much faster, or if it matches the members while nobody
 * could go faster than they do. Its host then joins the queue of leaves. So does a host whose disk
 * is still slow but lacks blocks, as when so many are stalled that their suppliers are the limit.
 */
static void queue_recovered(struct planner *planner, const struct host_state *waiting)
{
    double members_pace = 0;

    FOR_EACH_RECEIVER (host, planner)
        if (host->role == ROLE_MEMBER && planner_has_blocks_for(planner, host))
            members_pace = MAX(members_pace, pace_of(host));
    FOR_EACH_RECEIVER (host, planner) {
        bool keeps_up = !waiting && members_pace > 0 && 2 * pace_of(host) > members_pace;
        bool lacks_blocks = 10 * host->measure.disk_busy < 9 * host->measure.span;

        if (!host->has_slow_disk || pace_of(host) == 0 || !planner_has_blocks_for(planner, host))
            continue;
        if (keeps_up || disk_pace_of(host) > RECOVERY_GAIN * host->stalled_pace)
            host->has_slow_disk = false;
        if (host->role == ROLE_STALLED && (!host->has_slow_disk || lacks_blocks))
            planner_set_role(planner, host, ROLE_BEHIND);
    }
}

bool slow_disks_judge(struct planner *planner)
{
    const struct host_state *waiting = find_waiting(planner, false);

    queue_recovered(planner, waiting);
    bool changed = demote_stalled(planner, ROLE_MEMBER, waiting);
    changed |= demote_stalled(planner, ROLE_BEHIND, find_waiting(planner, true));
    changed |= avoid_slow_loaders(planner);
    return changed;
}
