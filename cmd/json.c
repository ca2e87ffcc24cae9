#include "cmd/json.h"

static const char *status_name(enum host_status status)
{
    return status == HOST_OK ? "ok" : status == HOST_DIFFERS ? "differs" : "failed";
}

/* jansson's builders give NULL when memory runs out, and take NULL as a failure. */
struct builder {
    bool failed;
};

static void set(struct builder *builder, json_t *object, const char *key, json_t *value)
{
    builder->failed |= json_object_set_new(object, key, value) != 0;
}

static void append(struct builder *builder, json_t *array, json_t *value)
{
    builder->failed |= json_array_append_new(array, value) != 0;
}

json_t *json_text(struct span raw)
{
    struct buffer text = {0};

    put_utf8(&text, raw);
    json_t *value = json_string(buffer_text(&text));
    buffer_free(&text);
    return value;
}

static json_t *count_value(uint64_t count)
{
    return json_integer((json_int_t)MIN(count, INT64_MAX));
}

static json_t *describe_ranks(struct builder *builder, size_t first_rank,
                              const struct host_result *host)
{
    struct reader statuses = reader_over(buffer_span(&host->rank_statuses));
    json_t *ranks = json_array();

    for (size_t rank = first_rank; statuses.left > 0; rank++) {
        int status = get_u16(&statuses) - 1;

        append(builder, ranks,
               json_pack("{soso}", "rank", count_value(rank), "exit_status",
                         status < 0 ? json_null() : json_integer(status)));
    }
    return ranks;
}

static json_t *describe_host(struct builder *builder, const struct job_request *request,
                             size_t index, const struct host_result *host)
{
    json_t *object = json_object(), *warnings = json_array();

    set(builder, object, "host", json_string(request->hosts[index].label));
    set(builder, object, "status", json_string(status_name(host->status)));
    set(builder, object, "transport", json_text(span_of(host->transport)));
    if (host->status != HOST_OK)
        set(builder, object, "error",
            json_text(host->status == HOST_DIFFERS ? span_of("the copy differs")
                                                   : buffer_span(&host->error)));
    set(builder, object, "seconds", json_real(host->seconds));
    set(builder, object, "bytes_sent", count_value(host->new_bytes));
    set(builder, object, "damaged_blocks", count_value(host->damaged));
    if (host->written_by)
        set(builder, object, "written_by", json_string(host->written_by));
    set(builder, object, "slow", json_boolean(host->slow));
    if (host->exit_status >= 0)
        set(builder, object, "exit_status", json_integer(host->exit_status));
    if (request->kind == JOB_RUN)
        set(builder, object, "ranks",
            describe_ranks(builder, index * request->ranks_per_host, host));
    if (request->atomic)
        set(builder, object, "switched",
            host->switched == SWITCHED_UNKNOWN ? json_null()
                                               : json_boolean(host->switched == SWITCHED_YES));
    for (struct reader reader = reader_over(buffer_span(&host->warnings)); reader.left > 0;)
        append(builder, warnings, json_text(span_of(get_string(&reader))));
    set(builder, object, "warnings", warnings);
    return object;
}

static json_t *describe_finding(struct builder *builder, const struct job_request *request,
                                const struct findings *findings, size_t index)
{
    struct finding finding = findings_get(findings, index);
    json_t *object = json_object(), *ranges = json_array(), *hosts = json_array();

    set(builder, object, "path", json_text(span_of(finding.path)));
    set(builder, object, "kind", json_string(finding_name(finding.kind)));
    if (*finding.detail)
        set(builder, object, "detail", json_text(span_of(finding.detail)));
    for (struct reader reader = reader_over(finding.ranges); reader.left > 0;) {
        struct segment range = get_segment(&reader);

        append(builder, ranges,
               json_pack("{soso}", "offset", count_value(range.offset), "length",
                         count_value(range.length)));
    }
    set(builder, object, "ranges", ranges);
    for (size_t host = 0; host < findings->host_count; host++)
        if (findings_has(findings, index, host))
            append(builder, hosts, json_string(request->hosts[host].label));
    set(builder, object, "hosts", hosts);
    return object;
}

static int put_piece(const char *piece, size_t length, void *text)
{
    put_raw(text, piece, length);
    return 0;
}

void put_json_line(struct buffer *text, json_t *value)
{
    text->failed |=
        json_dump_callback(value, put_piece, text, JSON_ENSURE_ASCII | JSON_REAL_PRECISION(9)) != 0;
    put_u8(text, '\n');
    json_decref(value);
}

json_t *describe_job(const struct job_request *request, const struct job_result *result,
                     int exit_status)
{
    struct builder builder = {false};
    json_t *root = json_object(), *hosts = json_array(), *findings = json_array();

    set(&builder, root, "ok", json_boolean(exit_status == 0));
    if (result->source_failed)
        set(&builder, root, "error", json_text(span_of(result->source_error.text)));
    set(&builder, root, "bytes", count_value(result->bytes));
    set(&builder, root, "seconds", json_real(result->seconds));
    set(&builder, root, "schedule",
        json_string(result->block_size ? schedule_get(result->schedule)->name : "none"));
    set(&builder, root, "block_size", count_value(result->block_size));
    for (size_t i = 0; i < result->host_count; i++)
        append(&builder, hosts, describe_host(&builder, request, i, &result->hosts[i]));
    set(&builder, root, "hosts", hosts);
    for (size_t i = 0; i < findings_count(&result->findings); i++)
        append(&builder, findings, describe_finding(&builder, request, &result->findings, i));
    set(&builder, root, "findings", findings);

    if (!builder.failed)
        return root;
    json_decref(root);
    return NULL;
}
