#include "cmd/probe/probe_report.h"

#include <string.h>

#include "base/format.h"
#include "cmd/report.h"

/* A link is slow below this share of the usual rate. */
#define SLOW_SHARE 0.5

struct link {
    size_t from; /* a rank, until all hosts have told theirs */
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
    json_t *told; /* all its lines but the measurements, in one object */
    struct link_count in, out;
    double rate; /* of its best link, which no other host holds back */
    bool slow;
};

struct probe_report {
    const struct options *options;
    size_t host_count;
    struct probed_host *hosts;
    struct buffer *successes;
    size_t *hosts_by_rank;
    ARRAY(struct link) links;
    double usual_rate;
    double usual_latency;
    bool failed;
};

struct probe_report *probe_create(const struct options *options, struct error *error)
{
    struct probe_report *probe = memory_allocate(1, sizeof *probe, error);
    size_t count = options->hosts.hosts.count;

    if (probe && (probe->hosts = memory_allocate(count, sizeof *probe->hosts, error)) &&
        (probe->successes = memory_allocate(count, sizeof *probe->successes, error)) &&
        (probe->hosts_by_rank = memory_allocate(count, sizeof *probe->hosts_by_rank, error))) {
        probe->options = options;
        probe->host_count = count;
        for (size_t i = 0; i < count; i++)
            probe->hosts[i].told = json_object();
        return probe;
    }
    probe_destroy(probe);
    return NULL;
}

void probe_destroy(struct probe_report *probe)
{
    if (!probe)
        return;
    for (size_t i = 0; probe->hosts && probe->successes && i < probe->host_count; i++) {
        json_decref(probe->hosts[i].told);
        buffer_free(&probe->successes[i]);
    }
    free(probe->hosts);
    free(probe->successes);
    free(probe->hosts_by_rank);
    free(probe->links.items);
    free(probe);
}

static void take_line(struct probe_report *probe, size_t host, json_t *line)
{
    struct link link = {.to = host};
    struct error error;
    int rank;

    if (json_unpack(line, "{si sF sF}", "from", &rank, "bytes_per_second", &link.rate, "latency",
                    &link.latency) == 0) {
        link.from = (size_t)rank;
        probe->failed |= link.from >= probe->host_count || !ARRAY_PUSH(&probe->links, link, &error);
        return;
    }
    if (json_unpack(line, "{si}", "rank", &rank) == 0 && (size_t)rank < probe->host_count)
        probe->hosts_by_rank[rank] = host;
    probe->failed |= json_object_update(probe->hosts[host].told, line) != 0;
}

void probe_take(struct probe_report *probe, size_t host, struct span lines)
{
    json_error_t parsed;

    /* Only a newline follows the last object. */
    for (size_t at = 0; !probe->failed && at + 1 < lines.length; at += (size_t)parsed.position) {
        json_t *line = json_loadb((const char *)lines.data + at, lines.length - at,
                                  JSON_DISABLE_EOF_CHECK, &parsed);

        take_line(probe, host, line);
        json_decref(line);
    }
}

static int compare_reals(double left, double right)
{
    return (left > right) - (left < right);
}

static int by_rate(const void *left, const void *right)
{
    return compare_reals(((const struct link *)left)->rate, ((const struct link *)right)->rate);
}

static int by_latency(const void *left, const void *right)
{
    return compare_reals(((const struct link *)left)->latency,
                         ((const struct link *)right)->latency);
}

static int by_ends(const void *left_link, const void *right_link)
{
    const struct link *left = left_link, *right = right_link;

    return left->from == right->from ? number_compare(left->to, right->to)
                                     : number_compare(left->from, right->from);
}

static void count_link(struct probed_host *probed, struct link_count *tally,
                       const struct link *link)
{
    tally->links++;
    tally->slow += link->slow;
    probed->rate = MAX(probed->rate, link->rate);
}

/* The upper quartile is the usual rate, since among few hosts a slow one has most of the links. */
static void judge_links(struct probe_report *probe)
{
    struct link *links = probe->links.items;
    size_t count = probe->links.count;

    if (count == 0)
        return;
    qsort(links, count, sizeof *links, by_latency);
    probe->usual_latency = links[count / 2].latency;
    qsort(links, count, sizeof *links, by_rate);
    probe->usual_rate = links[count * 3 / 4].rate;
    for (struct link *link = links; link < links + count; link++) {
        link->from = probe->hosts_by_rank[link->from];
        link->slow = link->rate < SLOW_SHARE * probe->usual_rate;
        count_link(&probe->hosts[link->from], &probe->hosts[link->from].out, link);
        count_link(&probe->hosts[link->to], &probe->hosts[link->to].in, link);
    }
    qsort(links, count, sizeof *links, by_ends);
}

/* One slow link of several does not tell which end is at fault. */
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

/* Without addresses, so that hosts which are alike share a line. */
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

bool probe_judge(struct probe_report *probe, struct job_result *result)
{
    judge_links(probe);
    for (size_t i = 0; i < result->host_count; i++) {
        struct probed_host *probed = &probe->hosts[i];
        struct host_result *host = &result->hosts[i];

        host->slow = probed->slow = is_slow(probed);
        put_facts(&probe->successes[i], json_object_get(probed->told, "facts"));
        if (host->status != HOST_FAILED)
            continue;
        if (*text_at(probed->told, "error")) {
            host->error.length = 0;
            buffer_printf(&host->error, "%s", text_at(probed->told, "error"));
        }
        /* The library's errors name ranks, so the user must be able to tell whose they are. */
        if (json_object_get(probed->told, "rank"))
            buffer_printf(&host->error, " (this is rank %d)",
                          (int)json_integer_value(json_object_get(probed->told, "rank")));
    }
    return !probe->failed;
}

static const char *label_of(const struct probe_report *probe, size_t host)
{
    return probe->options->job.hosts[host].label;
}

static const char *shade(const struct probe_report *probe, const struct link *link)
{
    double share = link->rate / probe->usual_rate;

    return share >= 0.85 ? "██" : share >= SLOW_SHARE ? "▓▓" : share >= 0.2 ? "▒▒" : "░░";
}

static void put_grid(struct buffer *text, const struct probe_report *probe)
{
    const struct link *link = probe->links.items, *end = link + probe->links.count;
    int width = (int)strlen("from \\ to");

    for (size_t host = 0; host < probe->host_count; host++)
        width = MAX(width, (int)strlen(label_of(probe, host)));
    buffer_printf(text, "\n    %-*s", width, "from \\ to");
    for (size_t to = 0; to < probe->host_count; to++)
        buffer_printf(text, " %2zu", (to + 1) % 100);
    for (size_t from = 0; from < probe->host_count; from++) {
        buffer_printf(text, "\n%3zu %-*s", from + 1, width, label_of(probe, from));
        for (size_t to = 0; to < probe->host_count; to++)
            buffer_printf(text, " %s",
                          link < end && link->from == from && link->to == to ? shade(probe, link++)
                                                                             : " -");
    }
    buffer_printf(text,
                  "\n    ██ from 85%% of the usual rate, ▓▓ from 50%%, ▒▒ from 20%%, ░░ less\n");
}

static double best_slow_rate(const struct probe_report *probe, size_t host)
{
    double best = 0;

    for (size_t i = 0; i < probe->links.count; i++) {
        const struct link *link = &probe->links.items[i];

        if (link->slow && (link->from == host || link->to == host))
            best = MAX(best, link->rate);
    }
    return best;
}

static void put_slow(struct buffer *text, const struct probe_report *probe)
{
    for (size_t host = 0; host < probe->host_count; host++)
        if (probe->hosts[host].slow)
            buffer_printf(text, "slow    %s  %s\n", label_of(probe, host),
                          format_rate(best_slow_rate(probe, host)).text);
    for (size_t i = 0; i < probe->links.count; i++) {
        const struct link *link = &probe->links.items[i];

        if (link->slow && !probe->hosts[link->from].slow && !probe->hosts[link->to].slow)
            buffer_printf(text, "slow    the link from %s to %s  %s\n", label_of(probe, link->from),
                          label_of(probe, link->to), format_rate(link->rate).text);
    }
}

void probe_put_summary(struct buffer *text, const struct probe_report *probe,
                       const struct job_result *result)
{
    const struct traffic *traffic = &probe->options->traffic;

    put_summary(text, probe->options, result, probe->successes);
    if (!probe->options->quiet && probe->links.count > 0) {
        if (traffic->pattern == PATTERN_MESH)
            put_grid(text, probe);
        buffer_printf(text, "\n%s of %u messages of %s: usually %s a link",
                      pattern_name(traffic->pattern), traffic->iterations,
                      format_size(traffic->size).text, format_rate(probe->usual_rate).text);
        if (traffic->pattern != PATTERN_BROADCAST)
            buffer_printf(text, ", latency %.0f µs", probe->usual_latency * 1e6);
        buffer_printf(text, "\n");
    }
    put_slow(text, probe);
}

static json_t *describe_link(const struct probe_report *probe, const struct link *link)
{
    bool has_latency = probe->options->traffic.pattern != PATTERN_BROADCAST;

    return json_pack("{ss ss sf so sb}", "from", label_of(probe, link->from), "to",
                     label_of(probe, link->to), "bytes_per_second", link->rate, "latency",
                     has_latency ? json_real(link->latency) : json_null(), "slow", link->slow);
}

json_t *probe_describe(const struct probe_report *probe, json_t *job)
{
    const struct traffic *traffic = &probe->options->traffic;
    json_t *links = json_array(), *host;
    size_t i;

    json_array_foreach (json_object_get(job, "hosts"), i, host) {
        const struct probed_host *probed = &probe->hosts[i];
        json_t *facts = json_object_get(probed->told, "facts");

        if ((facts && json_object_update(host, facts) != 0) ||
            (probed->rate > 0 &&
             json_object_set_new(host, "bytes_per_second", json_real(probed->rate)) != 0)) {
            json_decref(links);
            json_decref(job);
            return NULL;
        }
    }
    for (i = 0; i < probe->links.count; i++)
        links = with_item(links, describe_link(probe, &probe->links.items[i]));
    job = with_field(job, "pattern", json_string(pattern_name(traffic->pattern)));
    job = with_field(job, "method", json_string(traffic->rma ? "rma" : "msg"));
    return with_field(job, "links", links);
}
