#include "relay/plan.h"

#include "base/memory.h"

host_id plan_supplier_of(const struct plan *plan, uint64_t block)
{
    if (plan->position == POSITION_LEAF)
        return plan->suppliers[block % plan->supplier_count].host;

    uint32_t position =
        schedule_get(plan->schedule)->supplier(plan->members, plan->position, block);
    for (uint32_t i = 0; i < plan->supplier_count; i++)
        if (plan->suppliers[i].position == position)
            return plan->suppliers[i].host;
    return SOURCE_HOST;
}

void plan_put(struct buffer *buffer, const struct plan *plan)
{
    put_u32(buffer, plan->number);
    put_u32(buffer, plan->schedule);
    put_u32(buffer, plan->members);
    put_u32(buffer, plan->position);
    put_u32(buffer, plan->window);
    put_u8(buffer, plan->paces);
    put_u32(buffer, plan->followers);
    put_u32(buffer, plan->supplier_count);
    for (uint32_t i = 0; i < plan->supplier_count; i++) {
        put_u32(buffer, plan->suppliers[i].position);
        put_u32(buffer, plan->suppliers[i].host);
    }
}

void plan_get(struct reader *reader, host_id host_count, struct plan *plan)
{
    plan->number = get_bounded(reader, 1, UINT32_MAX);
    plan->schedule = get_bounded(reader, 0, SCHEDULE_KINDS - 1);
    plan->members = get_bounded(reader, 1, host_count);
    plan->position = get_u32(reader);
    plan->window = get_bounded(reader, 1, UINT32_MAX);
    plan->paces = get_u8(reader);
    plan->followers = get_bounded(reader, 0, host_count);
    plan->supplier_count = get_bounded(reader, 1, SCHEDULE_SUPPLIERS_MAX);
    for (uint32_t i = 0; i < plan->supplier_count; i++) {
        plan->suppliers[i].position = get_u32(reader);
        plan->suppliers[i].host = get_bounded(reader, 0, host_count - 1);
    }
    if (plan->position != POSITION_LEAF && (plan->position == 0 || plan->position >= plan->members))
        reader->failed = true;
}

/* An hour is far longer than any time that the planner tells apart. */
void plan_put_duration(struct buffer *buffer, micros duration)
{
    put_u32(buffer, (uint32_t)MIN(duration, 3600 * SECOND));
}

void report_put(struct buffer *buffer, const struct report *report)
{
    put_u64(buffer, (uint64_t)report->at);
    put_u32(buffer, report->plan);
    put_u64(buffer, report->low);
    put_u64(buffer, report->written);
    put_u64(buffer, report->received);
    put_u64(buffer, report->sent);
    put_u32(buffer, report->damaged);
    plan_put_duration(buffer, report->disk_busy);
    plan_put_duration(buffer, report->disk_bound);
    put_u32(buffer, report->backlog_count);
    for (uint32_t i = 0; i < report->backlog_count; i++) {
        put_u32(buffer, report->backlogs[i].consumer);
        put_u32(buffer, report->backlogs[i].blocks);
        put_u64(buffer, report->backlogs[i].timed);
        plan_put_duration(buffer, report->backlogs[i].delay);
        plan_put_duration(buffer, report->backlogs[i].load_wait);
    }
}

void report_get(struct reader *reader, host_id host_count, struct report *report)
{
    report->at = (micros)(get_u64(reader) & INT64_MAX);
    report->plan = get_u32(reader);
    report->low = get_u64(reader);
    report->written = get_u64(reader);
    report->received = get_u64(reader);
    report->sent = get_u64(reader);
    report->damaged = get_u32(reader);
    report->disk_busy = get_u32(reader);
    report->disk_bound = get_u32(reader);
    report->backlog_count = get_bounded(reader, 0, REPORT_BACKLOGS_MAX);
    for (uint32_t i = 0; i < report->backlog_count; i++) {
        report->backlogs[i].consumer = get_bounded(reader, 1, host_count - 1);
        report->backlogs[i].blocks = get_u32(reader);
        report->backlogs[i].timed = get_u64(reader);
        report->backlogs[i].delay = get_u32(reader);
        report->backlogs[i].load_wait = get_u32(reader);
    }
}
