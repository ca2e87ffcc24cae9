/* `relaycp push` copies files, folders or a stream to every host. */
#include "cmd/command.h"
#include "cmd/prepare.h"
#include "cmd/remote_source.h"
#include "launch/scheduler.h"

static bool check_combination(const struct job_request *job, struct error *error)
{
    if (job->in_place && job->atomic)
        return FAIL(error, "--inplace changes files at once, so it does not go with --atomic");
    if (job->in_place && job->sums_of_source)
        return FAIL(error, "--inplace changes files before they can be checked, so it does not go "
                           "with --sums");
    if (job->extract && job->sources.count > 1)
        return FAIL(error, "--extract takes one archive");
    if (job->extract && (job->dry_run || job->quick || job->sums_to_write))
        return FAIL(error, "%s needs the files, and with --extract only the hosts see them",
                    job->dry_run ? "--dry-run"
                    : job->quick ? "--quick"
                                 : "--write-sums");
    return true;
}

static int run(struct options *options, struct error *error)
{
    struct job_request *job = &options->job;

    if (!prepare_paths(options, error) || !check_combination(job, error))
        return EXIT_USAGE;
    /* This is how scp fetches. The usual advice, to name hosts, would copy to them instead. */
    if (job->sources.count > 0 && remote_source_is_named(*job->sources.items) &&
        !options_name_hosts(options) && !scheduler_has_hosts())
        return FAIL_USAGE(error, "no hosts; name those to copy to with -w or -H, or to fetch files "
                                 "to this machine, use relaycp gather");
    if (job->dry_run) {
        job->atomic = false;
        job->sums_to_write = NULL;
    }
    return command_run_job(options, JOB_PUSH);
}

const struct command push_command = {
    .name = "push",
    .bit = FOR_PUSH,
    .operands = "HOSTS SOURCE... DEST",
    .host_operands = HOST_OPERANDS_LAST,
    .summary = "copy files, a stream or a URL",
    .example = "relaycp push -w 'node[1-16]' model.bin /srv/",
    .run = run,
};
