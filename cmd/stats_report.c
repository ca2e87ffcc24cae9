#include "cmd/stats_report.h"

static const char *name_of(const struct job_request *request, host_id id)
{
    return id == SOURCE_HOST ? "the launcher" : request->hosts[id - 1].label;
}

static void put_stage(struct buffer *text, const struct job_request *request,
                      const struct job_result *result, enum activity activity)
{
    const struct host_stats *stats = result->stats;
    double total = 0, joined = 0;
    host_id slowest = 1;

    for (host_id id = 1; id <= result->host_count; id++) {
        total += clock_seconds(stats[id].spent[activity]);
        joined += stats[id].spent[ACTIVITY_LOGIN] > 0;
        slowest = stats[id].spent[activity] > stats[slowest].spent[activity] ? id : slowest;
    }
    buffer_printf(text, "%-8s", activity_name(activity));
    if (activity == ACTIVITY_READ || activity == ACTIVITY_CHECKSUM)
        buffer_printf(text, " %7.2f", clock_seconds(stats[SOURCE_HOST].spent[activity]));
    else
        buffer_printf(text, " %7s", "-");
    buffer_printf(text, " %7.2f %7.2f", total / MAX(joined, 1),
                  clock_seconds(stats[slowest].spent[activity]));
    buffer_printf(text, stats[slowest].spent[activity] >= 5 * MILLISECOND ? "  %s\n" : "\n",
                  name_of(request, slowest));
}

void put_stats(struct buffer *text, const struct job_request *request,
               const struct job_result *result)
{
    struct limit limit = stats_find_limit(result->stats, result->host_count + 1);

    buffer_printf(text, "\nseconds launcher    mean slowest\n");
    for (enum activity activity = 0; activity < ACTIVITIES; activity++)
        put_stage(text, request, result, activity);
    buffer_printf(text, "limit: %s %s %s\n", activity_name(limit.activity),
                  limit.activity != ACTIVITY_NETWORK ? "on"
                  : limit.host == SOURCE_HOST        ? "from"
                                                     : "into",
                  name_of(request, limit.host));
}
