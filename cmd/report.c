#include "cmd/report.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "base/format.h"
#include "cmd/differences.h"
#include "cmd/terminal.h"

static bool writes_copies(const struct job_request *request)
{
    return request->kind == JOB_PUSH || request->kind == JOB_ALLGATHER ||
           request->kind == JOB_REPAIR;
}

/*
 * A host that was updated from its own files was sent nothing, like one that was right already.
 * Under --atomic the two cannot be told apart, since every host switches.
 */
static bool was_updated_locally(const struct job_request *request, const struct host_result *host)
{
    return host->new_bytes == 0 && host->was_changed && !request->atomic;
}

/* Every host that has succeeded is in the one row of a `clean`, so this adds up all of them. */
static void describe_cleaning(struct buffer *text, const struct job_request *request,
                              const struct job_result *result, double seconds)
{
    uint64_t partial_bytes = 0, agent_bytes = 0;

    for (size_t i = 0; i < result->host_count; i++) {
        partial_bytes += result->hosts[i].removals.partial_bytes;
        agent_bytes += result->hosts[i].removals.agent_bytes;
    }
    buffer_printf(text, "cleaned in %s; freed ", format_duration(seconds).text);
    if (request->destination)
        buffer_printf(text, "%s of partial copies and ", format_size(partial_bytes).text);
    buffer_printf(text, "%s of cached agents%s", format_size(agent_bytes).text,
                  result->host_count > 1 ? " in all" : "");
    if (!request->destination)
        buffer_printf(text, "; name a DEST to remove its partial copies too");
}

static void describe_success(struct buffer *text, const struct job_request *request,
                             const struct job_result *result, const struct host_result *model,
                             double seconds, uint64_t new_bytes)
{
    struct phrase size = format_size(result->bytes), time = format_duration(seconds);

    if (request->kind == JOB_CLEAN)
        describe_cleaning(text, request, result, seconds);
    else if (request->kind == JOB_RUN)
        buffer_printf(text, "%s exited with status 0 within %s",
                      request->ranks_per_host > 1 ? "all ranks" : request->command.items[0],
                      time.text);
    else if (request->kind == JOB_VERIFY && request->sums_to_check)
        buffer_printf(text, "all checksums match, checked in %s", time.text);
    else if (request->kind == JOB_VERIFY || request->kind == JOB_COMPARE)
        buffer_printf(text, "%s match, checked in %s", size.text, time.text);
    else if (model->needed_nothing && request->kind != JOB_GATHER)
        buffer_printf(text, "nothing had to be sent, checked in %s", time.text);
    else if (request->dry_run && job_merges_lists(request->kind))
        buffer_printf(text, "compared in %s; a dry run, so nothing was changed", time.text);
    else if (request->dry_run)
        buffer_printf(text, "%s compared in %s; a dry run, so nothing was changed", size.text,
                      time.text);
    else if (request->kind == JOB_GATHER)
        buffer_printf(text, "%s gathered in %s, %s", size.text, time.text,
                      format_rate((double)result->bytes / seconds).text);
    else if (request->kind == JOB_REPAIR)
        buffer_printf(text, "%s had to be sent, in %s", format_size(new_bytes).text, time.text);
    else if (writes_copies(request) && new_bytes < result->bytes)
        buffer_printf(text, "%s in %s, of which %s had to be sent%s", size.text, time.text,
                      format_size(new_bytes).text,
                      was_updated_locally(request, model) ? ", but the copy has changed" : "");
    else
        buffer_printf(text, "%s in %s, %s each", size.text, time.text,
                      format_rate((double)result->bytes / seconds).text);
}

/*
 * Hosts share a row if they needed nothing, or all, or about as much as each other. That keeps the
 * rows few, however many hosts there are.
 */
static int class_of_need(const struct job_request *request, const struct job_result *result,
                         const struct host_result *host)
{
    if (!writes_copies(request) || host->needed_nothing)
        return -1;
    if (was_updated_locally(request, host))
        return -2;
    if (host->new_bytes == 0 || host->new_bytes == result->bytes)
        return host->new_bytes == 0 ? 0 : INT_MAX;
    return __builtin_clzll(host->new_bytes) + 1;
}

static bool same_outcome(const struct job_request *request, const struct job_result *result,
                         const struct host_result *left, const struct host_result *right)
{
    return left->status == right->status && left->slow == right->slow &&
           class_of_need(request, result, left) == class_of_need(request, result, right) &&
           (job_merges_lists(request->kind) || request->kind == JOB_CLEAN ||
            strcmp(left->transport, right->transport) == 0);
}

/* Adds a row for host `first` and the later ones with its outcome, and marks them `shown`. */
static void add_success(struct table *table, const struct job_request *request,
                        const struct job_result *result, size_t first, bool *shown)
{
    const struct host_result *model = &result->hosts[first];
    struct buffer text = {0};
    uint64_t new_bytes = 0;
    double seconds = 0;

    for (size_t i = first; i < result->host_count; i++) {
        if (!same_outcome(request, result, model, &result->hosts[i]))
            continue;
        shown[i] = true;
        table_add_host(table, i);
        seconds = MAX(seconds, result->hosts[i].seconds);
        new_bytes = MAX(new_bytes, result->hosts[i].new_bytes);
    }
    describe_success(&text, request, result, model, seconds, new_bytes);
    if (model->slow)
        buffer_printf(&text, " (slow, so served apart from the others)");
    else if (request->kind == JOB_PIPE ||
             (writes_copies(request) && !request->dry_run && !model->needed_nothing))
        buffer_printf(&text, " (%s over %s)", schedule_get(result->schedule)->name,
                      model->transport);
    table_add_row(table, model->status == HOST_OK ? "ok" : "partly", buffer_text(&text));
    table->failed |= text.failed;
    buffer_free(&text);
}

/* A host whose copy has a conflict has still got all the rest. */
static bool has_done_its_part(const struct job_request *request, const struct host_result *host)
{
    return host->status == HOST_OK ||
           (host->status == HOST_DIFFERS && !request->dry_run &&
            (request->kind == JOB_GATHER || (writes_copies(request) && !host->needed_nothing)));
}

/* Slow hosts come after the others. */
static void add_successes(struct table *table, const struct job_request *request,
                          const struct job_result *result)
{
    bool *shown = calloc(result->host_count + 1, sizeof *shown);

    table->failed |= !shown;
    for (int slow = 0; shown && slow < 2; slow++)
        for (size_t i = 0; i < result->host_count; i++)
            if (!shown[i] && has_done_its_part(request, &result->hosts[i]) &&
                result->hosts[i].slow == slow)
                add_success(table, request, result, i, shown);
    free(shown);
}

static void add_shared_destinations(struct table *table, const struct job_result *result)
{
    for (size_t i = 0; i < result->host_count; i++)
        if (result->hosts[i].status == HOST_OK && result->hosts[i].written_by)
            table_remark(table, "note", i, "DEST is shared with %s, so it was written once",
                         result->hosts[i].written_by);
    table_fold_remarks(table);
}

static void add_unused_differences(struct table *table, const struct job_request *request,
                                   const struct job_result *result)
{
    if (!request->delta_from || request->dry_run || result->bytes == 0)
        return;
    for (size_t i = 0; i < result->host_count; i++)
        if (result->hosts[i].status == HOST_OK && result->hosts[i].new_bytes == result->bytes)
            table_remark(table, "note", i, "--delta-from saved nothing%s",
                         request->older_folders.length > 0
                             ? ""
                             : "; unless the older version is in DEST, name it with --copy-dest");
    table_fold_remarks(table);
}

static bool can_resume(const struct job_request *request)
{
    return request->kind == JOB_PUSH && !request->dry_run && !request->extract &&
           !request->in_place;
}

/* Returns whether the job joins all hosts' files, so that a failed host's may be missed. */
static bool unites_hosts(const struct job_request *request)
{
    return request->kind == JOB_ALLGATHER || (request->kind == JOB_GATHER && request->merge);
}

static void add_problems(struct table *table, const struct job_request *request,
                         const struct job_result *result)
{
    static const char *const switches[] = {[SWITCHED_NO] = "; it has not switched",
                                           [SWITCHED_YES] = "; it had switched",
                                           [SWITCHED_UNKNOWN] =
                                               "; it may or may not have switched"};
    bool some_switched = false, some_finished = false;

    for (size_t i = 0; i < result->host_count; i++) {
        some_switched |= result->hosts[i].switched != SWITCHED_NO;
        some_finished |= has_done_its_part(request, &result->hosts[i]);
    }
    for (size_t i = 0; i < result->host_count; i++) {
        const struct host_result *host = &result->hosts[i];

        if (host->status == HOST_FAILED)
            table_remark(table, "failed", i, "%.*s%s", (int)host->error.length,
                         host->error.data ? (const char *)host->error.data : "",
                         request->atomic && some_switched ? switches[host->switched] : "");
        if (host->status == HOST_FAILED && request->in_place && !request->dry_run &&
            *host->transport)
            table_remark(table, "note", i,
                         "files may be part old and part new, until the same push succeeds");
        if (host->status == HOST_FAILED && result->signal && can_resume(request) &&
            strcmp(host->transport, "none") != 0)
            table_remark(table, "note", i,
                         "run the same command to resume, or relaycp clean to free the room");
        if (host->status == HOST_FAILED && unites_hosts(request) && some_finished)
            table_remark(table, "note", i,
                         "any files that are only there may be missing elsewhere");
        if (host->damaged > 0)
            table_remark(table, "note", i,
                         "%" PRIu32 " block%s arrived damaged, and had to be asked for again",
                         host->damaged, host->damaged == 1 ? "" : "s");
    }
    table_fold_remarks(table);
}

/* Hosts that have lost nothing to --delete get no row. */
static void add_removals(struct table *table, const struct job_result *result)
{
    uint64_t least = UINT64_MAX, most = 0;
    STACK_BUFFER(text, 160);

    for (size_t i = 0; i < result->host_count; i++) {
        uint64_t paths = result->hosts[i].removals.paths;

        if (paths == 0)
            continue;
        table_add_host(table, i);
        least = MIN(least, paths);
        most = MAX(most, paths);
    }
    if (most == 0)
        return;
    if (least < most)
        buffer_printf(&text, "%" PRIu64 " to ", least);
    buffer_printf(&text, "%" PRIu64 " path%s%s that the source lacks", most, most == 1 ? "" : "s",
                  table->labels.count > 1 ? " each" : "");
    table_add_row(table, "removed", buffer_text(&text));
}

static const char *name_of(const struct job_request *request, host_id id)
{
    return id == LAUNCHER_HOST ? "the launcher" : request->hosts[id - 1].label;
}

static void put_activity(struct buffer *text, const struct job_request *request,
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
    if (activity == ACTIVITY_READ || activity == ACTIVITY_CHECKSUM || activity >= ACTIVITY_PREPARE)
        buffer_printf(text, " %7.2f", clock_seconds(stats[LAUNCHER_HOST].spent[activity]));
    else
        buffer_printf(text, " %7s", "-");
    buffer_printf(text, " %7.2f %7.2f", total / MAX(joined, 1),
                  clock_seconds(stats[slowest].spent[activity]));
    buffer_printf(text, stats[slowest].spent[activity] >= 5 * MILLISECOND ? "  %s\n" : "\n",
                  name_of(request, slowest));
}

/* Whether the payload took about as long to reach the first host as --bwlimit makes it take. */
static bool is_held_back(const struct job_request *request, const struct job_result *result,
                         struct limit limit)
{
    /* The time on the network also includes dialling, and filling the path. */
    const double least_share_of_time = 0.7;
    uint64_t rate = request->network.send_limit;

    return limit.activity == ACTIVITY_NETWORK && rate > 0 &&
           (double)result->hosts[0].new_bytes / (double)rate >=
               least_share_of_time * clock_seconds(result->stats[1].spent[ACTIVITY_NETWORK]);
}

/* Appends the table of --stats. */
static void put_stats(struct buffer *text, const struct job_request *request,
                      const struct job_result *result)
{
    struct limit limit = stats_find_limit(result->stats, result->host_count + 1);

    buffer_printf(text, "\nseconds launcher    mean slowest\n");
    for (enum activity activity = 0; activity < ACTIVITIES; activity++)
        put_activity(text, request, result, activity);
    buffer_printf(text, "limit: %s %s %s%s\n", activity_name(limit.activity),
                  limit.activity != ACTIVITY_NETWORK ? "on"
                  : limit.host == LAUNCHER_HOST      ? "from"
                                                     : "into",
                  name_of(request, limit.host),
                  is_held_back(request, result, limit) ? ", at --bwlimit" : "");
}

void report_put_summary(struct buffer *text, const struct options *options,
                        const struct job_result *result, struct buffer *successes)
{
    struct table table = {.hosts = options->job.hosts};

    if (!options->quiet && successes) {
        for (size_t i = 0; i < result->host_count; i++)
            if (result->hosts[i].status == HOST_OK)
                table_remark(&table, "ok", i, "%s", buffer_text(&successes[i]));
        table_fold_remarks(&table);
    } else if (!options->quiet) {
        add_successes(&table, &options->job, result);
        add_shared_destinations(&table, result);
        add_unused_differences(&table, &options->job, result);
    }
    differences_add_rows(&table, options, result);
    if (!options->quiet)
        add_removals(&table, result);
    add_problems(&table, &options->job, result);
    table_put(text, &table, terminal_output_width());
    table_free(&table);
    if (options->stats && result->host_count > 0)
        put_stats(text, &options->job, result);
}

void report_warnings(const struct job_result *result, const struct host *hosts)
{
    struct table table = {.hosts = hosts};

    for (size_t i = 0; i < result->host_count; i++)
        for (struct reader warnings = reader_over(buffer_span(&result->hosts[i].warnings));
             warnings.left > 0;)
            table_remark(&table, "warning", i, "%s", wire_get_string(&warnings));
    table_fold_remarks(&table);
    for (size_t i = 0; i < table.rows.count; i++)
        terminal_say("warning: %s: %s", table.rows.items[i].hosts, table.rows.items[i].text);
    table_free(&table);
}
