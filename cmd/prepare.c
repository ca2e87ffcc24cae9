#include "cmd/prepare.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cmd/choice.h"
#include "cmd/habits.h"
#include "cmd/hints.h"
#include "cmd/racks.h"
#include "cmd/remote_source.h"
#include "cmd/terminal.h"
#include "cmd/url_source.h"
#include "hosts/hostfile.h"
#include "launch/container.h"
#include "launch/scheduler.h"
#include "launch/slurm.h"
#include "relaycp.h"

/* Adds the hosts that come from elsewhere than -w and -H. */
static bool add_listed_hosts(struct options *options, struct buffer *warnings, struct error *error)
{
    const struct launch_options *launch = &options->job.launch;

    if (launch->selector)
        return container_add_selected(launch, &options->hosts, warnings, error);
    if (options->host_sources.count > 0)
        return true;
    if (launch_enters_containers(launch->method))
        return FAIL(error, "no hosts; name them with -w, -H or --selector");
    if (launch->method == LAUNCH_SLURM)
        return slurm_add_nodes(&options->hosts, error);
    return scheduler_add_hosts(&options->hosts, warnings, error);
}

static bool has_sources(const struct options *options)
{
    return options->job.destination && options->job.kind != JOB_CLEAN &&
           !(options->job.kind == JOB_VERIFY && options->job.sums_to_check);
}

static bool exclude_hosts(struct options *options, struct error *error)
{
    struct hostlist unwanted = {0};
    const char *value = "";
    bool ok = true;

    for (size_t i = 0; ok && i < options->exclusions.count; i++) {
        value = options->exclusions.items[i];
        ok = hostlist_add_expression(&unwanted, value, error);
    }
    if (!ok && *value == '^')
        error_advise(error, "for a file of hosts, write -x \"$(relaycp hosts -H FILE)\"");
    else if (!ok && has_sources(options))
        error_advise(error, "--exclude leaves out hosts; to leave out files, use --ignore");
    ok = ok && habits_check_exclusions(options, has_sources(options), error) &&
         hostlist_exclude(&options->hosts, &unwanted, error);
    hostlist_free(&unwanted);
    return ok && (options->hosts.hosts.count > 0 || FAIL(error, "no hosts are left after -x"));
}

bool prepare_hosts(struct options *options, struct error *error)
{
    struct buffer warnings = {0};
    bool ok = launch_settle_options(&options->job.launch, error) &&
              add_listed_hosts(options, &warnings, error);

    for (size_t i = 0; ok && i < options->host_sources.count; i++) {
        const struct host_source *source = &options->host_sources.items[i];
        struct stat status;

        ok = source->is_file ? hostfile_read(source->text, &options->hosts, &warnings, error)
                             : hostlist_add_expression(&options->hosts, source->text, error);
        if (!ok)
            hints_explain_hosts(source, error);
        else if (!source->is_file && stat(source->text, &status) == 0 && S_ISREG(status.st_mode))
            terminal_say("warning: -w %s names a host; to read the file of that name, use -H",
                         source->text);
    }
    for (struct reader reader = reader_over(buffer_span(&warnings)); ok && reader.left > 0;)
        terminal_say("warning: %s", wire_get_string(&reader));
    buffer_free(&warnings);
    if (!ok)
        return false;
    if (options->hosts.hosts.count == 0)
        return FAIL(error, "the host list is empty");
    return racks_find_launcher(options, error) &&
           (options->exclusions.count == 0 || exclude_hosts(options, error));
}

/*
 * -H, -l and -x take no value in rsync. Here they take the next word, so `push -H data node1:/srv/`
 * is left without a source.
 */
static bool may_have_lost_operand(const struct options *options)
{
    return options->has_rsync_flags ||
           (options->exclusions.count > 0 && options->named_hosts.length > 0) ||
           (options->operands.count == 1 && options->host_sources.count > 0 &&
            options->host_sources.items[0].is_file && strchr(*options->operands.items, ':'));
}

bool prepare_paths(struct options *options, struct error *error)
{
    struct job_request *job = &options->job;
    struct strings operands = options->operands;
    const char *instead = job->producer ? "--from" : job->sums_to_check ? "--sums" : NULL;

    if (instead && operands.count != 1)
        return FAIL(error, "%s takes the place of SOURCE, so give only DEST", instead);
    if (operands.count < (instead ? 1 : 2))
        return FAIL(error, "a SOURCE and a DEST are needed%s",
                    may_have_lost_operand(options)
                        ? "; unlike rsync's, -H, -l and -x each take a value"
                        : "");
    for (size_t i = 0; i < operands.count; i++)
        if (!*operands.items[i])
            return FAIL(error, "%s is empty", i + 1 < operands.count ? "a SOURCE" : "DEST");
    job->sources = (struct strings){operands.items, operands.count - 1};
    job->destination = operands.items[operands.count - 1];
    return url_source_find(options, error);
}

bool prepare_one_path(struct options *options, struct error *error)
{
    struct job_request *job = &options->job;

    if (options->operands.count != 1)
        return FAIL(error, "one PATH is needed, which is the same on every host");
    if (!*options->operands.items[0])
        return FAIL(error, "PATH is empty");
    job->sources = options->operands;
    job->destination = options->operands.items[0];
    job->atomic &= !job->dry_run;
    return true;
}

static bool check_read_on_hosts(const struct job_request *job, struct error *error)
{
    if (job->read_on_hosts && job->extract)
        return FAIL(error, "--read-on-hosts does not go with --extract");
    return !job->read_on_hosts || !job->schedule_forced || job->schedule == SCHEDULE_CHAIN ||
           FAIL(error,
                "--read-on-hosts sends round a closed chain, so it takes no other --schedule");
}

static bool check_standard_input(const struct options *options, struct error *error)
{
    const struct job_request *job = &options->job;
    const char *sums = job->sums_of_source ? job->sums_of_source : job->sums_to_check;
    size_t readers = (job->kind == JOB_PIPE && !job->producer) || (sums && strcmp(sums, "-") == 0);

    for (size_t i = 0; !job_merges_lists(job->kind) && i < job->sources.count; i++)
        readers += strcmp(job->sources.items[i], "-") == 0;
    for (size_t i = 0; i < options->host_sources.count; i++)
        readers += options->host_sources.items[i].is_file &&
                   strcmp(options->host_sources.items[i].text, "-") == 0;
    if (choice_count_input_readers(options) > (readers == 0))
        return FAIL(error, "standard input can be only one thing: the host list, the source, or a "
                           "list of names or patterns");
    return readers <= 1 ||
           FAIL(error, "standard input can be only one thing: the host list or the source");
}

/* Checks a file that is to be written after the job, without creating or emptying it. */
static bool check_writable(const char *path, struct error *error)
{
    struct buffer folder = {0};
    struct stat status;

    if (!path)
        return true;
    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        return FAIL(error, "cannot write %s: it is a folder", path);

    const char *slash = strrchr(path, '/');
    buffer_printf(&folder, "%.*s.", slash ? (int)(slash + 1 - path) : 0, path);
    bool ok = access(access(path, F_OK) == 0 ? path : buffer_text(&folder), W_OK) == 0 ||
              FAIL_ERRNO(error, "cannot write %s", path);
    buffer_free(&folder);
    return ok;
}

static bool check_ranks(const struct job_request *job, struct error *error)
{
    const struct transport_options *network = &job->network.transport;
    uint32_t ports = job->ranks_per_host + 2;

    if (job->host_count * job->ranks_per_host > RELAYCP_RANKS_MAX)
        return FAIL(error, "that makes %zu ranks, and the limit is %d",
                    job->host_count * job->ranks_per_host, RELAYCP_RANKS_MAX);
    if (job->network.forced && job->network.kind == TRANSPORT_TUNNEL)
        return FAIL(error, "ranks talk to each other, so they cannot use --transport tunnel");
    return network->lowest_port == 0 ||
           network->highest_port - network->lowest_port + 1U >= ports ||
           FAIL(error,
                "--ports needs %u ports or more: for each rank of a host, for its agent, and for "
                "the ranks to meet",
                ports);
}

static bool show_racks(const struct options *options, struct error *error)
{
    struct racks racks = {0};
    struct buffer lines = {0};
    bool ok = racks_arrange(&racks, options, error);

    if (ok)
        racks_describe(&lines, &racks, options);
    ok = ok && (!lines.failed || FAIL_MEMORY(error));
    for (struct reader reader = reader_over(buffer_span(&lines)); ok && reader.left > 0;)
        terminal_say("%s", wire_get_string(&reader));
    buffer_free(&lines);
    racks_free(&racks);
    return ok;
}

bool prepare_job(struct options *options, struct error *error)
{
    struct job_request *job = &options->job;

    if (!check_standard_input(options, error) || !check_read_on_hosts(job, error) ||
        !check_writable(job->sums_to_write, error) ||
        !check_writable(job->failed_hosts_path, error) || !choice_read(options, error) ||
        (options->hosts.hosts.count == 0 && !prepare_hosts(options, error)) ||
        (job->kind != JOB_GATHER && !habits_check_destination(options, error)) ||
        !racks_ask_slurm(options, error) || (options->verbose && !show_racks(options, error)))
        return false;
    job->hosts = options->hosts.hosts.items;
    job->host_count = options->hosts.hosts.count;
    if (job->kind == JOB_PUSH || job->kind == JOB_VERIFY)
        return remote_source_find(options, error);
    return !job_starts_ranks(job->kind) || check_ranks(job, error);
}
