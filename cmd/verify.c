/* `relaycp verify` compares the hosts' copies with a source, a checksum file, or each other. */
#include "cmd/command.h"
#include "cmd/prepare.h"

static const char *find_option_that_needs_source(const struct options *options)
{
    const struct job_request *job = &options->job;

    return job->delete_extra      ? "--delete"
           : job->quick           ? "--quick"
           : job->read_on_hosts   ? "--read-on-hosts"
           : job->hf_cache        ? "--hf-cache"
           : job->connections     ? "--connections"
           : job->schedule_forced ? "--schedule"
           : options->files_from  ? "--files-from"
                                  : NULL;
}

static int compare_hosts(struct options *options, struct error *error)
{
    const char *misplaced = find_option_that_needs_source(options);

    if (misplaced)
        return FAIL_USAGE(
            error, "%s needs a SOURCE; without one, verify compares the hosts with each other",
            misplaced);
    return prepare_one_path(options, error) ? command_run_job(options, JOB_COMPARE) : EXIT_USAGE;
}

static int run(struct options *options, struct error *error)
{
    const struct job_request *job = &options->job;

    if (job->sums_to_check &&
        (job->producer || job->delete_extra || job->quick || job->follow_links ||
         job->read_on_hosts || options->filters.count > 0 || options->files_from))
        return FAIL_USAGE(
            error, "--sums checks just the files that it lists, so it does not go with --from, "
                   "--delete, --quick, -L, --read-on-hosts, --files-from, --include or --ignore");
    if (!job->sums_to_check && !job->producer && options->operands.count == 1)
        return compare_hosts(options, error);
    return prepare_paths(options, error) ? command_run_job(options, JOB_VERIFY) : EXIT_USAGE;
}

const struct command verify_command = {
    .name = "verify",
    .bit = FOR_VERIFY,
    .operands = "HOSTS [SOURCE...] DEST",
    .host_operands = HOST_OPERANDS_LAST,
    .summary = "check the copies, and change nothing",
    .example = "relaycp verify -w 'node[1-16]' dataset/ /scratch/dataset",
    .run = run,
};
