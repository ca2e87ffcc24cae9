/*
 * Finds the host that holds the others up. Rates cannot, since everybody behind a slow host is as
 * slow. Backlogs can: blocks pile up only on the links into and out of it.
 *
 * A pile on one link may be either end's fault. The consumer is made a leaf first; if the pile
 * then forms before the same supplier again, it is the supplier's. If that is the source, nothing
 * can be gained, and the present rate becomes the normal one.
 *
 * Slow hosts behind the first have no pile, and look like a slow source if they head the list.
 * capacity.c finds those.
 */
#include "relay/planner/planner_state.h"

/* Members under this share of the proven rate are choked, and leaves under the second are slow. */
#define CHOKED_SHARE 0.4
#define SLOW_SHARE (1.0 / 3)

/* A host that is slow from the start leaves no better rate to compare with. A trial finds it. */
#define TRIAL_GAIN 1.5
#define TRIAL_AFTER (2 * SECOND)
#define TRIAL_WORTH_IF_LEFT (10 * SECOND)

/* Delays are evidence, where a trial is a guess, so they are acted on in shorter jobs too. */
#define NARROW_MATTERS_IF_LEFT (2 * SECOND)

/* An uplink at this share of the proven rate is full. */
#define FULL_SHARE 0.7

/* A leaf that shares its supplier with three others may get no more than this. */
#define SHARING_SHARE 0.2

enum {
    PERIODS_UNTIL_NARROW = 2,
    NARROW_LEAVES_PER_MEMBER = 3,
    PERIODS_UNTIL_FOUND_SLOW = 2,
};

static bool waits_for_loads(const struct peer_view *host)
{
    return 3 * host->measure.load_wait > host->measure.span;
}

/* Whether it gets its part of an uplink that is full, and that it shares with others. */
static bool has_fair_share(const struct planner *planner, const struct peer_view *host)
{
    const struct peer_view *supplier = &planner->hosts[host->measure.main_supplier];
    double uplink = sending_rate_of(supplier);

    return supplier->measure.piles > 1.5 && uplink > planner->proven_rate * FULL_SHARE &&
           rate_of(host) > MAX(uplink / supplier->measure.piles * FULL_SHARE, planner->trial_rate);
}

/* A repair may move few bytes and yet many blocks. */
static bool is_under_par(const struct planner *planner, const struct peer_view *host)
{
    return rate_of(host) < planner->trial_rate ||
           (rate_of(host) < planner->proven_rate * CHOKED_SHARE &&
            (double)host->measure.blocks < (double)planner->best_period * CHOKED_SHARE);
}

/* A host that waits for a disk, its own or a supplier's, is left to slow_disks.c. */
static bool is_choked(const struct planner *planner, const struct peer_view *host)
{
    return host->standing == STANDING_MEMBER && !host->lodger && is_measured(host) &&
           !is_disk_bound(host) && !waits_for_loads(host) && is_under_par(planner, host) &&
           !has_fair_share(planner, host);
}

static const struct peer_view *fastest_member(const struct planner *planner)
{
    const struct peer_view *fastest = &planner->hosts[SOURCE_HOST];

    for (uint32_t position = 1; position < planner->member_count; position++)
        if (rate_of(&planner->hosts[planner->members[position]]) > rate_of(fastest))
            fastest = &planner->hosts[planner->members[position]];
    return fastest;
}

static bool has_longer_to_go(const struct planner *planner, const struct peer_view *host,
                             micros time, micros now)
{
    if (planner->blocks == 0)
        return now - planner->started_at > time; /* a guess, for a stream */
    return (double)(planner->blocks - MIN(host->last.low, planner->blocks)) *
               (double)host->measure.span >
           (double)time * (double)host->measure.blocks;
}

static void consider_trial(struct planner *planner, const struct peer_view *fastest, micros now)
{
    /* While a disk holds members back, their rate says nothing about links. */
    for (uint32_t position = 1; position < planner->member_count; position++) {
        const struct peer_view *member = &planner->hosts[planner->members[position]];

        if (is_disk_bound(member) && has_work(planner, member))
            planner->steady_since = now;
    }
    if (planner->tried || now - planner->steady_since < TRIAL_AFTER ||
        fastest->measure.blocks == 0 || is_choked(planner, fastest) || planner->trial_rate > 0 ||
        !has_longer_to_go(planner, fastest, TRIAL_WORTH_IF_LEFT, now))
        return;
    planner->tried = true;
    planner->trial_rate = rate_of(fastest) * TRIAL_GAIN;
}

static void sum_outflows(struct planner *planner)
{
    for (size_t i = 0; i < planner->samples.count; i++) {
        const struct backlog_sample *sample = &planner->samples.items[i];
        struct measure *from = &planner->hosts[sample->supplier].measure;

        if (is_choked(planner, &planner->hosts[sample->backlog.consumer]))
            from->outflow += (double)sample->backlog.blocks / from->reports;
    }
}

static bool is_narrow_member(const struct peer_view *host)
{
    return host->standing == STANDING_MEMBER && !host->lodger && host->demotions < DEMOTIONS_MAX &&
           host->narrow_periods >= PERIODS_UNTIL_NARROW;
}

/*
 * Once blocks pile up before one of them, they go together, and a trial looks for any others. A
 * good host between two slow ones is narrow too. It can show its rate only as a leaf, so no more
 * are taken than the other members can serve well.
 */
static bool demote_narrow(struct planner *planner, uint32_t good_members, micros now)
{
    uint32_t room = good_members * NARROW_LEAVES_PER_MEMBER;
    double piled_rate = 0;

    for (host_id id = 1; id < planner->config.host_count; id++) {
        const struct peer_view *host = &planner->hosts[id];
        bool piled = host->sends_poorly ? host->measure.piles > 0.5
                                        : host->measure.inflow >= planner->config.window / 2.0;

        if (host->standing == STANDING_SLOW && room > 0)
            room--;
        if (is_narrow_member(host) && piled && !has_fair_share(planner, host) &&
            has_longer_to_go(planner, host, NARROW_MATTERS_IF_LEFT, now))
            piled_rate = MAX(piled_rate, rate_of(host));
    }
    if (piled_rate == 0 || room == 0)
        return false;
    for (host_id id = 1; id < planner->config.host_count && room > 0; id++) {
        struct peer_view *host = &planner->hosts[id];

        if (is_narrow_member(host)) {
            host->demotions += host->sends_poorly;
            host->on_trial = true;
            planner_set_standing(planner, id, STANDING_SLOW);
            room--;
        }
    }
    planner->trial_rate = piled_rate * TRIAL_GAIN;
    planner->hosts[SOURCE_HOST].strikes = 0;
    return true;
}

/* The weight on the inflow breaks a tie between the two ends of one link. */
static double pile_at(const struct planner *planner, host_id id)
{
    const struct peer_view *host = &planner->hosts[id];

    return (is_choked(planner, host) ? 1.3 * host->measure.inflow : 0) + host->measure.outflow;
}

static bool are_members_done(const struct planner *planner)
{
    return is_done(planner, planner->members_low);
}

/*
 * Several suppliers share a leaf's window. On a full link one of them may starve, and the leaf then
 * waits with only that share asked for.
 */
static bool lags_with_blocks_waiting(const struct planner *planner, const struct peer_view *host)
{
    uint32_t half_window = planner->config.window / 2;

    return host->last.low + half_window < planner->members_low &&
           (host->measure.inflow >= (double)half_window / LEAF_SUPPLIERS || is_disk_busy(host));
}

/* Either it would hold the queue up, or the leaf before it is a poor sender. */
static void leave_queue(struct planner *planner, host_id id)
{
    struct peer_view *host = &planner->hosts[id];

    if (host->ahead)
        planner_avoid(planner, id, host->ahead);
    host->demotions++;
    planner_set_standing(planner, id, STANDING_SLOW);
}

/* A leaf that was taken for slow once, and does well, but has lost too much ground to rejoin. */
static bool is_only_behind(const struct planner *planner, host_id id)
{
    const struct peer_view *host = &planner->hosts[id];

    return host->demotions == 1 && !planner_found_slow(planner, id) &&
           !planner_may_restore(planner, id) &&
           rate_of(host) > MAX(planner->proven_rate * SHARING_SHARE, planner->trial_rate);
}

/*
 * While members run, their rate is the measure: all may have been slowed by something shared.
 * Returns how many leaves are held for slow without their delays showing it.
 */
static uint32_t review_leaves(struct planner *planner, double members_rate)
{
    double normal_rate = are_members_done(planner) ? planner->proven_rate : members_rate;
    uint32_t slow_leaves = 0;

    for (host_id id = 1; id < planner->config.host_count; id++) {
        struct peer_view *host = &planner->hosts[id];
        bool slow = is_leaf(host) && is_measured(host) && host->measure.bytes > 0 &&
                    lags_with_blocks_waiting(planner, host) &&
                    rate_of(host) < normal_rate * SLOW_SHARE && !waits_for_loads(host) &&
                    (is_disk_busy(host) || !has_fair_share(planner, host));

        host->slow_periods += slow;
        if (slow && host->standing == STANDING_BEHIND && !is_disk_busy(host) &&
            !host->has_slow_disk) {
            leave_queue(planner, id);
        } else if (host->standing == STANDING_SLOW && is_disk_busy(host)) {
            slow_disks_mark(host);
            host->standing = STANDING_STALLED; /* which changes no plan */
        } else if (host->standing == STANDING_SLOW && is_only_behind(planner, id)) {
            planner_set_standing(planner, id, STANDING_BEHIND);
        }
        slow_leaves += host->standing == STANDING_SLOW && host->narrow_periods == 0;
    }
    return slow_leaves;
}

/* A trial in which the members did not gain has shown nothing against its leaves. */
static void end_trial(struct planner *planner, double members_rate)
{
    for (host_id id = 1; id < planner->config.host_count; id++) {
        struct peer_view *host = &planner->hosts[id];

        if (host->on_trial && host->standing == STANDING_SLOW && host->narrow_periods == 0 &&
            members_rate < planner->trial_rate && !are_members_done(planner))
            planner_set_standing(
                planner, id, planner_may_restore(planner, id) ? STANDING_MEMBER : STANDING_BEHIND);
        host->on_trial = false;
    }
    planner->trial_rate = 0;
}

static void acquit_leaves_that_keep_up(struct planner *planner)
{
    planner->hosts[SOURCE_HOST].strikes = 0;
    if (are_members_done(planner))
        return; /* there is nobody left to keep up with */
    for (host_id id = 1; id < planner->config.host_count; id++) {
        struct peer_view *host = &planner->hosts[id];

        if (host->standing == STANDING_SLOW &&
            rate_of(host) > planner->proven_rate * CHOKED_SHARE &&
            planner_may_restore(planner, id)) {
            host->slow_periods = 0;
            planner_set_standing(planner, id, STANDING_MEMBER);
        }
    }
}

/*
 * A pile also stays for good where a host once fell behind, and all links are full. Then neither
 * end of that link has shown that it could go faster.
 */
static bool is_worth_a_trial(const struct planner *planner, const struct peer_view *host)
{
    host_id supplier = host->measure.main_supplier;

    return supplier == SOURCE_HOST || host->narrow_periods > 0 ||
           MAX(host->capacity, planner->hosts[supplier].capacity) > planner->trial_rate;
}

/* False if the blame falls on the source, or nothing is to be gained. */
static bool demote(struct planner *planner, host_id suspect)
{
    struct peer_view *host = &planner->hosts[suspect];
    host_id supplier = host->measure.main_supplier;
    /* Outside a trial the source is known to be capable of more, and gets one more chance. */
    uint32_t allowed = supplier == SOURCE_HOST && planner->trial_rate == 0 ? 2 : 1;

    if (planner->trial_rate > 0 && !is_worth_a_trial(planner, host))
        return false;
    if (suspect != SOURCE_HOST && host->measure.inflow > host->measure.outflow) {
        if ((host->narrow_periods > 0 && !host->sends_poorly) ||
            planner->hosts[supplier].strikes++ < allowed)
            planner_avoid(planner, suspect, supplier);
        else if (planner->hosts[supplier].standing == STANDING_MEMBER)
            suspect = supplier;
    }
    planner->hosts[suspect].strikes = 0;
    planner->hosts[suspect].on_trial = planner->trial_rate > 0;
    /* A poor sender keeps up as a leaf, which proves nothing, so it gets fewer second chances. */
    planner->hosts[suspect].demotions +=
        &planner->hosts[suspect] != host || host->measure.outflow > host->measure.inflow;
    if (suspect != SOURCE_HOST)
        planner_set_standing(planner, suspect, STANDING_SLOW);
    return suspect != SOURCE_HOST;
}

static bool has_lost_members(const struct planner *planner)
{
    for (uint32_t position = 1; position < planner->member_count; position++)
        if (planner->hosts[planner->members[position]].standing != STANDING_MEMBER)
            return true;
    return false;
}

/* Where hosts keep no copy, those that rejoin catch up from the source, and share its uplink. */
static bool is_regrouping(const struct planner *planner)
{
    return planner->config.paced && planner->members_low < planner->regroup_at &&
           sending_rate_of(&planner->hosts[SOURCE_HOST]) > planner->proven_rate * CHOKED_SHARE;
}

static void judge_period(struct planner *planner, micros now)
{
    const struct peer_view *fastest = fastest_member(planner);
    host_id suspect = SOURCE_HOST;

    planner->proven_rate = MAX(planner->proven_rate, rate_of(fastest));
    planner->best_period = MAX(planner->best_period, fastest->measure.blocks);
    measure_backlogs(planner);
    consider_trial(planner, fastest, now);
    sum_outflows(planner);
    uint32_t good_members = capacity_judge(planner);
    uint32_t slow_leaves = review_leaves(planner, rate_of(fastest));
    /* Piles on links say nothing while the plan is being replaced, or has yet to settle. */
    if (slow_disks_judge(planner) || has_lost_members(planner) || is_regrouping(planner) ||
        demote_narrow(planner, good_members, now))
        return;
    for (uint32_t position = 1; position < planner->member_count; position++)
        if (pile_at(planner, planner->members[position]) > pile_at(planner, suspect))
            suspect = planner->members[position];

    if (pile_at(planner, suspect) >= planner->config.window / 2.0) {
        if (planner->member_count > 2 && slow_leaves < MAX(planner->config.host_count / 4, 4) &&
            demote(planner, suspect))
            return;
        planner->proven_rate = rate_of(fastest);
    }
    end_trial(planner, rate_of(fastest));
    acquit_leaves_that_keep_up(planner);
}

void bottleneck_judge(struct planner *planner, micros now)
{
    if (now - planner->period_start < REPORTS_PER_PERIOD * planner->config.report_interval)
        return;
    judge_period(planner, now);
    measure_restart(planner, now);
}

bool planner_found_slow(const struct planner *planner, host_id host)
{
    return planner->hosts[host].slow_periods >= PERIODS_UNTIL_FOUND_SLOW;
}
