/* `relaycp repair` mends missing and damaged files from the other hosts' copies. */
#include "cmd/command.h"
#include "cmd/prepare.h"

static int run(struct options *options, struct error *error)
{
    return prepare_one_path(options, error) ? command_run_job(options, JOB_REPAIR) : EXIT_USAGE;
}

const struct command repair_command = {
    .name = "repair",
    .bit = FOR_REPAIR,
    .operands = "HOSTS PATH",
    .host_operands = HOST_OPERANDS_LAST,
    .summary = "mend copies from the other hosts",
    .example = "relaycp repair -w 'node[1-16]' /scratch/dataset",
    .run = run,
};
