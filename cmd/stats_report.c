#include "cmd/stats_report.h"

static const char *name_of(const struct job_request *request, host_id id)
{
    return id == SOURCE_HOST ? "the launcher" : request->hosts[id - 1].label;
}

static void put_stage(struct buffer *text, const struct job_request *request,
                      const struct job_result *result, enum stage stage)
{
    const struct host_stats *stats = result->stats;
    double total = 0, joined = 0;
    host_id slowest = 1;

    for (host_id id = 1; id <= result->host_count; id++) {
        total += to_seconds(stats[id].spent[stage]);
        joined += stats[id].spent[STAGE_LOGIN] > 0;
        slowest = stats[id].spent[stage] > stats[slowest].spent[stage] ? id : slowest;
    }
    buffer_printf(text, "%-8s", stage_name(stage));
    if (stage == STAGE_READ || stage == STAGE_CHECKSUM)
        buffer_printf(text, " %7.2f", to_seconds(stats[SOURCE_HOST].spent[stage]));
    else
        buffer_printf(text, " %7s", "-");
    buffer_printf(text, " %7.2f %7.2f", total / MAX(joined, 1),
                  to_seconds(stats[slowest].spent[stage]));
    buffer_printf(text, stats[slowest].spent[stage] >= 5 * MILLISECOND ? "  %s\n" : "\n",
                  name_of(request, slowest));
}

void put_stats(struct buffer *text, const struct job_request *request,
               const struct job_result *result)
{
    struct limit limit = stats_find_limit(result->stats, result->host_count + 1);

    buffer_printf(text, "\nseconds launcher    mean slowest\n");
    for (enum stage stage = 0; stage < STAGES; stage++)
        put_stage(text, request, result, stage);
    buffer_printf(text, "limit: %s %s %s\n", stage_name(limit.stage),
                  limit.stage != STAGE_NETWORK ? "on"
                  : limit.host == SOURCE_HOST  ? "from"
                                               : "into",
                  name_of(request, limit.host));
}
