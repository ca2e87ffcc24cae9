/*
 * Finds the host that holds the others up. Rates cannot, since everybody behind a slow host is as
 * slow. Backlogs can: blocks pile up only on the links into and out of it.
 *
 * A pile on one link may be either end's fault. The consumer is made a leaf first; if the pile
 * then forms before the same supplier again, it is the supplier's. If that is the source, nothing
 * can be gained, and the present rate becomes the normal one.
 */
#include "relay/planner_state.h"

/* Members under this share of the proven rate are choked, and leaves under the second are slow. */
#define CHOKED_SHARE 0.4
#define SLOW_SHARE (1.0 / 3)

/* A host that is slow from the start leaves no better rate to compare with. A trial finds it. */
#define TRIAL_GAIN 1.5
#define TRIAL_AFTER (2 * SECOND)
#define TRIAL_WORTH_IF_LEFT (10 * SECOND)

enum {
    REPORTS_PER_PERIOD = 3,
    PERIODS_UNTIL_FOUND_SLOW = 2,
};

void bottleneck_measure(struct planner *planner, host_id id, const struct report *report)
{
    struct peer_view *host = &planner->hosts[id];
    struct error ignored; /* a lost sample only delays a judgement */

    if (planner->config.fallback == FALLBACK_NONE || planner->plan_number == 0 ||
        host->last.at == 0 || report->at <= host->last.at)
        return;
    host->measure.bytes += report->received - host->last.received;
    host->measure.blocks += report->low - host->last.low;
    host->measure.span += report->at - host->last.at;
    host->measure.reports++;
    for (uint32_t i = 0; i < report->backlog_count; i++)
        (void)ARRAY_PUSH(&planner->samples, ((struct backlog_sample){id, report->backlogs[i]}),
                         &ignored);
}

void bottleneck_restart(struct planner *planner, micros now)
{
    planner->period_start = now;
    planner->samples.count = 0;
    for (host_id id = 0; id < planner->config.host_count; id++)
        planner->hosts[id].measure = (struct measure){0};
}

static bool is_measured(const struct peer_view *host)
{
    return host->standing != STANDING_ABSENT && host->measure.reports >= REPORTS_PER_PERIOD - 1;
}

static double rate_of(const struct peer_view *host)
{
    return is_measured(host) ? (double)host->measure.bytes / (double)host->measure.span : 0;
}

static bool is_choked(const struct planner *planner, const struct peer_view *host)
{
    return host->standing == STANDING_MEMBER && !host->lodger && is_measured(host) &&
           rate_of(host) < MAX(planner->proven_rate * CHOKED_SHARE, planner->trial_rate);
}

static const struct peer_view *fastest_member(const struct planner *planner)
{
    const struct peer_view *fastest = &planner->hosts[SOURCE_HOST];

    for (uint32_t position = 1; position < planner->member_count; position++)
        if (rate_of(&planner->hosts[planner->members[position]]) > rate_of(fastest))
            fastest = &planner->hosts[planner->members[position]];
    return fastest;
}

static void consider_trial(struct planner *planner, const struct peer_view *fastest, micros now)
{
    if (planner->tried || now - planner->started_at < TRIAL_AFTER || fastest->measure.blocks == 0 ||
        is_choked(planner, fastest))
        return;

    double time_left = (double)(now - planner->started_at); /* a guess, for a stream */
    if (planner->blocks > 0)
        time_left = (double)(planner->blocks - MIN(fastest->last.low, planner->blocks)) /
                    (double)fastest->measure.blocks * (double)fastest->measure.span;
    if (time_left > (double)TRIAL_WORTH_IF_LEFT) {
        planner->tried = true;
        planner->trial_rate = rate_of(fastest) * TRIAL_GAIN;
    }
}

static void sum_backlogs(struct planner *planner)
{
    for (size_t i = 0; i < planner->samples.count; i++) {
        const struct backlog_sample *sample = &planner->samples.items[i];
        struct measure *from = &planner->hosts[sample->supplier].measure;
        struct peer_view *to = &planner->hosts[sample->backlog.consumer];
        double share = (double)sample->backlog.blocks / from->reports;

        to->measure.inflow += share;
        if (share > to->measure.main_inflow) {
            to->measure.main_inflow = share;
            to->measure.main_supplier = sample->supplier;
        }
        if (is_choked(planner, to))
            from->outflow += share;
    }
}

/* The weight on the inflow breaks a tie between the two ends of one link. */
static double pile_at(const struct planner *planner, host_id id)
{
    const struct peer_view *host = &planner->hosts[id];

    return (is_choked(planner, host) ? 1.3 * host->measure.inflow : 0) + host->measure.outflow;
}

static bool are_members_done(const struct planner *planner)
{
    return planner->blocks > 0 && planner->members_low >= planner->blocks;
}

/*
 * Several suppliers share a leaf's window. On a full link one of them may starve, and the leaf then
 * waits with only that share asked for.
 */
static bool lags_with_blocks_waiting(const struct planner *planner, const struct peer_view *host)
{
    uint32_t half_window = planner->config.window / 2;

    return host->last.low + half_window < planner->members_low &&
           host->measure.inflow >= (double)half_window / LEAF_SUPPLIERS;
}

/* While members run, their rate is the measure: all may have been slowed by something shared. */
static uint32_t review_leaves(struct planner *planner, double members_rate)
{
    double normal_rate = are_members_done(planner) ? planner->proven_rate : members_rate;
    uint32_t slow_leaves = 0;

    for (host_id id = 1; id < planner->config.host_count; id++) {
        struct peer_view *host = &planner->hosts[id];
        bool slow = is_leaf(host) && is_measured(host) && host->measure.bytes > 0 &&
                    lags_with_blocks_waiting(planner, host) &&
                    rate_of(host) < normal_rate * SLOW_SHARE;

        host->slow_periods += slow;
        slow_leaves += host->standing == STANDING_SLOW;
    }
    return slow_leaves;
}

static void acquit_leaves_that_keep_up(struct planner *planner)
{
    planner->trial_rate = 0;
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

/* False if the blame falls on the source. */
static bool demote(struct planner *planner, host_id suspect)
{
    struct peer_view *host = &planner->hosts[suspect];
    host_id supplier = host->measure.main_supplier;
    /* Outside a trial the source is known to be capable of more, and gets one more chance. */
    uint32_t allowed = supplier == SOURCE_HOST && planner->trial_rate == 0 ? 2 : 1;

    if (suspect != SOURCE_HOST && host->measure.inflow > host->measure.outflow) {
        if (planner->hosts[supplier].strikes++ < allowed)
            planner_avoid(planner, suspect, supplier);
        else
            suspect = supplier;
    }
    planner->hosts[suspect].strikes = 0;
    /* A poor sender keeps up as a leaf, which proves nothing, so it gets fewer second chances. */
    planner->hosts[suspect].demotions +=
        planner->hosts[suspect].measure.outflow > planner->hosts[suspect].measure.inflow;
    if (suspect != SOURCE_HOST)
        planner_set_standing(planner, suspect, STANDING_SLOW);
    return suspect != SOURCE_HOST;
}

static void judge_period(struct planner *planner, micros now)
{
    const struct peer_view *fastest = fastest_member(planner);
    host_id suspect = SOURCE_HOST;

    planner->proven_rate = MAX(planner->proven_rate, rate_of(fastest));
    consider_trial(planner, fastest, now);
    sum_backlogs(planner);
    uint32_t slow_leaves = review_leaves(planner, rate_of(fastest));
    for (uint32_t position = 1; position < planner->member_count; position++)
        if (pile_at(planner, planner->members[position]) > pile_at(planner, suspect))
            suspect = planner->members[position];

    if (pile_at(planner, suspect) >= planner->config.window / 2.0) {
        if (planner->member_count > 2 && slow_leaves < MAX(planner->config.host_count / 4, 4) &&
            demote(planner, suspect))
            return;
        planner->proven_rate = rate_of(fastest);
    }
    acquit_leaves_that_keep_up(planner);
}

void bottleneck_judge(struct planner *planner, micros now)
{
    if (now - planner->period_start < REPORTS_PER_PERIOD * planner->config.report_interval)
        return;
    judge_period(planner, now);
    bottleneck_restart(planner, now);
}

bool planner_found_slow(const struct planner *planner, host_id host)
{
    return planner->hosts[host].slow_periods >= PERIODS_UNTIL_FOUND_SLOW;
}
