/* Adds up the reports of one measuring period. */
#include "relay/planner/planner_state.h"

void measure_report(struct planner *planner, host_id id, const struct report *report)
{
    struct peer_view *host = &planner->hosts[id];
    struct error ignored; /* a lost sample only delays a judgement */

    if (planner->config.fallback == FALLBACK_NONE || planner->plan_number == 0 ||
        report->plan != planner->plan_number || host->last.at == 0 || report->at <= host->last.at)
        return;
    host->measure.bytes += report->received - host->last.received;
    host->measure.sent += report->sent - host->last.sent;
    host->measure.blocks += report->low - host->last.low;
    host->measure.written += report->written - host->last.written;
    host->measure.span += report->at - host->last.at;
    host->measure.disk_busy += report->disk_busy;
    host->measure.disk_bound += report->disk_bound;
    host->measure.reports++;
    host->standstill = report->low == host->last.low && has_work(planner, host)
                           ? host->standstill + report->disk_busy
                           : 0;
    host->longest_standstill = MAX(host->longest_standstill, host->standstill);
    for (uint32_t i = 0; i < report->backlog_count; i++)
        (void)ARRAY_PUSH(&planner->samples, ((struct backlog_sample){id, report->backlogs[i]}),
                         &ignored);
}

void measure_restart(struct planner *planner, micros now)
{
    planner->period_start = now;
    planner->samples.count = 0;
    for (host_id id = 0; id < planner->config.host_count; id++)
        planner->hosts[id].measure = (struct measure){0};
}

void measure_backlogs(struct planner *planner)
{
    for (size_t i = 0; i < planner->samples.count; i++) {
        const struct backlog_sample *sample = &planner->samples.items[i];
        const struct backlog *backlog = &sample->backlog;
        struct measure *from = &planner->hosts[sample->supplier].measure;
        struct measure *to = &planner->hosts[backlog->consumer].measure;
        double share = (double)backlog->blocks / from->reports;

        to->inflow += share;
        if (share > to->main_inflow) {
            to->main_inflow = share;
            to->main_supplier = sample->supplier;
        }
        if (backlog->blocks >= planner->config.window / 2 / LEAF_SUPPLIERS)
            from->piles += 1.0 / from->reports;
        to->load_wait += backlog->load_wait;
        if (backlog->load_wait > to->longest_load_wait) {
            to->longest_load_wait = backlog->load_wait;
            to->slowest_reader = sample->supplier;
        }
    }
}
