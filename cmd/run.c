/* `relaycp run` starts a program on every host, as ranks of one job. --copy first sends it there.
 */
#include <unistd.h>

#include "base/io.h"
#include "cmd/command.h"
#include "cmd/copied_program.h"
#include "cmd/terminal.h"

static int run(struct options *options, struct error *error)
{
    struct copied_program program = {.joined = -1};
    int status = EXIT_USAGE;

    if (options->operands.count == 0 || !*options->operands.items[0])
        return FAIL_USAGE(error, "a PROGRAM is needed, after --");
    if (options->job.keep_going && (options->job.ranks_per_host > 1 || options->job.fail_fast))
        return FAIL_USAGE(error, "--keep-going does not go with %s",
                          options->job.fail_fast ? "--fail-fast" : "--per-host");
    if (!options->copy || copied_program_find(&program, options->operands.items[0], error)) {
        const char *path = buffer_text(&program.path);

        options->job.command = options->operands;
        options->job.variables =
            (struct strings){options->variables.items, options->variables.count};
        options->job.sources = (struct strings){&path, options->copy ? 1 : 0};
        options->job.library_size = program.library_size;
        options->job.ranks_per_host = MAX(options->job.ranks_per_host, 1);
        status = command_run_job(options, JOB_RUN);
        /* clush and ssh pass their input on. A pipe may have none to show until now. */
        if (!options->quiet && !isatty(STDIN_FILENO) && io_has_unread(STDIN_FILENO))
            terminal_say("warning: run has not read its standard input; relaycp pipe passes it on");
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
