/*
 * Finds the hosts whose disks hang or crawl. Backlogs cannot, since a host that prepares, hashes
 * old content or unpacks asks for nothing. So each host reports how long it waited for its disk.
 *
 * That alone is no fault: in many jobs every disk is the limit. It becomes one when another host,
 * which has got as far and whose own disk is mostly idle, is kept waiting for long.
 */
#include "relay/planner/planner_state.h"

enum {
    PERIODS_OF_PATIENCE = 3,
    PATIENCE_DOUBLINGS_MAX = 8,
    RECOVERY_GAIN = 3,
};

/* A host that has all of a stream so far may be waiting for the floor to move. */
static bool is_idle(const struct planner *planner, const struct peer_view *host)
{
    bool wants_more =
        planner->config.paced ? !is_done(planner, host->last.low) : has_work(planner, host);

    return is_measured(host) && wants_more && 3 * host->measure.disk_busy < host->measure.span;
}

/* In blocks a microsecond. Bytes would not do, since a repair moves few of them. */
static double pace_of(const struct peer_view *host)
{
    return is_measured(host) ? (double)host->measure.blocks / (double)host->measure.span : 0;
}

/* The pace that it could keep if it never had to wait for a block. */
static double disk_pace_of(const struct peer_view *host)
{
    return (double)MAX(host->measure.written, 1) / (double)MAX(host->measure.disk_busy, 1);
}

void slow_disks_mark(struct peer_view *host)
{
    host->has_slow_disk = true;
    host->stalled_pace = disk_pace_of(host);
}

/* It doubles with every second plan that the host has caused, so one that comes and goes causes
 * few. */
static micros patience_with(const struct planner *planner, const struct peer_view *host)
{
    /* A period can be a report short. */
    micros least = (PERIODS_OF_PATIENCE * REPORTS_PER_PERIOD - 1) * planner->config.report_interval;
    micros doubled = least << MIN(host->disk_verdicts / 2, PATIENCE_DOUBLINGS_MAX);

    return MAX(MIN(doubled, planner->config.timeout), least);
}

/* A host that took long to prepare gives the others as long again. */
static bool has_held_too_long(const struct planner *planner, const struct peer_view *host,
                              const struct peer_view *waiting)
{
    return host->holding_for >= patience_with(planner, host) &&
           host->holding_for >= MIN(waiting->longest_standstill, planner->config.timeout);
}

/* Of the hosts that could take more blocks than are there for them, the furthest. May be NULL. */
static const struct peer_view *find_waiting(const struct planner *planner, bool in_queue)
{
    const struct peer_view *furthest = NULL;

    for (host_id id = 1; id < planner->config.host_count; id++) {
        const struct peer_view *host = &planner->hosts[id];

        if (is_idle(planner, host) && (host->in_queue || !in_queue) &&
            host->measure.inflow < planner->config.window / 2.0 &&
            (!furthest || host->last.low > furthest->last.low))
            furthest = host;
    }
    return furthest;
}

/* Reports are not made at one moment, so a period's blocks may lie between hosts that are level. */
static bool keeps_waiting(const struct planner *planner, const struct peer_view *host,
                          const struct peer_view *waiting)
{
    return waiting && has_work(planner, host) && is_disk_busy(host) &&
           host->last.low <= waiting->last.low + planner->config.window + host->measure.blocks &&
           host->measure.blocks <= 2 * waiting->measure.blocks + planner->config.window;
}

/*
 * Of several slow disks in a row only the first is bound, since it starves the rest. Those are
 * busy all the same, and go with it. Hung ones that supply each other are not bound at all.
 */
static bool remove_holders(struct planner *planner, enum standing standing,
                           const struct peer_view *waiting)
{
    bool found = false;

    for (host_id id = 1; id < planner->config.host_count; id++) {
        struct peer_view *host = &planner->hosts[id];

        if (host->standing != standing)
            continue;
        host->holding_for =
            keeps_waiting(planner, host, waiting) ? host->holding_for + host->measure.span : 0;
        found |= waiting && has_held_too_long(planner, host, waiting) &&
                 (is_disk_bound(host) || host->measure.blocks == 0);
    }
    for (host_id id = 1; found && id < planner->config.host_count; id++) {
        struct peer_view *host = &planner->hosts[id];

        if (host->standing == standing && has_held_too_long(planner, host, waiting)) {
            host->disk_verdicts++;
            slow_disks_mark(host);
            planner_set_standing(planner, id, STANDING_STALLED);
        }
    }
    return found;
}

/* A supplier that cannot read blocks back in time is like one that cannot be reached. */
static bool leave_slow_readers(struct planner *planner)
{
    bool found = false;

    for (host_id id = 1; id < planner->config.host_count; id++) {
        struct peer_view *host = &planner->hosts[id];
        host_id supplier = host->measure.slowest_reader;
        bool starved = is_idle(planner, host) && supplier != SOURCE_HOST &&
                       planner->hosts[supplier].standing != STANDING_ABSENT &&
                       3 * host->measure.load_wait > 2 * host->measure.span;

        host->starved_for = starved ? host->starved_for + host->measure.span : 0;
        if (host->starved_for < patience_with(planner, host))
            continue;
        host->starved_for = 0;
        host->disk_verdicts++;
        planner_separate(planner, id, supplier);
        found = true;
    }
    return found;
}

/*
 * A disk has recovered if it has become much faster, or if it matches the members while nobody
 * could go faster than they do. Slow ones that are so many that their suppliers are the limit also
 * join the queue, where they serve each other.
 */
static void release_recovered(struct planner *planner, const struct peer_view *waiting)
{
    double members_pace = 0;

    for (host_id id = 1; id < planner->config.host_count; id++)
        if (planner->hosts[id].standing == STANDING_MEMBER &&
            has_work(planner, &planner->hosts[id]))
            members_pace = MAX(members_pace, pace_of(&planner->hosts[id]));
    for (host_id id = 1; id < planner->config.host_count; id++) {
        struct peer_view *host = &planner->hosts[id];
        bool keeps_up = !waiting && members_pace > 0 && 2 * pace_of(host) > members_pace;
        bool lacks_blocks = 10 * host->measure.disk_busy < 9 * host->measure.span;

        if (!host->has_slow_disk || pace_of(host) == 0 || !has_work(planner, host))
            continue;
        if (keeps_up || disk_pace_of(host) > RECOVERY_GAIN * host->stalled_pace)
            host->has_slow_disk = false;
        if (host->standing == STANDING_STALLED && (!host->has_slow_disk || lacks_blocks))
            planner_set_standing(planner, id, STANDING_BEHIND);
    }
}

bool slow_disks_judge(struct planner *planner)
{
    const struct peer_view *waiting = find_waiting(planner, false);

    release_recovered(planner, waiting);
    bool changed = remove_holders(planner, STANDING_MEMBER, waiting);
    changed |= remove_holders(planner, STANDING_BEHIND, find_waiting(planner, true));
    changed |= leave_slow_readers(planner);
    return changed;
}
