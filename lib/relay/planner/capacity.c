/*
 * Finds hosts whose links are narrow, even while an earlier bottleneck keeps them from filling up.
 * A block crosses a good link quickly, however seldom one comes. So a block's size over its delay
 * shows what the link could carry, and both of its ends can do at least that.
 *
 * A queue stays for good on a link that is just full, and hides what a host has to spare. So what
 * it has shown before counts too, for as long as its rate holds.
 */
#include "relay/planner/planner_state.h"

/* A narrow host has under this share of the best member's capacity. */
#define NARROW_SHARE 0.25

/* A narrow host uses over this share of its capacity. Otherwise its delays come from distance. */
#define NARROW_LOAD 0.2

/*
 * Nor has it shown this share while its rate held. It is lower, since a shaper lets a lone block
 * through at the speed of the wire, which makes links that are not quite full look several times
 * wider.
 */
#define SHOWN_SHARE (1.0 / 6)

/* A host whose rate falls below this share of what it was may have become slower itself. */
#define STEADY_SHARE 0.7

static double mean_answer_size(const struct host_state *host)
{
    return (double)host->measure.received / (double)MAX(host->measure.blocks, 1);
}

static bool is_narrow(double capacity, double rate, double best)
{
    return capacity > 0 && MAX(capacity, rate) < best * NARROW_SHARE &&
           rate > capacity * NARROW_LOAD;
}

/* Keeps the highest capacity that the host has shown since its rate last fell. */
static void remember_capacity(struct host_state *host, double timed)
{
    double rate = (double)host->measure.received / (double)MAX(host->measure.span, 1);

    if (host->measure.span == 0)
        return;
    if (timed >= host->shown_capacity || rate < host->rate_when_shown * STEADY_SHARE) {
        host->shown_capacity = timed;
        host->rate_when_shown = 0;
    }
    host->rate_when_shown = MAX(host->rate_when_shown, rate);
}

uint32_t capacity_judge(struct planner *planner)
{
    uint32_t good_members = 0;
    double best = 0, full_answer = 0;

    FOR_EACH_RECEIVER (host, planner) {
        double timed = MAX(host->measure.capacity_in, host->measure.capacity_out);

        /* On a slow link, receipts may be more than a period apart, so the old figure stays. */
        if (timed > 0)
            host->capacity = MAX(timed, host_rate(host));
        remember_capacity(host, timed);
        if (!host_is_scheduled(host))
            continue;
        best = MAX(best, host->capacity);
        if (host->measure.blocks > 0)
            full_answer = MAX(full_answer, mean_answer_size(host));
    }
    FOR_EACH_RECEIVER (host, planner) {
        /* A host that has most blocks already moves few bytes, whatever its link. */
        bool narrow = is_narrow(host->capacity, host_rate(host), best) &&
                      host->shown_capacity < best * SHOWN_SHARE && !host_is_disk_bound(host) &&
                      mean_answer_size(host) > full_answer * NARROW_SHARE;

        host->sends_poorly =
            !narrow && is_narrow(host->measure.capacity_out, host_sending_rate(host),
                                 host->measure.consumers_capacity);
        host->narrow_periods = narrow || host->sends_poorly ? host->narrow_periods + 1 : 0;
        good_members += host->role == ROLE_MEMBER && !host->sends_poorly &&
                        host->capacity >= best * NARROW_SHARE;
    }
    return good_members;
}
