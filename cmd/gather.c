/* `relaycp gather` brings every host's files to this machine. */
#include <string.h>

#include "cmd/command.h"
#include "cmd/prepare.h"
#include "cmd/remote_source.h"

static int run(struct options *options, struct error *error)
{
    struct job_request *job = &options->job;

    if (options->operands.count < 2)
        return FAIL_USAGE(error, "a SOURCE on the hosts and a DIR here are needed");
    if (!prepare_paths(options, error))
        return EXIT_USAGE;
    if (strcmp(job->destination, "-") == 0 || remote_source_is_named(job->destination))
        return FAIL_USAGE(
            error,
            "%s: gather writes to a folder on this machine; if that is its name, put ./ in front",
            job->destination);
    /* A shell has left this tilde alone, so it is part of a name, and not a home folder. */
    if (*job->destination == '~') {
        buffer_printf(&options->folder, "./%s", job->destination);
        job->destination = buffer_text(&options->folder);
    }
    if (options->folder.failed)
        return FAIL_USAGE(error, "out of memory");
    job->atomic &= !job->dry_run;
    return command_run_job(options, JOB_GATHER);
}

const struct command gather_command = {
    .name = "gather",
    .bit = FOR_GATHER,
    .operands = "HOSTS SOURCE... DIR",
    .host_operands = HOST_OPERANDS_ALL_BUT_LAST,
    .summary = "fetch each host's files to DIR/HOST",
    .example = "relaycp gather -w 'node[1-16]' /var/log/job/ logs",
    .run = run,
};
