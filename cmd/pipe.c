/* `relaycp pipe` feeds one stream to a command on every host. */
#include "cmd/command.h"

static int run(struct options *options, struct error *error)
{
    if (options->operands.count == 0 || !*options->operands.items[0])
        return FAIL_USAGE(error, "a COMMAND is needed, after --");
    options->job.command = options->operands;
    return command_run_job(options, JOB_PIPE);
}

const struct command pipe_command = {
    .name = "pipe",
    .bit = FOR_PIPE,
    .operands = "HOSTS -- COMMAND...",
    .summary = "feed standard input to a command",
    .example = "relaycp pipe -w 'node[1-16]' --from 'docker save app' -- docker load",
    .run = run,
};
