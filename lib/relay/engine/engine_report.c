/* What the engine measures for the planner: where blocks pile up, and what they wait for. */
#include "relay/engine/engine_state.h"

void engine_record_answer(struct engine *engine, struct consumer *consumer, size_t length)
{
    consumer->recent[consumer->answers++ % ANSWER_TIMES_KEPT] =
        (struct sent_answer){engine->now, length};
    engine->report.sent += consumer->host == engine->config.self ? 0 : length;
    engine->longest_sent = MAX(engine->longest_sent, length);
}

/*
 * Receipts travel in batches, so each gives the delay of one answer: the newest that it covers.
 * If that one has left the ring, the oldest in the ring stands in for it, which understates a
 * delay that is long anyway. A short answer says little about its link, and is left out.
 */
static void time_receipt(const struct engine *engine, struct consumer *consumer)
{
    uint64_t index = consumer->answers - MIN(consumer->unreceipted + 1, ANSWER_TIMES_KEPT);
    struct sent_answer answer = consumer->recent[index % ANSWER_TIMES_KEPT];

    consumer->has_receipt = false;
    if (2 * answer.length < engine->longest_sent)
        return;
    consumer->backlog.timed += answer.length;
    consumer->backlog.delay += MAX(engine->now - consumer->receipt_ago - answer.at, 1);
}

void engine_count_time(struct engine *engine, micros now)
{
    micros passed = now - engine->now;

    engine->now = now;
    engine->report.disk_busy += engine->is_disk_busy ? passed : 0;
    engine->report.disk_bound += engine->is_disk_bound ? passed : 0;
    for (size_t i = 0; i < engine->consumers.count; i++) {
        struct consumer *consumer = &engine->consumers.items[i];

        consumer->backlog.load_wait += consumer->waits_for_load ? passed : 0;
        if (consumer->has_receipt)
            time_receipt(engine, consumer);
    }
}

void engine_on_reader_time(struct engine *engine, micros total)
{
    engine->report.disk_busy += MAX(total - engine->reader_time, 0);
    engine->reader_time = total;
}

/* Whether nothing is being sent to the consumer, although it asked for a block that is held. */
static bool waits_for_load(const struct engine *engine, const struct consumer *consumer)
{
    bool could_send = false;

    for (size_t i = 0; i < consumer->asks.count; i++) {
        if (consumer->asks.items[i].sending)
            return false;
        could_send |= engine_holds(engine, consumer->host, consumer->asks.items[i].block);
    }
    return could_send;
}

void engine_record_waits(struct engine *engine)
{
    engine->is_disk_bound = engine_is_asking(engine) && !engine_awaits_supplier(engine);
    engine->is_disk_busy = engine->is_disk_bound || engine->disk_work > 0;
    for (size_t i = 0; i < engine->consumers.count; i++) {
        struct consumer *consumer = &engine->consumers.items[i];

        consumer->waits_for_load = engine->loads > 0 && waits_for_load(engine, consumer);
    }
}

/* Returns what was measured of the link to a consumer, and begins to measure anew. */
static struct backlog take_backlog(const struct engine *engine, struct consumer *consumer)
{
    struct backlog backlog = consumer->backlog;

    backlog.consumer = consumer->host;
    backlog.blocks = consumer->unreceipted;
    for (size_t i = 0; i < consumer->asks.count; i++)
        backlog.blocks += !consumer->asks.items[i].sending &&
                          engine_holds(engine, consumer->host, consumer->asks.items[i].block);
    consumer->backlog = (struct backlog){0};
    return backlog;
}

static void keep_largest(struct report *report, struct backlog backlog)
{
    struct backlog *least = report->backlogs;

    if (report->backlog_count < REPORT_BACKLOGS_MAX) {
        report->backlogs[report->backlog_count++] = backlog;
        return;
    }
    for (size_t i = 1; i < REPORT_BACKLOGS_MAX; i++)
        if (report->backlogs[i].blocks < least->blocks)
            least = &report->backlogs[i];
    if (least->blocks < backlog.blocks)
        *least = backlog;
}

void engine_report(struct engine *engine, micros now, struct report *report)
{
    engine_count_time(engine, now);
    *report = engine->report;
    report->at = now;
    report->plan = engine->plan.number;
    report->low = engine_front(engine);
    engine->report.disk_busy = engine->report.disk_bound = 0;
    for (size_t i = 0; i < engine->consumers.count; i++) {
        struct backlog backlog = take_backlog(engine, &engine->consumers.items[i]);

        if (backlog.consumer != engine->config.self && (backlog.blocks > 0 || backlog.delay > 0))
            keep_largest(report, backlog);
    }
}
