/* Adds up the reports of one measuring period, for the files that judge the hosts by them. */
#include "relay/planner/planner_state.h"

void measure_report(struct planner *planner, struct host_state *host, const struct report *report)
{
    struct error ignored; /* A lost sample only delays a judgement. */

    if (planner->config.fallback == FALLBACK_NONE || planner->plan_number == 0 ||
        report->plan != planner->plan_number || host->last.at == 0 || report->at <= host->last.at)
        return;
    host->measure.received += report->received - host->last.received;
    host->measure.sent += report->sent - host->last.sent;
    host->measure.blocks += report->low - host->last.low;
    host->measure.written += report->written - host->last.written;
    host->measure.span += report->at - host->last.at;
    host->measure.disk_busy += report->disk_busy;
    host->measure.disk_bound += report->disk_bound;
    host->measure.reports++;
    host->standstill = report->low == host->last.low && planner_has_blocks_for(planner, host)
                           ? host->standstill + report->disk_busy
                           : 0;
    host->longest_standstill = MAX(host->longest_standstill, host->standstill);
    for (uint32_t i = 0; i < report->backlog_count; i++)
        (void)ARRAY_PUSH(&planner->samples,
                         ((struct backlog_sample){host->id, report->backlogs[i]}), &ignored);
}

void measure_begin_period(struct planner *planner, micros now)
{
    planner->period_start = now;
    planner->samples.count = 0;
    for (host_id id = 0; id < planner->config.host_count; id++)
        planner->hosts[id].measure = (struct measure){0};
}

void measure_end_period(struct planner *planner)
{
    const struct backlog_sample *samples = planner->samples.items;

    for (size_t i = 0; i < planner->samples.count; i++) {
        const struct backlog *backlog = &samples[i].backlog;
        struct measure *from = &planner->hosts[samples[i].supplier].measure;
        struct measure *to = &planner->hosts[backlog->consumer].measure;
        double share = (double)backlog->blocks / from->reports;
        double timed = backlog->delay ? (double)backlog->timed / (double)backlog->delay : 0;
        /*
         * A block that finds no queue at the send limit crosses at the speed of the wire. Beside
         * that, every host that has such a queue would look narrow.
         */
        double capacity = planner_allowed_rate(planner, timed);

        to->backlog_in += share;
        if (share > to->main_backlog) {
            to->main_backlog = share;
            to->main_supplier = samples[i].supplier;
        }
        if (backlog->blocks >= planner->config.window / 2 / SUPPLIERS_PER_LEAF)
            from->backlogged_links += 1.0 / from->reports;
        to->load_wait += backlog->load_wait;
        if (backlog->load_wait > to->longest_load_wait) {
            to->longest_load_wait = backlog->load_wait;
            to->slowest_loader = samples[i].supplier;
        }
        from->capacity_out = MAX(from->capacity_out, capacity);
        to->capacity_in = MAX(to->capacity_in, capacity);
    }
    for (size_t i = 0; i < planner->samples.count; i++) {
        struct measure *from = &planner->hosts[samples[i].supplier].measure;
        const struct measure *to = &planner->hosts[samples[i].backlog.consumer].measure;

        from->consumers_capacity = MAX(from->consumers_capacity, to->capacity_in);
    }
}
