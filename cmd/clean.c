#include "cmd/command.h"

static int run(struct options *options, struct error *error)
{
    struct strings operands = options->operands;

    if (operands.count > 1 || (operands.count == 1 && !*operands.items[0])) {
        error_set(error, operands.count > 1 ? "clean takes one DEST at most" : "DEST is empty");
        return EXIT_USAGE;
    }
    options->job.destination = operands.count ? operands.items[0] : NULL;
    return run_job(options, JOB_CLEAN);
}

const struct command clean_command = {
    .name = "clean",
    .bit = FOR_CLEAN,
    .operands = "HOSTS [DEST]",
    .summary = "remove partial copies and cached agents",
    .example = "relaycp clean -w 'node[1-16]' /scratch",
    .run = run,
};
