/* `relaycp allgather` gives every host each file that any of them has in a folder. */
#include "cmd/command.h"
#include "cmd/prepare.h"

static int run(struct options *options, struct error *error)
{
    return prepare_one_path(options, error) ? command_run_job(options, JOB_ALLGATHER) : EXIT_USAGE;
}

const struct command allgather_command = {
    .name = "allgather",
    .bit = FOR_ALLGATHER,
    .operands = "HOSTS PATH",
    .host_operands = HOST_OPERANDS_LAST,
    .summary = "give all hosts what any of them has",
    .example = "relaycp allgather -w 'node[1-16]' /scratch/step-9000",
    .run = run,
};
