#include "base/text.h"
#include "cmd/command.h"
#include "cmd/prepare.h"

#define DEFAULT_SIZE MIB

enum {
    DEFAULT_ITERATIONS = 16,
    DEFAULT_WINDOW = 4,
    MESH_HOSTS_MAX = 32, /* by default: its time grows with their number */
};

static bool complete(struct options *options, struct error *error)
{
    const uint64_t memory_max = 4096 * (uint64_t)MIB;
    struct traffic *traffic = &options->traffic;

    if (options->operands.count > 0)
        return FAIL(error, "probe takes no operands; name the hosts with -w or -H");
    if (traffic->rma && traffic->pattern == PATTERN_BROADCAST)
        return FAIL(error, "a broadcast makes no remote writes, so it cannot use --method rma");
    if (!resolve_hosts(options, error))
        return false;

    size_t hosts = options->hosts.hosts.count;
    if (traffic->pattern == PATTERN_UNSET)
        traffic->pattern = hosts <= MESH_HOSTS_MAX ? PATTERN_MESH : PATTERN_RING;
    traffic->size = traffic->size ? traffic->size : DEFAULT_SIZE;
    traffic->iterations = traffic->iterations ? traffic->iterations : DEFAULT_ITERATIONS;
    traffic->window = MIN(traffic->window ? traffic->window : DEFAULT_WINDOW, traffic->iterations);
    return traffic_memory(traffic, 0, (int)hosts) <= memory_max ||
           FAIL(error, "a host would need %s, and the limit is 4 GiB; lower --size or --window",
                format_size(traffic_memory(traffic, 0, (int)hosts)).text);
}

/* The hosts get the options as they would be typed. */
static int run(struct options *options, struct error *error)
{
    const struct traffic *traffic = &options->traffic;
    struct buffer text = {0};

    if (!complete(options, error))
        return EXIT_USAGE;
    buffer_printf(&text, "--pattern=%s%c--size=%ju%c--iterations=%u%c--window=%u%c",
                  pattern_name(traffic->pattern), 0, (uintmax_t)traffic->size, 0,
                  traffic->iterations, 0, traffic->window, 0);

    struct reader made = reader_over(buffer_span(&text));
    const char *words[8] = {"relaycp", "probe-host",
                            traffic->rma ? "--method=rma" : "--method=msg"};
    size_t count = 3;
    while (made.left > 0)
        words[count++] = get_string(&made);
    if (options->job.no_encrypt)
        words[count++] = "--no-encrypt";
    options->job.command = (struct strings){words, count};
    options->job.ranks_per_host = 1;

    int status = !text.failed || FAIL_MEMORY(error) ? run_job(options, JOB_PROBE) : EXIT_USAGE;
    buffer_free(&text);
    return status;
}

const struct command probe_command = {
    .name = "probe",
    .bit = FOR_PROBE,
    .operands = "HOSTS",
    .summary = "check the hosts, and measure their links",
    .example = "relaycp probe -w 'gpu[1-16]' --pattern mesh",
    .run = run,
};
