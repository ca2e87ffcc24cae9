/* `relaycp verify` compares the hosts' copies with a source or a checksum file. */
#include "cmd/command.h"
#include "cmd/prepare.h"

static int run(struct options *options, struct error *error)
{
    const struct job_request *job = &options->job;

    if (job->sums_to_check && (job->producer || job->delete_extra || job->quick ||
                               job->follow_links || job->ignored.count > 0))
        return FAIL_USAGE(
            error, "--sums checks just the files that it lists, so it does not go with --from, "
                   "--delete, --quick, -L or --ignore");
    return prepare_paths(options, error) ? command_run_job(options, JOB_VERIFY) : EXIT_USAGE;
}

const struct command verify_command = {
    .name = "verify",
    .bit = FOR_VERIFY,
    .operands = "HOSTS SOURCE... DEST",
    .summary = "compare, moving only checksums",
    .example = "relaycp verify -w 'node[1-16]' dataset/ /scratch/dataset",
    .run = run,
};
