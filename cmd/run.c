/* `relaycp run` starts a program on every host, as ranks of one job. --copy first sends it there.
 */
#include "cmd/command.h"
#include "cmd/copied_program.h"

static int run(struct options *options, struct error *error)
{
    struct copied_program program = {.joined = -1};
    int status = EXIT_USAGE;

    if (options->operands.count == 0 || !*options->operands.items[0])
        return FAIL_USAGE(error, "a PROGRAM is needed, after --");
    if (!options->copy || copied_program_find(&program, options->operands.items[0], error)) {
        const char *path = buffer_text(&program.path);

        options->job.command = options->operands;
        options->job.variables =
            (struct strings){options->variables.items, options->variables.count};
        options->job.sources = (struct strings){&path, options->copy ? 1 : 0};
        options->job.library_size = program.library_size;
        options->job.ranks_per_host = MAX(options->job.ranks_per_host, 1);
        status = command_run_job(options, JOB_RUN);
    }
    copied_program_free(&program);
    return status;
}

const struct command run_command = {
    .name = "run",
    .bit = FOR_RUN,
    .operands = "HOSTS -- PROGRAM...",
    .summary = "run a program on each host, like pdsh",
    .example = "relaycp run -w 'node[1-16]' --fold -- uname -r",
    .run = run,
};
