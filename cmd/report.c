#include "cmd/report.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "cmd/terminal.h"
#include "hosts/fold.h"

enum {
    HOST_COLUMN_MAX = 32,
    RANGES_SHOWN = 8,
};

/* One thing to say of one host. Remarks with the same word and gist share a line. */
struct remark {
    const char *word;
    size_t host;
    struct buffer text;
    struct buffer gist; /* the text without the host's own name */
};

struct table {
    const struct host *hosts;
    size_t host_count;
    ARRAY(struct remark) remarks;
    const char **labels; /* room for all */
    struct buffer rows;  /* three strings each */
    bool failed;
};

const char *status_name(enum host_status status)
{
    return status == HOST_OK ? "ok" : status == HOST_DIFFERS ? "differs" : "failed";
}

static struct table table_create(const struct host *hosts, size_t host_count)
{
    const char **labels = calloc(host_count + 1, sizeof *labels);

    return (struct table){
        .hosts = hosts, .host_count = host_count, .labels = labels, .failed = !labels};
}

static void add_row(struct table *table, const char *word, size_t label_count, const char *text)
{
    put_string(&table->rows, word);
    put_folded(&table->rows, table->labels, label_count);
    put_u8(&table->rows, 0);
    put_string(&table->rows, text);
}

/* ssh's messages name the host, which would give each its own line. */
static void put_gist(struct buffer *gist, const char *text, const char *machine)
{
    size_t length = strlen(machine);

    for (const char *at = text; *at;) {
        bool named = at > text && at[-1] == ' ' && strncmp(at, machine, length) == 0 &&
                     (!at[length] || strchr(" :", at[length]));

        put_raw(gist, named ? "HOST" : at, named ? strlen("HOST") : 1);
        at += named ? length : 1;
    }
}

static void add_remark(struct table *table, const char *word, size_t host, const char *text)
{
    struct remark remark = {word, host, {0}, {0}};
    struct error error;

    buffer_printf(&remark.text, "%s", text);
    put_gist(&remark.gist, text, table->hosts[host].machine);
    buffer_text(&remark.gist);
    if (!remark.text.failed && !remark.gist.failed && ARRAY_PUSH(&table->remarks, remark, &error))
        return;
    table->failed = true;
    buffer_free(&remark.text);
    buffer_free(&remark.gist);
}

static int compare_gists(const struct remark *left, const struct remark *right)
{
    int order = strcmp(left->word, right->word);

    return order ? order : strcmp((const char *)left->gist.data, (const char *)right->gist.data);
}

static int compare_remarks(const void *left_remark, const void *right_remark)
{
    const struct remark *left = left_remark, *right = right_remark;
    int order = compare_gists(left, right);

    return order ? order : compare_numbers(left->host, right->host);
}

static void fold_remarks(struct table *table)
{
    struct remark *remarks = table->remarks.items;

    if (table->remarks.count > 0)
        qsort(remarks, table->remarks.count, sizeof *remarks, compare_remarks);
    for (size_t first = 0, end = 0; !table->failed && first < table->remarks.count; first = end) {
        size_t labels = 0;
        bool verbatim = true;

        for (; end < table->remarks.count && compare_gists(&remarks[first], &remarks[end]) == 0;
             end++) {
            verbatim &=
                span_equal(buffer_span(&remarks[first].text), buffer_span(&remarks[end].text));
            if (end == first || remarks[end].host != remarks[end - 1].host)
                table->labels[labels++] = table->hosts[remarks[end].host].label;
        }
        add_row(table, remarks[first].word, labels,
                buffer_text(verbatim ? &remarks[first].text : &remarks[first].gist));
    }
    for (; table->remarks.count > 0; table->remarks.count--) {
        buffer_free(&remarks[table->remarks.count - 1].text);
        buffer_free(&remarks[table->remarks.count - 1].gist);
    }
}

static void table_free(struct table *table)
{
    free(table->remarks.items);
    free(table->labels);
    buffer_free(&table->rows);
}

static void describe_success(struct buffer *text, const struct job_request *request,
                             const struct job_result *result, double seconds, uint64_t new_bytes)
{
    struct phrase size = format_size(result->bytes), time = format_duration(seconds);

    if (request->kind == JOB_CLEAN)
        buffer_printf(text, "cleaned in %s", time.text);
    else if (request->kind == JOB_RUN)
        buffer_printf(text, "%s exited with status 0 within %s",
                      request->ranks_per_host > 1 ? "all ranks" : request->command.items[0],
                      time.text);
    else if (request->sums_to_check)
        buffer_printf(text, "all checksums match, checked in %s", time.text);
    else if (request->kind == JOB_VERIFY)
        buffer_printf(text, "%s match, checked in %s", size.text, time.text);
    else if (request->dry_run)
        buffer_printf(text, "%s compared in %s; a dry run, so nothing was changed", size.text,
                      time.text);
    else if (request->kind == JOB_PUSH && new_bytes < result->bytes)
        buffer_printf(text, "%s in %s, of which %s had to be sent", size.text, time.text,
                      format_size(new_bytes).text);
    else
        buffer_printf(text, "%s in %s, %s each", size.text, time.text,
                      format_rate((double)result->bytes / seconds).text);
}

static bool fared_alike(const struct host_result *left, const struct host_result *right)
{
    return left->status == right->status && left->slow == right->slow &&
           strcmp(left->transport, right->transport) == 0;
}

/* One line for the host at `first` and all after it that fared alike, which it marks as `shown`. */
static void add_success(struct table *table, const struct job_request *request,
                        const struct job_result *result, size_t first, bool *shown)
{
    const struct host_result *model = &result->hosts[first];
    struct buffer text = {0};
    uint64_t new_bytes = 0;
    double seconds = 0;
    size_t count = 0;

    for (size_t i = first; i < result->host_count; i++) {
        if (!fared_alike(model, &result->hosts[i]))
            continue;
        shown[i] = true;
        table->labels[count++] = table->hosts[i].label;
        seconds = MAX(seconds, result->hosts[i].seconds);
        new_bytes = MAX(new_bytes, result->hosts[i].new_bytes);
    }
    describe_success(&text, request, result, seconds, new_bytes);
    if (model->slow)
        buffer_printf(&text, " (slow, so served apart from the others)");
    else if (request->kind == JOB_PIPE || (request->kind == JOB_PUSH && !request->dry_run))
        buffer_printf(&text, " (%s over %s)", schedule_get(result->schedule)->name,
                      model->transport);
    add_row(table, "ok", count, buffer_text(&text));
    buffer_free(&text);
}

static void add_successes(struct table *table, const struct job_request *request,
                          const struct job_result *result)
{
    bool *shown = calloc(result->host_count + 1, sizeof *shown);

    table->failed |= !shown;
    for (int slow = 0; shown && slow < 2; slow++)
        for (size_t i = 0; i < result->host_count; i++)
            if (!shown[i] && result->hosts[i].status == HOST_OK && result->hosts[i].slow == slow)
                add_success(table, request, result, i, shown);
    free(shown);
}

static void add_sharers(struct table *table, const struct job_result *result)
{
    struct error text;

    for (size_t i = 0; i < result->host_count; i++) {
        if (result->hosts[i].status != HOST_OK || !result->hosts[i].written_by)
            continue;
        error_set(&text, "DEST is shared with %s, so it was written once",
                  result->hosts[i].written_by);
        add_remark(table, "note", i, text.text);
    }
    fold_remarks(table);
}

static void add_problems(struct table *table, const struct job_request *request,
                         const struct job_result *result)
{
    static const char *const switches[] = {[SWITCHED_NO] = "it has not switched",
                                           [SWITCHED_YES] = "it had switched",
                                           [SWITCHED_UNKNOWN] = "it may or may not have switched"};
    struct buffer text = {0};
    bool some_switched = false;

    for (size_t i = 0; i < result->host_count; i++)
        some_switched |= result->hosts[i].switched != SWITCHED_NO;
    for (size_t i = 0; i < result->host_count; i++) {
        const struct host_result *host = &result->hosts[i];

        text.length = 0;
        if (host->status == HOST_FAILED) {
            put_raw(&text, host->error.data, host->error.length);
            if (request->atomic && some_switched)
                buffer_printf(&text, "; %s", switches[host->switched]);
            add_remark(table, "failed", i, buffer_text(&text));
        }
        text.length = 0;
        if (host->damaged > 0) {
            buffer_printf(&text,
                          "%" PRIu32 " block%s arrived damaged, and had to be asked for again",
                          host->damaged, host->damaged == 1 ? "" : "s");
            add_remark(table, "note", i, buffer_text(&text));
        }
    }
    buffer_free(&text);
    fold_remarks(table);
}

static void describe_finding(struct buffer *text, const struct finding *finding, bool dry_run)
{
    struct reader ranges = reader_over(finding->ranges);

    buffer_printf(text, "%s", finding->path);
    if (dry_run && finding->kind == FINDING_EXTRA)
        return;
    buffer_printf(text, ": %s",
                  finding->kind == FINDING_WRONG_KIND ? "wrong kind" : finding_name(finding->kind));
    if (*finding->detail)
        buffer_printf(text, " (%s)", finding->detail);
    for (size_t shown = 0; ranges.left > 0 && shown < RANGES_SHOWN; shown++) {
        struct segment range = get_segment(&ranges);

        buffer_printf(text, "%s%" PRIu64 "-%" PRIu64, shown ? ", " : " in bytes ", range.offset,
                      range.offset + MAX(range.length, 1) - 1);
    }
    if (ranges.left > 0)
        buffer_printf(text, " and %zu more ranges", ranges.left / sizeof(struct segment));
}

static void add_findings(struct table *table, const struct job_request *request,
                         const struct findings *findings)
{
    struct buffer text = {0};

    for (size_t index = 0; index < findings_count(findings); index++) {
        struct finding finding = findings_get(findings, index);
        size_t count = 0;

        for (size_t host = 0; host < table->host_count; host++)
            if (findings_has(findings, index, host))
                table->labels[count++] = table->hosts[host].label;
        text.length = 0;
        describe_finding(&text, &finding, request->dry_run);
        add_row(table,
                !request->dry_run               ? "differs"
                : finding.kind == FINDING_EXTRA ? "remove"
                                                : "send",
                count, buffer_text(&text));
    }
    table->failed |= text.failed;
    buffer_free(&text);
}

static void put_rows(struct buffer *text, const struct table *table)
{
    size_t width = 0;

    for (struct reader rows = reader_over(buffer_span(&table->rows)); rows.left > 0;
         get_string(&rows)) {
        get_string(&rows);
        size_t length = strlen(get_string(&rows));
        width = length <= HOST_COLUMN_MAX ? MAX(width, length) : width;
    }
    for (struct reader rows = reader_over(buffer_span(&table->rows)); rows.left > 0;) {
        buffer_printf(text, "%-7s ", get_string(&rows));
        buffer_printf(text, "%-*s  ", (int)width, get_string(&rows));
        put_printable(text, span_of(get_string(&rows)));
        put_u8(text, '\n');
    }
    text->failed |= table->failed || table->rows.failed;
}

void put_summary(struct buffer *text, const struct options *options,
                 const struct job_result *result, struct buffer *successes)
{
    struct table table = table_create(options->job.hosts, result->host_count);

    if (!table.failed) {
        if (!options->quiet && successes) {
            for (size_t i = 0; i < result->host_count; i++)
                if (result->hosts[i].status == HOST_OK)
                    add_remark(&table, "ok", i, buffer_text(&successes[i]));
            fold_remarks(&table);
        } else if (!options->quiet) {
            add_successes(&table, &options->job, result);
            add_sharers(&table, result);
        }
        add_findings(&table, &options->job, &result->findings);
        add_problems(&table, &options->job, result);
    }
    put_rows(text, &table);
    table_free(&table);
}

void say_warnings(const struct job_result *result, const struct host *hosts)
{
    struct table table = table_create(hosts, result->host_count);

    for (size_t i = 0; i < result->host_count; i++)
        for (struct reader warnings = reader_over(buffer_span(&result->hosts[i].warnings));
             warnings.left > 0;)
            add_remark(&table, "warning", i, get_string(&warnings));
    fold_remarks(&table);
    for (struct reader rows = reader_over(buffer_span(&table.rows)); rows.left > 0;) {
        const char *word = get_string(&rows), *labels = get_string(&rows);

        say("%s: %s: %s", word, labels, get_string(&rows));
    }
    table_free(&table);
}
