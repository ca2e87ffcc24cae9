#include "cmd/json.h"

#include "base/text.h"
#include "files/manifest.h"

static json_t *keep_if(bool ok, json_t *value)
{
    if (ok)
        return value;
    json_decref(value);
    return NULL;
}

json_t *json_with_field(json_t *object, const char *key, json_t *value)
{
    return keep_if(json_object_set_new(object, key, value) == 0, object);
}

json_t *json_with_item(json_t *array, json_t *value)
{
    return keep_if(json_array_append_new(array, value) == 0, array);
}

json_t *json_text(struct span raw)
{
    struct buffer text = {0};

    text_put_utf8(&text, raw);
    json_t *value = text.failed ? NULL : json_string(buffer_text(&text));
    buffer_free(&text);
    return value;
}

static int put_piece(const char *piece, size_t length, void *text)
{
    buffer_append(text, piece, length);
    return 0;
}

void json_put_line(struct buffer *text, json_t *value)
{
    text->failed |=
        json_dump_callback(value, put_piece, text, JSON_ENSURE_ASCII | JSON_REAL_PRECISION(9)) != 0;
    wire_put_u8(text, '\n');
    json_decref(value);
}

static json_t *count_value(uint64_t count)
{
    return json_integer((json_int_t)MIN(count, INT64_MAX));
}

static const char *status_name(enum host_status status)
{
    return status == HOST_OK ? "ok" : status == HOST_DIFFERS ? "differs" : "failed";
}

static bool removes_paths(const struct job_request *request)
{
    return request->kind == JOB_PUSH && request->delete_extra && !request->dry_run;
}

static json_t *describe_ranks(const struct host_result *host)
{
    json_t *ranks = json_array();

    for (size_t i = 0; i < host->rank_statuses.count; i++) {
        int status = host->rank_statuses.items[i];

        ranks = json_with_item(ranks, json_pack("{soso}", "rank", count_value(host->first_rank + i),
                                                "exit_status",
                                                status < 0 ? json_null() : json_integer(status)));
    }
    return ranks;
}

static json_t *describe_times(const struct host_stats *stats)
{
    json_t *times = json_object();

    for (enum activity activity = 0; activity < ACTIVITIES; activity++)
        times = json_with_field(times, activity_name(activity),
                                json_real(clock_seconds(stats->spent[activity])));
    return times;
}

static json_t *describe_limit(const struct job_request *request, const struct job_result *result)
{
    struct limit limit = stats_find_limit(result->stats, result->host_count + 1);

    return json_pack("{ss ss?}", "stage", activity_name(limit.activity), "host",
                     limit.host == LAUNCHER_HOST ? NULL : request->hosts[limit.host - 1].label);
}

static json_t *describe_host(const struct options *options, const struct job_result *result,
                             size_t index)
{
    const struct job_request *request = &options->job;
    const struct host_result *host = &result->hosts[index];
    json_t *object = json_object(), *warnings = json_array();

    object = json_with_field(object, "host", json_string(request->hosts[index].label));
    object = json_with_field(object, "status", json_string(status_name(host->status)));
    object = json_with_field(object, "transport", json_text(span_of(host->transport)));
    if (host->status != HOST_OK)
        object =
            json_with_field(object, "error",
                            json_text(host->status == HOST_DIFFERS ? span_of("the copy differs")
                                                                   : buffer_span(&host->error)));
    object = json_with_field(object, "seconds", json_real(host->seconds));
    object = json_with_field(object, "bytes_sent", count_value(host->new_bytes));
    if (job_merges_lists(request->kind) && request->kind != JOB_COMPARE)
        object = json_with_field(object, "bytes_given", count_value(host->given_bytes));
    object = json_with_field(object, "damaged_blocks", count_value(host->damaged));
    if (removes_paths(request))
        object = json_with_field(object, "paths_removed", count_value(host->removals.paths));
    if (request->kind == JOB_CLEAN)
        object =
            json_with_field(object, "bytes_freed",
                            count_value(host->removals.partial_bytes + host->removals.agent_bytes));
    if (host->written_by)
        object = json_with_field(object, "written_by", json_string(host->written_by));
    object = json_with_field(object, "slow", json_boolean(host->slow));
    if (host->exit_status >= 0)
        object = json_with_field(object, "exit_status", json_integer(host->exit_status));
    if (request->kind == JOB_RUN)
        object = json_with_field(object, "ranks", describe_ranks(host));
    if (request->atomic)
        object = json_with_field(object, "switched",
                                 host->switched == SWITCHED_UNKNOWN
                                     ? json_null()
                                     : json_boolean(host->switched == SWITCHED_YES));
    for (struct reader reader = reader_over(buffer_span(&host->warnings)); reader.left > 0;)
        warnings = json_with_item(warnings, json_text(span_of(wire_get_string(&reader))));
    object = json_with_field(object, "warnings", warnings);
    if (options->stats)
        object = json_with_field(object, "stats", describe_times(&result->stats[index + 1]));
    return object;
}

static json_t *list_hosts_of(const struct job_request *request, const struct findings *findings,
                             size_t index)
{
    json_t *hosts = json_array();

    for (size_t host = 0; host < findings->host_count; host++)
        if (findings_has(findings, index, host))
            hosts = json_with_item(hosts, json_string(request->hosts[host].label));
    return hosts;
}

static json_t *describe_finding(const struct job_request *request, const struct findings *findings,
                                size_t index)
{
    struct finding finding = findings_get(findings, index);
    json_t *object = json_object(), *ranges = json_array();

    object = json_with_field(object, "path", json_text(span_of(finding.path)));
    object = json_with_field(object, "kind", json_string(finding_name(finding.kind)));
    if (*finding.detail)
        object = json_with_field(object, "detail", json_text(span_of(finding.detail)));
    for (struct reader reader = reader_over(finding.ranges); reader.left > 0;) {
        struct segment range = segment_get(&reader);

        ranges = json_with_item(ranges, json_pack("{soso}", "offset", count_value(range.offset),
                                                  "length", count_value(range.length)));
    }
    object = json_with_field(object, "ranges", ranges);
    return json_with_field(object, "hosts", list_hosts_of(request, findings, index));
}

/* Removed paths are no findings to a script, which takes any finding for something wrong. */
static json_t *describe_findings(const struct job_request *request, const struct findings *findings)
{
    json_t *list = json_array();

    for (size_t i = 0; i < findings_count(findings); i++)
        if (findings_get(findings, i).kind != FINDING_REMOVED)
            list = json_with_item(list, describe_finding(request, findings, i));
    return list;
}

/* Paths that were removed from the same hosts. */
struct removal_groups {
    json_t *list;
    ARRAY(size_t) firsts; /* For each group, the first of its findings. */
    struct lookup index;  /* It finds a group by its set of hosts. */
};

/* Returns the group that has the finding's hosts, which stays in the list, or NULL. */
static json_t *find_or_add_group(struct removal_groups *groups, const struct job_request *request,
                                 const struct findings *findings, size_t index)
{
    struct span hosts = findings_hosts(findings, index);
    uint32_t hash = lookup_hash(hosts, 0), position;
    struct error ignored; /* It can only be a lack of memory. */

    for (struct lookup_cursor cursor = lookup_start(&groups->index, hash);
         lookup_next(&cursor, &position);)
        if (span_equal(hosts, findings_hosts(findings, groups->firsts.items[position])))
            return json_array_get(groups->list, position);
    position = (uint32_t)groups->firsts.count;
    if (!ARRAY_PUSH(&groups->firsts, index, &ignored) ||
        !lookup_add(&groups->index, hash, position, &ignored))
        return NULL;

    json_t *group =
        json_with_field(json_object(), "hosts", list_hosts_of(request, findings, index));
    groups->list = json_with_item(groups->list, json_with_field(group, "paths", json_array()));
    return json_array_get(groups->list, position);
}

/* The paths are grouped, since a list of hosts for each would grow as paths times hosts. */
static json_t *describe_removals(const struct job_request *request, const struct findings *findings)
{
    struct removal_groups groups = {.list = json_array()};
    bool ok = true;

    for (size_t i = 0; ok && i < findings_count(findings); i++) {
        struct finding finding = findings_get(findings, i);

        if (finding.kind != FINDING_REMOVED)
            continue;

        json_t *paths = json_object_get(find_or_add_group(&groups, request, findings, i), "paths");
        ok = json_array_append_new(paths, json_text(span_of(finding.path))) == 0;
    }
    free(groups.firsts.items);
    lookup_free(&groups.index);
    return keep_if(ok, groups.list);
}

json_t *json_describe_job(const struct options *options, const struct job_result *result,
                          int exit_status)
{
    json_t *job = json_pack("{sb}", "ok", exit_status == 0);
    json_t *hosts = json_array();

    if (result->source_failed)
        job = json_with_field(job, "error", json_text(span_of(result->source_error.text)));
    job = json_with_field(job, "bytes", count_value(result->bytes));
    job = json_with_field(job, "seconds", json_real(result->seconds));
    job = json_with_field(
        job, "schedule",
        json_string(result->block_size ? schedule_get(result->schedule)->name : "none"));
    job = json_with_field(job, "block_size", count_value(result->block_size));
    for (size_t i = 0; i < result->host_count; i++)
        hosts = json_with_item(hosts, describe_host(options, result, i));
    job = json_with_field(job, "hosts", hosts);
    job = json_with_field(job, "findings", describe_findings(&options->job, &result->findings));
    if (removes_paths(&options->job))
        job = json_with_field(job, "removed", describe_removals(&options->job, &result->findings));
    if (options->stats && result->host_count > 0) {
        job = json_with_field(job, "stats", describe_times(&result->stats[LAUNCHER_HOST]));
        job = json_with_field(job, "limit", describe_limit(&options->job, result));
    }
    return job;
}

json_t *json_describe_progress(const struct job_request *request,
                               const struct job_progress *progress,
                               const struct progress_meter *meter, double seconds)
{
    /* A host that only gives files, as in a gather, is at work too. */
    size_t unfinished = request->host_count - progress->succeeded - progress->failed;
    size_t logging_in = MIN(progress->connecting, unfinished);
    json_t *line = json_pack("{sf}", "seconds", seconds);

    line = json_with_field(line, "bytes_done", count_value(progress->done));
    line = json_with_field(line, "bytes",
                           progress->total_known ? count_value(progress->total) : json_null());
    line = json_with_field(line, "bytes_per_second", count_value((uint64_t)meter->rate));
    line = json_with_field(line, "slowest",
                           progress->working > 0 && meter->slowest ? json_string(meter->slowest)
                                                                   : json_null());
    line = json_with_field(line, "hosts_logging_in", count_value(logging_in));
    line = json_with_field(line, "hosts_working", count_value(unfinished - logging_in));
    line = json_with_field(line, "hosts_done", count_value(progress->succeeded));
    return json_with_field(line, "hosts_failed", count_value(progress->failed));
}
