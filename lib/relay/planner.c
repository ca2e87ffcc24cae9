#include "relay/planner_state.h"

/* Troubles that are further apart than this are not one and the same. */
#define TROUBLE_GAP (60 * SECOND)

enum {
    REPORTS_UNTIL_SILENT = 7,
    DEMOTIONS_MAX = 3,
    SOURCE_FAILURES_MIN = 4,
    LEAVES_PER_CHAIN_MEMBER = 4,
};

micros planner_report_interval(host_id host_count)
{
    return MAX(200 * MILLISECOND, (micros)host_count * MILLISECOND / 2);
}

struct planner *planner_create(const struct planner_config *config, struct error *error)
{
    struct planner *planner = allocate(1, sizeof *planner, error);

    if (!planner)
        return NULL;
    planner->config = *config;
    planner->hosts = allocate(config->host_count, sizeof *planner->hosts, error);
    planner->members = allocate(config->host_count, sizeof *planner->members, error);
    if (!planner->hosts || !planner->members) {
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
    free(planner);
}

void planner_set_standing(struct planner *planner, host_id id, enum standing standing)
{
    struct peer_view *host = &planner->hosts[id];

    host->demotions += host->standing == STANDING_MEMBER;
    host->standing = standing;
    planner->stale = true;
}

static bool is_silent(const struct planner *planner, host_id host, micros now)
{
    return host != SOURCE_HOST && now - planner->hosts[host].heard_at >
                                      REPORTS_UNTIL_SILENT * planner->config.report_interval;
}

bool planner_may_restore(const struct planner *planner, host_id id)
{
    const struct peer_view *host = &planner->hosts[id];

    return host->demotions < DEMOTIONS_MAX &&
           host->last.low + 2 * (uint64_t)planner->config.window >= planner->members_low;
}

static bool avoids(const struct peer_view *host, host_id supplier)
{
    for (uint32_t i = 0; i < MIN(host->avoided_count, AVOIDED_MAX); i++)
        if (host->avoided[i] == supplier)
            return true;
    return false;
}

/* A stream's old blocks may be left only with other leaves. Going by `low` rules out a cycle. */
static host_id last_resort(const struct planner *planner, host_id leaf)
{
    const struct peer_view *hosts = planner->hosts;
    host_id best = leaf;

    if (planner->config.fallback != FALLBACK_DISKS || hosts[leaf].walled)
        return SOURCE_HOST;
    for (host_id id = 1; id < planner->config.host_count; id++)
        if (is_leaf(&hosts[id]) && !avoids(&hosts[leaf], id) &&
            hosts[id].last.low > hosts[best].last.low)
            best = id;
    return best == leaf ? SOURCE_HOST : best;
}

/*
 * In a chain the last member has a whole uplink to spare. In the other schedules nobody has, so a
 * leaf's blocks are spread over several.
 */
static void choose_leaf_suppliers(const struct planner *planner, const struct peer_view *leaf,
                                  uint32_t leaf_index, struct plan *plan)
{
    bool chain = planner->config.schedule == SCHEDULE_CHAIN;
    uint32_t others = planner->member_count - 1, wanted = chain ? 1 : LEAF_SUPPLIERS;
    uint32_t skipped = chain ? leaf_index / LEAVES_PER_CHAIN_MEMBER : leaf_index * LEAF_SUPPLIERS;
    /* Where the source serves everybody, a leaf is in nobody's way, and stays with it. */
    bool stays = leaf->walled ||
                 (planner->config.schedule == SCHEDULE_SEQUENTIAL &&
                  planner->config.fallback == FALLBACK_SOURCE && leaf->standing != STANDING_DETOUR);

    for (uint32_t i = 0; !stays && i < others && plan->supplier_count < wanted; i++) {
        uint32_t position = others - (skipped + i) % others;

        if (!avoids(leaf, planner->members[position]))
            plan->suppliers[plan->supplier_count++] =
                (struct plan_supplier){position, planner->members[position]};
    }
    if (plan->supplier_count == 0)
        plan->suppliers[plan->supplier_count++] =
            (struct plan_supplier){0, last_resort(planner, (host_id)(leaf - planner->hosts))};
}

static void choose_member_suppliers(const struct planner *planner, const struct peer_view *member,
                                    struct plan *plan)
{
    uint32_t positions[SCHEDULE_SUPPLIERS_MAX];

    plan->supplier_count = (uint32_t)schedule_suppliers(schedule_get(plan->schedule), plan->members,
                                                        plan->position, positions);
    for (uint32_t i = 0; i < plan->supplier_count; i++)
        plan->suppliers[i] = (struct plan_supplier){
            positions[i], member->walled ? SOURCE_HOST : planner->members[positions[i]]};
}

/* The host on its machine that can supply it, or else itself. */
static host_id find_neighbour(const struct planner *planner, host_id id)
{
    const host_id *neighbours = planner->config.neighbours;

    for (host_id at = id; neighbours && neighbours[at] != at;) {
        at = neighbours[at];

        enum standing standing = planner->hosts[at].standing;
        if (standing != STANDING_ABSENT && standing != STANDING_BEHIND &&
            !avoids(&planner->hosts[id], at))
            return at;
    }
    return id;
}

static bool leaves_pace(const struct planner *planner)
{
    return planner->config.fallback == FALLBACK_NONE ||
           planner->member_count < (planner->config.fallback == FALLBACK_DISKS ? 3 : 2);
}

/* With `send` false it only counts each host's followers, which its plan must state. */
static void draw_up(struct planner *planner, bool send)
{
    uint32_t position = 0, leaf_index = 0;

    for (host_id id = 0; id < planner->config.host_count; id++) {
        const struct peer_view *host = &planner->hosts[id];
        struct plan plan = {.number = planner->plan_number,
                            .schedule = planner->config.schedule,
                            .members = planner->member_count,
                            .window = planner->config.window,
                            .followers = host->followers};

        if (host->standing == STANDING_ABSENT)
            continue;
        plan.position = is_leaf(host) || host->lodger ? POSITION_LEAF : position++;
        if (host->lodger)
            plan.suppliers[plan.supplier_count++].host = find_neighbour(planner, id);
        else if (is_leaf(host))
            choose_leaf_suppliers(planner, host, leaf_index++, &plan);
        else if (id != SOURCE_HOST)
            choose_member_suppliers(planner, host, &plan);
        plan.paces =
            planner->config.paced && id != SOURCE_HOST && (!is_leaf(host) || leaves_pace(planner));
        if (send)
            planner->config.send_plan(planner->config.context, id, &plan);
        else if (plan.paces)
            planner->hosts[plan.suppliers[0].host].followers++;
    }
}

static void replan(struct planner *planner, micros now)
{
    if (planner->plan_number++ == 0)
        planner->started_at = now;
    planner->stale = false;
    planner->member_count = 0;
    for (host_id id = 0; id < planner->config.host_count; id++) {
        struct peer_view *host = &planner->hosts[id];

        host->followers = 0;
        host->lodger = host->standing == STANDING_MEMBER && find_neighbour(planner, id) != id;
        if (host->standing == STANDING_MEMBER && !host->lodger)
            planner->members[planner->member_count++] = id;
    }
    if (planner->config.paced)
        draw_up(planner, false);
    draw_up(planner, true);
    bottleneck_restart(planner, now);
}

static void review_standings(struct planner *planner, micros now)
{
    uint32_t members = 0, silent = 0;

    planner->members_low = 0;
    for (host_id id = 1; id < planner->config.host_count; id++) {
        const struct peer_view *host = &planner->hosts[id];

        if (host->standing != STANDING_MEMBER)
            continue;
        if (members++ == 0 || host->last.low < planner->members_low)
            planner->members_low = host->last.low;
        silent += is_silent(planner, id, now);
    }
    for (host_id id = 1; id < planner->config.host_count; id++) {
        enum standing standing = planner->hosts[id].standing;

        /* When most fall silent at once, it is more likely the launcher that cannot hear. */
        if (standing == STANDING_MEMBER && is_silent(planner, id, now) && 2 * silent <= members)
            planner_set_standing(planner, id, STANDING_BEHIND);
        else if (standing == STANDING_BEHIND && !is_silent(planner, id, now) &&
                 planner_may_restore(planner, id))
            planner_set_standing(planner, id, STANDING_MEMBER);
    }
}

void planner_run(struct planner *planner, micros now)
{
    if (planner->plan_number > 0 && planner->config.fallback != FALLBACK_NONE) {
        review_standings(planner, now);
        if (!planner->stale)
            bottleneck_judge(planner, now);
    }
    if (planner->stale)
        replan(planner, now);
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

void planner_on_report(struct planner *planner, host_id id, const struct report *report, micros now)
{
    struct peer_view *host = &planner->hosts[id];

    bottleneck_measure(planner, id, report);
    if (report->low > host->last.low || report->low >= planner->hosts[SOURCE_HOST].last.low)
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
    else if (!avoids(host, supplier))
        host->avoided[host->avoided_count++ % AVOIDED_MAX] = supplier;
    planner->stale = true;
}

/*
 * One wall is best met with a detour, which costs the source nothing. More of them may be a
 * firewall on every host, and then trying supplier after supplier would take far too long.
 */
void planner_on_wall(struct planner *planner, host_id consumer, host_id supplier)
{
    struct peer_view *host = &planner->hosts[consumer];

    if (host->standing == STANDING_ABSENT || host->walled)
        return;
    host->walled = planner->walls++ > 0 || planner->config.fallback != FALLBACK_SOURCE;
    planner_avoid(planner, consumer, supplier);
    if (!host->walled)
        planner_set_standing(planner, consumer, STANDING_DETOUR);
}

bool planner_found_walled(const struct planner *planner, host_id host)
{
    return planner->hosts[host].walled;
}

static void give_up(struct planner *planner, host_id host)
{
    planner_on_loss(planner, host);
    planner->config.give_up(planner->config.context, host);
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
        supplier->standing == STANDING_ABSENT)
        return;
    if (!is_leaf(supplier) && is_silent(planner, supplier_id, now)) {
        planner_set_standing(planner, supplier_id, STANDING_BEHIND);
        return;
    }
    if (host->troubled_at == 0 || now - host->troubled_at > TROUBLE_GAP)
        host->stuck_since = now;
    host->troubled_at = now;

    if (supplier_id == SOURCE_HOST && !is_leaf(host) && is_source_cut_off(planner, now)) {
        for (id = 1; id < planner->config.host_count; id++)
            if (planner->hosts[id].standing != STANDING_ABSENT)
                give_up(planner, id);
    } else if (now - host->stuck_since >= planner->config.timeout) {
        give_up(planner, id);
    } else if (is_leaf(host)) {
        planner_avoid(planner, id, supplier_id);
    } else if (supplier_id != SOURCE_HOST && supplier->accuser && supplier->accuser != id) {
        /* Two hosts cannot use it, so the fault is the supplier's. */
        planner_set_standing(planner, supplier_id, STANDING_DETOUR);
        if (planner->hosts[supplier->accuser].standing == STANDING_DETOUR)
            planner_set_standing(planner, supplier->accuser, STANDING_BEHIND);
    } else {
        supplier->accuser = id;
        planner_avoid(planner, id, supplier_id);
        planner_set_standing(planner, id, STANDING_DETOUR);
    }
}
