#include "cmd/differences.h"

#include <inttypes.h>
#include <string.h>

#include "files/manifest.h"

enum {
    RANGES_SHOWN = 8,
    PATHS_SHOWN = 20,
};

/* What a row says of its path. The first three have lists that may be cut. */
enum row_kind {
    ROW_DIFFERS,
    ROW_MENDED,
    ROW_LOST,
    CUT_LISTS,
    ROW_MOST = CUT_LISTS, /* It belongs to the list of ROW_DIFFERS. */
    ROW_SEND,
    ROW_REMOVE,
    ROW_REMOVED,
};

static const char *const words[] = {
    [ROW_DIFFERS] = "differs", [ROW_MENDED] = "mended", [ROW_LOST] = "lost",
    [ROW_MOST] = "most",       [ROW_SEND] = "send",     [ROW_REMOVE] = "remove",
    [ROW_REMOVED] = "removed"};

/* The paths of one kind of row. A path may have several rows, which follow each other. */
struct path_list {
    size_t paths;
    const char *last_path;
    size_t *rows_cut; /* For each host, the number of its rows that have been left out. */
};

struct differences {
    struct table *table;
    const struct job_request *request;
    const struct job_result *result;
    size_t paths_shown;
    struct path_list lists[CUT_LISTS];
};

static void describe_finding(struct buffer *text, const struct finding *finding, bool dry_run)
{
    struct reader ranges = reader_over(finding->ranges);

    buffer_printf(text, "%s", finding->path);
    if (finding->kind == FINDING_REMOVED || (dry_run && finding->kind == FINDING_EXTRA))
        return;
    if (finding->kind == FINDING_VERSION || finding->kind == FINDING_MOST ||
        finding->kind == FINDING_LOST) {
        buffer_printf(text, ": %s", *finding->detail ? finding->detail : "no other host has it");
        return;
    }
    buffer_printf(text, ": %s",
                  finding->kind == FINDING_WRONG_KIND ? "wrong kind" : finding_name(finding->kind));
    if (*finding->detail)
        buffer_printf(text, " (%s)", finding->detail);
    for (size_t shown = 0; ranges.left > 0 && shown < RANGES_SHOWN; shown++) {
        struct segment range = segment_get(&ranges);

        buffer_printf(text, "%s%" PRIu64 "-%" PRIu64, shown ? ", " : " in bytes ", range.offset,
                      range.offset + MAX(range.length, 1) - 1);
    }
    if (ranges.left > 0)
        buffer_printf(text, " and %zu more ranges", ranges.left / sizeof(struct segment));
}

static enum row_kind row_kind_of(const struct job_request *request, enum finding_kind kind)
{
    if (kind == FINDING_MOST)
        return ROW_MOST;
    if (kind == FINDING_REMOVED)
        return ROW_REMOVED;
    if (request->kind == JOB_VERIFY || request->kind == JOB_COMPARE || kind == FINDING_VERSION)
        return ROW_DIFFERS;
    if (kind == FINDING_LOST)
        return ROW_LOST;
    if (!request->dry_run)
        return ROW_MENDED;
    return kind == FINDING_EXTRA ? ROW_REMOVE : ROW_SEND;
}

/* Counts the path in the list of its kind of row, and returns whether that list is full. */
static bool is_cut(struct differences *self, enum row_kind kind, const char *path)
{
    if (kind > ROW_MOST)
        return false;

    struct path_list *list = &self->lists[kind == ROW_MOST ? ROW_DIFFERS : kind];
    list->paths += !list->last_path || strcmp(list->last_path, path) != 0;
    list->last_path = path;
    return list->paths > self->paths_shown;
}

/* Adds the row of a finding for those of its hosts for which it is a row of this kind. */
static void add_row(struct differences *self, size_t index, enum row_kind kind)
{
    const struct job_result *result = self->result;
    struct finding finding = findings_get(&result->findings, index);
    bool is_mending = row_kind_of(self->request, finding.kind) == ROW_MENDED;
    struct buffer text = {0};

    for (size_t host = 0; host < result->host_count; host++) {
        /* What a repair has found on a host that then failed has not been mended. */
        if (!findings_has(&result->findings, index, host) ||
            (is_mending && (result->hosts[host].status == HOST_FAILED) != (kind == ROW_DIFFERS)))
            continue;
        if (!is_cut(self, kind, finding.path))
            table_add_host(self->table, host);
        else if (kind != ROW_MOST)
            self->lists[kind].rows_cut[host]++;
    }
    if (self->table->labels.count == 0)
        return;
    describe_finding(&text, &finding, self->request->dry_run);
    table_add_row(self->table, words[kind], buffer_text(&text));
    self->table->failed |= text.failed;
    buffer_free(&text);
}

/* These rows have a word of their own, so that a script does not take their text for a path. */
static void add_counts_of_rest(struct differences *self, enum row_kind kind)
{
    static const char *const adjectives[CUT_LISTS] = {
        [ROW_DIFFERS] = "differing", [ROW_MENDED] = "mended", [ROW_LOST] = "lost"};

    for (size_t host = 0; host < self->result->host_count; host++) {
        size_t count = self->lists[kind].rows_cut[host];

        if (count > 0)
            table_remark(self->table, "more", host,
                         "%zu more %s path%s, which -v or --json would list", count,
                         adjectives[kind], count == 1 ? "" : "s");
    }
    table_fold_remarks(self->table);
}

/* Returns what the user can do about a finding of this kind, or NULL. */
static const char *advice_for(const struct job_request *request, enum finding_kind kind)
{
    if (kind != FINDING_VERSION || request->kind == JOB_COMPARE)
        return NULL;
    if (request->kind == JOB_GATHER)
        return "paths that differ were left out; without --merge, each host's version is fetched";
    /* Repair is no cure here: a shard that was saved anew is outvoted by its older copies. */
    if (request->kind == JOB_ALLGATHER)
        return "paths that differ were left as they are; remove the versions that you do not want, "
               "and run this again";
    return "paths that differ were left as they are, since repair needs more than half of all "
           "hosts to agree, or --sums, and deletes nothing";
}

static void add_advice(const struct differences *self)
{
    const struct findings *findings = &self->result->findings;
    size_t missing_everywhere = 0, count = findings_count(findings);
    const char *advice = NULL;

    for (size_t index = 0; index < count; index++) {
        enum finding_kind kind = findings_get(findings, index).kind;
        size_t hosts = 0;

        while (kind == FINDING_MISSING && hosts < findings->host_count &&
               findings_has(findings, index, hosts))
            hosts++;
        missing_everywhere += hosts == findings->host_count;
        advice = advice ? advice : advice_for(self->request, kind);
    }
    if (self->request->sums_to_check && count > 1 && missing_everywhere == count)
        advice =
            "if these files are elsewhere, give as DEST the folder that their names start from";
    for (size_t host = 0; advice && host < findings->host_count; host++)
        if (self->result->hosts[host].status == HOST_DIFFERS)
            table_remark(self->table, "note", host, "%s", advice);
    table_fold_remarks(self->table);
}

void differences_add_rows(struct table *table, const struct options *options,
                          const struct job_result *result)
{
    struct differences self = {
        .table = table,
        .request = &options->job,
        .result = result,
        .paths_shown = options->verbose || options->job.dry_run ? SIZE_MAX : PATHS_SHOWN};
    size_t *rows_cut = calloc(CUT_LISTS * result->host_count + 1, sizeof *rows_cut);

    if (!rows_cut) {
        table->failed = true;
        return;
    }
    for (enum row_kind kind = 0; kind < CUT_LISTS; kind++)
        self.lists[kind].rows_cut = rows_cut + kind * result->host_count;
    for (size_t index = 0; index < findings_count(&result->findings); index++) {
        enum row_kind kind = row_kind_of(self.request, findings_get(&result->findings, index).kind);

        add_row(&self, index, kind);
        if (kind == ROW_MENDED)
            add_row(&self, index, ROW_DIFFERS);
    }
    for (enum row_kind kind = 0; kind < CUT_LISTS; kind++)
        add_counts_of_rest(&self, kind);
    if (!options->quiet)
        add_advice(&self);
    free(rows_cut);
}
