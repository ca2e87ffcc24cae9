/*
 * The subcommands, and what they share.
 *
 * Each subcommand has a file of its name, which defines a struct command for main.c. Their input
 * comes through options.h and prepare.h. Their output is built by progress.h, report.h and json.h,
 * and leaves through terminal.h.
 */
#pragma once

#include "cmd/habits.h"
#include "cmd/options.h"

enum exit_status {
    EXIT_VERIFIED = 0,
    EXIT_HOST_FAILED = 1,
    EXIT_USAGE = 2, /* This also stands for a problem with the source. */
    EXIT_DIFFERS = 3,
    EXIT_SIGNAL_BASE = 128,
};

static inline int exit_status_from(bool ok)
{
    return ok ? EXIT_SUCCESS : EXIT_USAGE;
}

/* Records an error, and is EXIT_USAGE. */
#define FAIL_USAGE(error, ...) (error_set(error, __VA_ARGS__), EXIT_USAGE)

struct command {
    const char *name;
    enum command_bit bit; /* Selects its options. */
    const char *operands;
    enum host_operands host_operands;
    const char *summary;
    const char *example;

    /* Returns the exit status. With EXIT_USAGE, main prints `error` unless that is empty. */
    int (*run)(struct options *options, struct error *error);
};

extern const struct command push_command, pipe_command, gather_command, allgather_command,
    verify_command, repair_command, clean_command, run_command, probe_command, hosts_command,
    plan_command;

/* Runs `options->job`, prints its result or its error, and returns the exit status. */
int command_run_job(struct options *options, enum job_kind kind);

/* The hidden subcommand that `probe` runs on each host. It returns the exit status. */
int probe_host(int count, char **arguments, struct error *error);
