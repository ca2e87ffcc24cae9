/* The subcommands, and what they share. */
#pragma once

#include "cmd/options.h"

enum exit_status {
    EXIT_VERIFIED = 0,
    EXIT_HOST_FAILED = 1,
    EXIT_USAGE = 2, /* or a problem with the source */
    EXIT_DIFFERS = 3,
    EXIT_SIGNAL_BASE = 128,
};

static inline int exit_status_from(bool ok)
{
    return ok ? EXIT_SUCCESS : EXIT_USAGE;
}

struct command {
    const char *name;
    enum command_bit bit;
    const char *operands;
    const char *summary;
    const char *example;

    /* Gives an exit status, or EXIT_USAGE with an error for the caller to print. */
    int (*run)(struct options *options, struct error *error);
};

extern const struct command push_command, pipe_command, verify_command, clean_command, run_command,
    probe_command, hosts_command, plan_command;

/* Runs `options->job`, prints its result or its error, and gives the exit status. */
int run_job(struct options *options, enum job_kind kind);

/* What `probe` runs on each host. Gives an exit status, as `run` does. */
int probe_host(int count, char **arguments, struct error *error);
