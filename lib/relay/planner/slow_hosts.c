/*
 * Finds and demotes the host that holds the others up. Rates cannot show it, since everybody behind
 * a slow host is as slow. Backlogs can: blocks pile up only on the links into and out of it.
 *
 * A backlog on one link may be either end's fault. The consumer is demoted first. If a backlog then
 * forms at the same supplier again, the fault is the supplier's. If that is the source, nothing can
 * be gained, and the present rate becomes the normal one.
 *
 * A host that is slow from the start leaves no better rate to compare with. A trial finds it: the
 * likeliest host is demoted, and is let back if the members do not become clearly faster.
 *
 * A slow host behind another slow one has no backlog. Several that come first in the host list look
 * like a slow source. capacity.c finds all those, and they are demoted here as "narrow".
 */
#include "relay/planner/planner_state.h"

/* A member under this share of the proven rate is held back, by its own fault or another's. */
#define HELD_BACK_SHARE 0.4

/* A leaf under this share of the members' rate is slow. */
#define SLOW_SHARE (1.0 / 3)

/* An uplink at this share of the proven rate is full. */
#define FULL_SHARE 0.7

/* A good leaf may get only this share of the proven rate, if its supplier serves three more. */
#define SHARING_SHARE 0.2

#define TRIAL_GAIN 1.5
#define TRIAL_AFTER (2 * SECOND)
#define TRIAL_WORTH_IF_LEFT (10 * SECOND)

/* A narrow link is evidence, where a trial is a guess, so it is acted on in shorter jobs too. */
#define NARROW_MATTERS_IF_LEFT (2 * SECOND)

enum {
    PERIODS_UNTIL_NARROW = 2,
    NARROW_LEAVES_PER_MEMBER = 3,
};

static bool waits_for_loads(const struct host_state *host)
{
    return 3 * host->measure.load_wait > host->measure.span;
}

/* Whether the host gets its part of an uplink that is full, and that it shares with others. */
static bool has_fair_share(const struct planner *planner, const struct host_state *host)
{
    const struct host_state *supplier = &planner->hosts[host->measure.main_supplier];
    double uplink = host_sending_rate(supplier), sharers = supplier->measure.backlogged_links;

    return sharers > 1.5 && uplink > planner->proven_rate * FULL_SHARE &&
           host_rate(host) > MAX(uplink / sharers * FULL_SHARE, planner->trial_rate);
}

/* Blocks count as well as bytes, because a repair may move few bytes and yet many blocks. */
static bool is_below_normal_rate(const struct planner *planner, const struct host_state *host)
{
    return host_rate(host) < planner->trial_rate ||
           (host_rate(host) < planner->proven_rate * HELD_BACK_SHARE &&
            (double)host->measure.blocks < (double)planner->best_period * HELD_BACK_SHARE);
}

/* A host that waits for a disk, its own or a supplier's, is left to slow_disks.c. */
static bool is_held_back(const struct planner *planner, const struct host_state *host)
{
    return host_is_scheduled(host) && host_is_measured(host) && !host_is_disk_bound(host) &&
           !waits_for_loads(host) && is_below_normal_rate(planner, host) &&
           !has_fair_share(planner, host);
}

static const struct host_state *fastest_member(const struct planner *planner)
{
    const struct host_state *fastest = &planner->hosts[SOURCE_HOST];

    for (uint32_t position = 1; position < planner->member_count; position++)
        if (host_rate(planner->members[position]) > host_rate(fastest))
            fastest = planner->members[position];
    return fastest;
}

/* A stream of unknown size is guessed to go on for as long as it has lasted. */
static bool has_longer_to_go(const struct planner *planner, const struct host_state *host,
                             micros time, micros now)
{
    if (planner->blocks == 0)
        return now - planner->started_at > time;
    return (double)(planner->blocks - MIN(host->last.low, planner->blocks)) *
               (double)host->measure.span >
           (double)time * (double)host->measure.blocks;
}

/* A trial begins by setting a rate that no member reaches, so that all count as held back. */
static void consider_trial(struct planner *planner, const struct host_state *fastest, micros now)
{
    double goal = host_rate(fastest) * TRIAL_GAIN;

    /* While a disk holds members back, their rate says nothing about links. */
    for (uint32_t position = 1; position < planner->member_count; position++)
        if (host_is_disk_bound(planner->members[position]) &&
            planner_has_blocks_for(planner, planner->members[position]))
            planner->steady_since = now;
    if (planner->tried || now - planner->steady_since < TRIAL_AFTER ||
        fastest->measure.blocks == 0 || is_held_back(planner, fastest) || planner->trial_rate > 0 ||
        planner_allowed_rate(planner, goal) < goal ||
        !has_longer_to_go(planner, fastest, TRIAL_WORTH_IF_LEFT, now))
        return;
    planner->tried = true;
    planner->trial_rate = goal;
}

static void sum_backlogs_out(struct planner *planner)
{
    for (size_t i = 0; i < planner->samples.count; i++) {
        const struct backlog_sample *sample = &planner->samples.items[i];
        struct measure *from = &planner->hosts[sample->supplier].measure;

        if (is_held_back(planner, &planner->hosts[sample->backlog.consumer]))
            from->backlog_out += (double)sample->backlog.blocks / from->reports;
    }
}

static bool is_narrow_member(const struct host_state *host)
{
    return host_is_scheduled(host) && host->demotions < DEMOTIONS_MAX &&
           host->narrow_periods >= PERIODS_UNTIL_NARROW;
}

/*
 * Once one narrow member has a backlog, all are demoted together, and a trial looks for any others.
 * A good host between two slow ones looks narrow too. It can show its rate only as a leaf, so no
 * more are demoted than the good members can serve well. Returns whether any was.
 */
static bool demote_narrow(struct planner *planner, uint32_t good_members, micros now)
{
    uint32_t room = good_members * NARROW_LEAVES_PER_MEMBER;
    double narrow_rate = 0;

    FOR_EACH_RECEIVER (host, planner) {
        bool backlogged = host->sends_poorly
                              ? host->measure.backlogged_links > 0.5
                              : host->measure.backlog_in >= planner->config.window / 2.0;

        if (host->role == ROLE_SLOW && room > 0)
            room--;
        if (is_narrow_member(host) && backlogged && !has_fair_share(planner, host) &&
            has_longer_to_go(planner, host, NARROW_MATTERS_IF_LEFT, now))
            narrow_rate = MAX(narrow_rate, host_rate(host));
    }
    if (narrow_rate == 0 || room == 0)
        return false;
    FOR_EACH_RECEIVER (host, planner) {
        if (room > 0 && is_narrow_member(host)) {
            host->demotions += host->sends_poorly;
            host->on_trial = true;
            planner_set_role(planner, host, ROLE_SLOW);
            room--;
        }
    }
    planner->trial_rate = narrow_rate * TRIAL_GAIN;
    planner->hosts[SOURCE_HOST].consumers_demoted = 0;
    return true;
}

/* The weight on the incoming backlog breaks a tie between the two ends of one link. */
static double backlog_at(const struct planner *planner, const struct host_state *host)
{
    return (is_held_back(planner, host) ? 1.3 * host->measure.backlog_in : 0) +
           host->measure.backlog_out;
}

static bool are_members_done(const struct planner *planner)
{
    return planner_is_done(planner, planner->members_low);
}

/*
 * Several suppliers share a leaf's window. If the leaf's link is full, one of them may starve, and
 * then only that supplier's share of the window shows as a backlog.
 */
static bool lags_with_blocks_waiting(const struct planner *planner, const struct host_state *host)
{
    uint32_t half_window = planner->config.window / 2;

    return host->last.low + half_window < planner->members_low &&
           (host->measure.backlog_in >= (double)half_window / SUPPLIERS_PER_LEAF ||
            host_is_disk_busy(host));
}

/* Whether a leaf that was taken for slow once does well, but has lost too much ground to rejoin. */
static bool is_only_behind(const struct planner *planner, const struct host_state *host)
{
    return host->demotions == 1 && !host_is_found_slow(host) &&
           !planner_may_restore(planner, host) &&
           host_rate(host) > MAX(planner->proven_rate * SHARING_SHARE, planner->trial_rate);
}

/*
 * Counts the periods in which each leaf is slow, and corrects the reason for which it is a leaf.
 * While members run, it is compared with them, since something shared may have slowed all hosts.
 * Returns how many leaves have ROLE_SLOW without being narrow.
 */
static uint32_t review_leaves(struct planner *planner, double members_rate)
{
    double normal_rate = are_members_done(planner) ? planner->proven_rate : members_rate;
    uint32_t slow_leaves = 0;

    FOR_EACH_RECEIVER (host, planner) {
        bool disk_busy = host_is_disk_busy(host);
        bool slow = host_is_leaf(host) && host_is_measured(host) && host->measure.received > 0 &&
                    lags_with_blocks_waiting(planner, host) &&
                    host_rate(host) < normal_rate * SLOW_SHARE && !waits_for_loads(host) &&
                    (disk_busy || !has_fair_share(planner, host));

        host->slow_periods += slow;
        if (slow && host->role == ROLE_BEHIND && !disk_busy && !host->has_slow_disk) {
            /* Either it would hold the queue up, or the leaf ahead of it is a poor sender. */
            if (host->ahead)
                planner_avoid(planner, host, host->ahead);
            host->demotions++;
            planner_set_role(planner, host, ROLE_SLOW);
        } else if (host->role == ROLE_SLOW && disk_busy) {
            slow_disks_mark(host);
            host->role = ROLE_STALLED; /* This change calls for no new plan. */
        } else if (host->role == ROLE_SLOW && is_only_behind(planner, host)) {
            planner_set_role(planner, host, ROLE_BEHIND);
        }
        slow_leaves += host->role == ROLE_SLOW && host->narrow_periods == 0;
    }
    return slow_leaves;
}

/* If the members did not gain, the trial has shown nothing against the hosts that it demoted. */
static void end_trial(struct planner *planner, double members_rate)
{
    FOR_EACH_RECEIVER (host, planner) {
        if (host->on_trial && host->role == ROLE_SLOW && host->narrow_periods == 0 &&
            members_rate < planner->trial_rate && !are_members_done(planner))
            planner_set_role(planner, host,
                             planner_may_restore(planner, host) ? ROLE_MEMBER : ROLE_BEHIND);
        host->on_trial = false;
    }
    planner->trial_rate = 0;
}

static void restore_leaves_that_keep_up(struct planner *planner)
{
    FOR_EACH_RECEIVER (host, planner) {
        if (host->role == ROLE_SLOW && host_rate(host) > planner->proven_rate * HELD_BACK_SHARE &&
            planner_may_restore(planner, host)) {
            host->slow_periods = 0;
            planner_set_role(planner, host, ROLE_MEMBER);
        }
    }
}

/*
 * A backlog also stays for good where a host once fell behind and all links are full. A trial is
 * of no use there, so one is made only if one end of the link has shown that it could go faster.
 */
static bool is_worth_a_trial(const struct planner *planner, const struct host_state *host,
                             const struct host_state *supplier)
{
    return supplier->id == SOURCE_HOST || host->narrow_periods > 0 ||
           MAX(host->capacity, supplier->capacity) > planner->trial_rate;
}

/*
 * Demotes the member with the largest backlog, or its supplier if that has been suspected before.
 * Returns false if the blame falls on the source, or if nothing is to be gained.
 */
static bool demote(struct planner *planner, struct host_state *suspect)
{
    const struct measure *measure = &suspect->measure;
    struct host_state *supplier = &planner->hosts[measure->main_supplier], *blamed = suspect;
    /* Outside a trial the source is known to be capable of more, and gets one more chance. */
    uint32_t chances = supplier->id == SOURCE_HOST && planner->trial_rate == 0 ? 2 : 1;

    if (planner->trial_rate > 0 && !is_worth_a_trial(planner, suspect, supplier))
        return false;
    if (suspect->id != SOURCE_HOST && measure->backlog_in > measure->backlog_out) {
        if ((suspect->narrow_periods > 0 && !suspect->sends_poorly) ||
            supplier->consumers_demoted++ < chances)
            planner_avoid(planner, suspect, supplier->id);
        else if (supplier->role == ROLE_MEMBER)
            blamed = supplier;
    }
    blamed->consumers_demoted = 0;
    blamed->on_trial = planner->trial_rate > 0;
    /* A poor sender keeps up as a leaf, which proves nothing, so it gets fewer second chances. */
    blamed->demotions += blamed != suspect || measure->backlog_out > measure->backlog_in;
    if (blamed->id != SOURCE_HOST)
        planner_set_role(planner, blamed, ROLE_SLOW);
    return blamed->id != SOURCE_HOST;
}

static bool has_lost_members(const struct planner *planner)
{
    for (uint32_t position = 1; position < planner->member_count; position++)
        if (planner->members[position]->role != ROLE_MEMBER)
            return true;
    return false;
}

/* Where hosts keep no copy, those that rejoin catch up from the source, and share its uplink. */
static bool is_regrouping(const struct planner *planner)
{
    return planner->config.paced && planner->members_low < planner->regroup_at &&
           host_sending_rate(&planner->hosts[SOURCE_HOST]) > planner->proven_rate * HELD_BACK_SHARE;
}

void slow_hosts_judge(struct planner *planner, micros now)
{
    const struct host_state *fastest = fastest_member(planner);
    struct host_state *suspect = &planner->hosts[SOURCE_HOST];
    double members_rate = host_rate(fastest);

    planner->proven_rate = MAX(planner->proven_rate, members_rate);
    planner->best_period = MAX(planner->best_period, fastest->measure.blocks);
    consider_trial(planner, fastest, now);
    sum_backlogs_out(planner);
    uint32_t good_members = capacity_judge(planner);
    uint32_t slow_leaves = review_leaves(planner, members_rate);
    /* Backlogs say nothing while the plan is being replaced, or has yet to settle. */
    if (slow_disks_judge(planner) || has_lost_members(planner) || is_regrouping(planner) ||
        demote_narrow(planner, good_members, now))
        return;
    for (uint32_t position = 1; position < planner->member_count; position++)
        if (backlog_at(planner, planner->members[position]) > backlog_at(planner, suspect))
            suspect = planner->members[position];

    if (backlog_at(planner, suspect) >= planner->config.window / 2.0) {
        if (planner->member_count > 2 && slow_leaves < MAX(planner->config.host_count / 4, 4) &&
            demote(planner, suspect))
            return;
        planner->proven_rate = members_rate;
    }
    end_trial(planner, members_rate);
    planner->hosts[SOURCE_HOST].consumers_demoted = 0;
    if (!are_members_done(planner))
        restore_leaves_that_keep_up(planner);
}
