/*
 * Finds hosts whose links are narrow, even while an earlier bottleneck keeps them from filling up.
 * A block crosses a good link quickly, however seldom one comes. So a block's size over its delay
 * shows what the link could carry, and both of its ends can do at least that.
 */
#include "relay/planner/planner_state.h"

/* A narrow host has under this share of the best member's capacity. */
#define NARROW_SHARE 0.25

/* It also uses at least this share of its own. Otherwise its delays come from distance. */
#define NARROW_LOAD 0.2

static void measure_links(struct planner *planner)
{
    const struct backlog_sample *samples = planner->samples.items;

    for (size_t i = 0; i < planner->samples.count; i++) {
        struct measure *from = &planner->hosts[samples[i].supplier].measure;
        struct measure *to = &planner->hosts[samples[i].backlog.consumer].measure;

        if (samples[i].backlog.delay == 0)
            continue;
        double capacity = (double)samples[i].backlog.timed / (double)samples[i].backlog.delay;
        from->output = MAX(from->output, capacity);
        to->intake = MAX(to->intake, capacity);
    }
    for (size_t i = 0; i < planner->samples.count; i++) {
        struct measure *from = &planner->hosts[samples[i].supplier].measure;
        const struct measure *to = &planner->hosts[samples[i].backlog.consumer].measure;

        from->consumers_intake = MAX(from->consumers_intake, to->intake);
    }
}

static double mean_answer(const struct peer_view *host)
{
    return (double)host->measure.bytes / (double)MAX(host->measure.blocks, 1);
}

static bool is_narrow(double capacity, double rate, double best)
{
    return capacity > 0 && MAX(capacity, rate) < best * NARROW_SHARE &&
           rate > capacity * NARROW_LOAD;
}

uint32_t capacity_judge(struct planner *planner)
{
    uint32_t good_members = 0;
    double best = 0, full_answer = 0;

    measure_links(planner);
    for (host_id id = 1; id < planner->config.host_count; id++) {
        struct peer_view *host = &planner->hosts[id];
        double timed = MAX(host->measure.intake, host->measure.output);

        /* On a slow link, receipts may be more than a period apart. */
        if (timed > 0)
            host->capacity = MAX(timed, rate_of(host));
        if (host->standing != STANDING_MEMBER || host->lodger)
            continue;
        best = MAX(best, host->capacity);
        if (host->measure.blocks > 0)
            full_answer = MAX(full_answer, mean_answer(host));
    }
    for (host_id id = 1; id < planner->config.host_count; id++) {
        struct peer_view *host = &planner->hosts[id];
        /* A host that has most blocks already moves few bytes, whatever its link. */
        bool narrow = is_narrow(host->capacity, rate_of(host), best) && !is_disk_bound(host) &&
                      mean_answer(host) > full_answer * NARROW_SHARE;

        host->sends_poorly = !narrow && is_narrow(host->measure.output, sending_rate_of(host),
                                                  host->measure.consumers_intake);
        host->narrow_periods = narrow || host->sends_poorly ? host->narrow_periods + 1 : 0;
        good_members += host->standing == STANDING_MEMBER && !host->sends_poorly &&
                        host->capacity >= best * NARROW_SHARE;
    }
    return good_members;
}
