/* `relaycp clean` removes cached agents from the hosts, and partial copies from DEST. */
#include "cmd/command.h"

static int run(struct options *options, struct error *error)
{
    struct strings operands = options->operands;

    if (operands.count > 1)
        return FAIL_USAGE(error, "clean takes one DEST at most");
    if (operands.count == 1 && !*operands.items[0])
        return FAIL_USAGE(error, "DEST is empty");
    options->job.destination = operands.count ? operands.items[0] : NULL;
    return command_run_job(options, JOB_CLEAN);
}

const struct command clean_command = {
    .name = "clean",
    .bit = FOR_CLEAN,
    .operands = "HOSTS [DEST]",
    .host_operands = HOST_OPERANDS_LAST,
    .summary = "remove what stopped jobs have left",
    .example = "relaycp clean -w 'node[1-16]' /scratch",
    .run = run,
};
