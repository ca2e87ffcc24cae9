#include "cmd/probe/probe_report.h"

#include <string.h>

#include "base/format.h"
#include "cmd/report.h"

/* A link is slow below this share of the usual rate. */
#define SLOW_SHARE 0.5

struct probed_link {
    size_t from; /* A rank at first. evaluate_links turns it into a host's index. */
    size_t to;
    double rate;
    double latency;
    bool slow;
};

struct link_count {
    size_t links;
    size_t slow;
};

struct probed_host {
    json_t *fields; /* All that it has printed except measurements, merged into one object. */
    struct link_count in, out;
    double rate;      /* The rate of its best link, which no slow host holds back. */
    double slow_rate; /* The rate of the best of its slow links. */
    bool slow;
};

struct probe_report {
    const struct options *options;
    size_t host_count;
    struct probed_host *hosts;
    struct buffer *successes; /* For each host, the text of its row in the summary. */
    size_t *hosts_by_rank;
    ARRAY(struct probed_link) links;
    double usual_rate;
    double usual_latency;
    bool failed;
};

struct probe_report *probe_create(const struct options *options, struct error *error)
{
    struct probe_report *report = memory_allocate(1, sizeof *report, error);
    size_t count = options->hosts.hosts.count;

    if (report && (report->hosts = memory_allocate(count, sizeof *report->hosts, error)) &&
        (report->successes = memory_allocate(count, sizeof *report->successes, error)) &&
        (report->hosts_by_rank = memory_allocate(count, sizeof *report->hosts_by_rank, error))) {
        report->options = options;
        report->host_count = count;
        for (size_t i = 0; i < count; i++)
            report->hosts[i].fields = json_object();
        return report;
    }
    probe_destroy(report);
    return NULL;
}

void probe_destroy(struct probe_report *report)
{
    if (!report)
        return;
    for (size_t i = 0; report->hosts && report->successes && i < report->host_count; i++) {
        json_decref(report->hosts[i].fields);
        buffer_free(&report->successes[i]);
    }
    free(report->hosts);
    free(report->successes);
    free(report->hosts_by_rank);
    free(report->links.items);
    free(report);
}

static void take_line(struct probe_report *report, size_t host, json_t *line)
{
    struct probed_link link = {.to = host};
    struct error error;
    int rank;

    if (json_unpack(line, "{si sF sF}", "from", &rank, "bytes_per_second", &link.rate, "latency",
                    &link.latency) == 0) {
        link.from = (size_t)rank;
        report->failed |=
            link.from >= report->host_count || !ARRAY_PUSH(&report->links, link, &error);
        return;
    }
    if (json_unpack(line, "{si}", "rank", &rank) == 0 && (size_t)rank < report->host_count)
        report->hosts_by_rank[rank] = host;
    report->failed |= json_object_update(report->hosts[host].fields, line) != 0;
}

void probe_take(struct probe_report *report, size_t host, struct span lines)
{
    json_error_t parsed;

    /* Only a newline follows the last object. */
    for (size_t at = 0; !report->failed && at + 1 < lines.length; at += (size_t)parsed.position) {
        json_t *line = json_loadb((const char *)lines.data + at, lines.length - at,
                                  JSON_DISABLE_EOF_CHECK, &parsed);

        take_line(report, host, line);
        json_decref(line);
    }
}

static int by_rate(const void *left_link, const void *right_link)
{
    const struct probed_link *left = left_link, *right = right_link;

    return (left->rate > right->rate) - (left->rate < right->rate);
}

static int by_latency(const void *left_link, const void *right_link)
{
    const struct probed_link *left = left_link, *right = right_link;

    return (left->latency > right->latency) - (left->latency < right->latency);
}

static int by_ends(const void *left_link, const void *right_link)
{
    const struct probed_link *left = left_link, *right = right_link;

    return left->from == right->from ? number_compare(left->to, right->to)
                                     : number_compare(left->from, right->from);
}

static void count_link(struct probed_host *probed, struct link_count *tally,
                       const struct probed_link *link)
{
    tally->links++;
    tally->slow += link->slow;
    probed->rate = MAX(probed->rate, link->rate);
    if (link->slow)
        probed->slow_rate = MAX(probed->slow_rate, link->rate);
}

/* The usual rate is the upper quartile, since among few hosts a slow one has most links. */
static void evaluate_links(struct probe_report *report)
{
    struct probed_link *links = report->links.items;
    size_t count = report->links.count;

    if (count == 0)
        return;
    qsort(links, count, sizeof *links, by_latency);
    report->usual_latency = links[count / 2].latency;
    qsort(links, count, sizeof *links, by_rate);
    report->usual_rate = links[count * 3 / 4].rate;
    for (struct probed_link *link = links; link < links + count; link++) {
        link->from = report->hosts_by_rank[link->from];
        link->slow = link->rate < SLOW_SHARE * report->usual_rate;
        count_link(&report->hosts[link->from], &report->hosts[link->from].out, link);
        count_link(&report->hosts[link->to], &report->hosts[link->to].in, link);
    }
    qsort(links, count, sizeof *links, by_ends);
}

/*
 * A host is slow if all its links are, or all of several in one direction. A single slow link among
 * good ones does not tell which end is at fault.
 */
static bool is_slow(const struct probed_host *probed)
{
    struct link_count in = probed->in, out = probed->out;

    return (in.slow > 1 && in.slow == in.links) || (out.slow > 1 && out.slow == out.links) ||
           (in.slow + out.slow > 0 && in.slow + out.slow == in.links + out.links);
}

static const char *text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));

    return text ? text : "";
}

/* Addresses are left out, so that hosts which are alike share a line. */
static void put_facts(struct buffer *text, const json_t *facts)
{
    const json_t *ports = json_object_get(facts, "rdma_ports"),
                 *memlock = json_object_get(facts, "memlock"), *item;
    const char *last = "";
    size_t i;

    json_array_foreach (json_object_get(facts, "interfaces"), i, item) {
        json_int_t megabits = json_integer_value(json_object_get(item, "megabits"));

        if (strcmp(last, text_at(item, "name")) == 0)
            continue;
        last = text_at(item, "name");
        buffer_printf(text, "%s%s", i ? ", " : "", last);
        if (megabits > 0)
            buffer_printf(text, " at %g Gbit/s", (double)megabits / 1000);
    }
    buffer_printf(text, "; %s", json_array_size(ports) ? "RDMA on " : "no RDMA device");
    json_array_foreach (ports, i, item)
        buffer_printf(text, "%s%s:%d%s", i ? ", " : "", text_at(item, "device"),
                      (int)json_integer_value(json_object_get(item, "port")),
                      json_is_true(json_object_get(item, "active")) ? "" : " (down)");
    buffer_printf(text, "; memlock %s",
                  json_is_integer(memlock) ? format_size((uint64_t)json_integer_value(memlock)).text
                                           : "unlimited");
}

bool probe_evaluate(struct probe_report *report, struct job_result *result)
{
    evaluate_links(report);
    for (size_t i = 0; i < result->host_count; i++) {
        struct probed_host *probed = &report->hosts[i];
        struct host_result *host = &result->hosts[i];

        host->slow = probed->slow = is_slow(probed);
        put_facts(&report->successes[i], json_object_get(probed->fields, "facts"));
        if (host->status != HOST_FAILED)
            continue;
        if (*text_at(probed->fields, "error")) {
            host->error.length = 0;
            buffer_printf(&host->error, "%s", text_at(probed->fields, "error"));
        }
        /* The library's errors name ranks, so the user must be able to tell whose they are. */
        if (json_object_get(probed->fields, "rank"))
            buffer_printf(&host->error, " (this is rank %d)",
                          (int)json_integer_value(json_object_get(probed->fields, "rank")));
    }
    return !report->failed;
}

static const char *label_of(const struct probe_report *report, size_t host)
{
    return report->options->job.hosts[host].label;
}

static const char *shade(const struct probe_report *report, const struct probed_link *link)
{
    double share = link->rate / report->usual_rate;

    return share >= 0.85 ? "██" : share >= SLOW_SHARE ? "▓▓" : share >= 0.2 ? "▒▒" : "░░";
}

/* The links must be sorted by their ends. */
static void put_grid(struct buffer *text, const struct probe_report *report)
{
    const struct probed_link *link = report->links.items, *end = link + report->links.count;
    int width = (int)strlen("from \\ to");

    for (size_t host = 0; host < report->host_count; host++)
        width = MAX(width, (int)strlen(label_of(report, host)));
    buffer_printf(text, "\n    %-*s", width, "from \\ to");
    for (size_t to = 0; to < report->host_count; to++)
        buffer_printf(text, " %2zu", (to + 1) % 100);
    for (size_t from = 0; from < report->host_count; from++) {
        buffer_printf(text, "\n%3zu %-*s", from + 1, width, label_of(report, from));
        for (size_t to = 0; to < report->host_count; to++)
            buffer_printf(text, " %s",
                          link < end && link->from == from && link->to == to ? shade(report, link++)
                                                                             : " -");
    }
    buffer_printf(text,
                  "\n    ██ from 85%% of the usual rate, ▓▓ from 50%%, ▒▒ from 20%%, ░░ less\n");
}

static void put_slow(struct buffer *text, const struct probe_report *report)
{
    for (size_t host = 0; host < report->host_count; host++)
        if (report->hosts[host].slow)
            buffer_printf(text, "slow    %s  %s\n", label_of(report, host),
                          format_rate(report->hosts[host].slow_rate).text);
    for (size_t i = 0; i < report->links.count; i++) {
        const struct probed_link *link = &report->links.items[i];

        if (link->slow && !report->hosts[link->from].slow && !report->hosts[link->to].slow)
            buffer_printf(text, "slow    the link from %s to %s  %s\n",
                          label_of(report, link->from), label_of(report, link->to),
                          format_rate(link->rate).text);
    }
}

void probe_put_summary(struct buffer *text, const struct probe_report *report,
                       const struct job_result *result)
{
    const struct traffic *traffic = &report->options->traffic;

    report_put_summary(text, report->options, result, report->successes);
    if (!report->options->quiet && report->links.count > 0) {
        if (traffic->pattern == PATTERN_MESH)
            put_grid(text, report);
        buffer_printf(text, "\n%s of %u messages of %s: usually %s a link",
                      pattern_name(traffic->pattern), traffic->iterations,
                      format_size(traffic->size).text, format_rate(report->usual_rate).text);
        if (traffic->pattern != PATTERN_BROADCAST)
            buffer_printf(text, ", latency %.0f µs", report->usual_latency * 1e6);
        buffer_printf(text, "\n");
    }
    put_slow(text, report);
}

static json_t *describe_link(const struct probe_report *report, const struct probed_link *link)
{
    bool has_latency = report->options->traffic.pattern != PATTERN_BROADCAST;

    return json_pack("{ss ss sf so sb}", "from", label_of(report, link->from), "to",
                     label_of(report, link->to), "bytes_per_second", link->rate, "latency",
                     has_latency ? json_real(link->latency) : json_null(), "slow", link->slow);
}

json_t *probe_describe(const struct probe_report *report, json_t *job)
{
    const struct traffic *traffic = &report->options->traffic;
    json_t *links = json_array(), *host;
    size_t i;

    json_array_foreach (json_object_get(job, "hosts"), i, host) {
        const struct probed_host *probed = &report->hosts[i];
        json_t *facts = json_object_get(probed->fields, "facts");

        if ((facts && json_object_update(host, facts) != 0) ||
            (probed->rate > 0 &&
             json_object_set_new(host, "bytes_per_second", json_real(probed->rate)) != 0)) {
            json_decref(links);
            json_decref(job);
            return NULL;
        }
    }
    for (i = 0; i < report->links.count; i++)
        links = json_with_item(links, describe_link(report, &report->links.items[i]));
    job = json_with_field(job, "pattern", json_string(pattern_name(traffic->pattern)));
    job = json_with_field(job, "method", json_string(traffic->rma ? "rma" : "msg"));
    return json_with_field(job, "links", links);
}
