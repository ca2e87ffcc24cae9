/*
 * `relaycp probe` checks the hosts, and measures the network between them. It is a `run` whose
 * program is relaycp itself: probe_host.c runs on each host and measures with traffic.c, and
 * probe_report.c collects the results on the launcher.
 */
#include <inttypes.h>
#include <stdio.h>

#include "base/format.h"
#include "cmd/command.h"
#include "cmd/prepare.h"

#define DEFAULT_SIZE MIB

enum {
    DEFAULT_ITERATIONS = 16,
    DEFAULT_WINDOW = 4,
    MESH_HOSTS_MAX = 32, /* A mesh takes a round for each host, so more hosts default to a ring. */
};

/* Checks the options, and fills in the defaults. */
static bool complete_traffic(struct options *options, struct error *error)
{
    const uint64_t memory_max = 4096 * (uint64_t)MIB;
    struct traffic *traffic = &options->traffic;

    if (options->operands.count > 0)
        return FAIL(error, "probe takes no operands; name the hosts with -w or -H");
    if (traffic->rma && traffic->pattern == PATTERN_BROADCAST)
        return FAIL(error, "a broadcast makes no remote writes, so it cannot use --method rma");
    if (!prepare_hosts(options, error))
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
    char size[32], iterations[32], window[32];

    if (!complete_traffic(options, error))
        return EXIT_USAGE;
    snprintf(size, sizeof size, "--size=%" PRIu64, traffic->size);
    snprintf(iterations, sizeof iterations, "--iterations=%u", traffic->iterations);
    snprintf(window, sizeof window, "--window=%u", traffic->window);

    const char *method = traffic->rma ? "--method=rma" : "--method=msg";
    const char *words[] = {"relaycp",     "probe-host", "--pattern", pattern_name(traffic->pattern),
                           method,        size,         iterations,  window,
                           "--no-encrypt"};
    options->job.command =
        (struct strings){words, COUNT_OF(words) - (options->job.no_encrypt ? 0 : 1)};
    options->job.ranks_per_host = 1;
    return command_run_job(options, JOB_PROBE);
}

const struct command probe_command = {
    .name = "probe",
    .bit = FOR_PROBE,
    .operands = "HOSTS",
    .summary = "check the hosts, and time their links",
    .example = "relaycp probe -w 'gpu[1-16]' --pattern mesh",
    .run = run,
};
