/* `relaycp run` starts the ranks of a program on the hosts. --copy first sends it there. */
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cmd/command.h"

static bool is_program(const char *path)
{
    struct stat status;

    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
}

/* Looks in PATH as the shell would, and failing that in the working folder. */
static bool find_program(const char *name, struct buffer *path, struct error *error)
{
    const char *folders = strchr(name, '/') ? NULL : getenv("PATH");

    for (size_t length; folders && *folders; folders += length + (folders[length] == ':')) {
        length = strcspn(folders, ":");
        path->length = 0;
        buffer_printf(path, "%.*s%s%s", (int)length, folders, length ? "/" : "", name);
        if (is_program(buffer_text(path)))
            return true;
    }
    path->length = 0;
    buffer_printf(path, "%s", name);
    return access(name, X_OK) == 0 || FAIL_ERRNO(error, "--copy: %s", name);
}

static int run(struct options *options, struct error *error)
{
    struct buffer path = {0};
    int status = EXIT_USAGE;

    if (options->operands.count == 0 || !*options->operands.items[0])
        return FAIL_USAGE(error, "a PROGRAM is needed, after --");
    if (!options->copy || find_program(options->operands.items[0], &path, error)) {
        const char *program = buffer_text(&path);

        options->job.command = options->operands;
        options->job.sources = (struct strings){&program, options->copy ? 1 : 0};
        options->job.ranks_per_host = MAX(options->job.ranks_per_host, 1);
        status = command_run_job(options, JOB_RUN);
    }
    buffer_free(&path);
    return status;
}

const struct command run_command = {
    .name = "run",
    .bit = FOR_RUN,
    .operands = "HOSTS -- PROGRAM...",
    .summary = "start a librelaycp program's ranks",
    .example = "relaycp run -w 'gpu[1-16]' --per-host 8 --copy -- ./train --resume",
    .run = run,
};
