/* Finds the subcommand, and prints the help and the version. */
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "agent/agent.h"
#include "base/seal.h"
#include "cmd/command.h"
#include "cmd/suggest.h"
#include "cmd/terminal.h"
#include "relaycp.h"

#define USAGE_WIDTH ((size_t)29)

static const struct command *const commands[] = {
    &push_command,   &pipe_command,   &gather_command, &allgather_command,
    &verify_command, &repair_command, &clean_command,  &run_command,
    &probe_command,  &hosts_command,  &plan_command};

/*
 * If a standard descriptor is closed, the next file to be opened would take its number. So it gets
 * /dev/null, opened for the wrong direction so that using it still fails. SIGPIPE and SIGXFSZ are
 * blocked, so that a failed write is an error like any other.
 */
static bool prepare_process(struct error *error)
{
    sigset_t blocked;

    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 &&
            open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY) != fd)
            return FAIL_ERRNO(error, "/dev/null");
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGPIPE);
    sigaddset(&blocked, SIGXFSZ);
    return sigprocmask(SIG_BLOCK, &blocked, NULL) == 0 || FAIL_ERRNO(error, "cannot block signals");
}

static bool print_overview(struct error *error)
{
    struct buffer text = {0};

    buffer_printf(&text,
                  "Example: %s\n"
                  "relaycp puts the same files on many hosts, in about the time of one copy.\n\n"
                  "Usage:\n",
                  push_command.example);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        buffer_printf(&text, "  relaycp %s %-*s %s\n", commands[i]->name,
                      (int)(USAGE_WIDTH - strlen(commands[i]->name)), commands[i]->operands,
                      commands[i]->summary);
    buffer_printf(&text,
                  "\nHOSTS is -w EXPR or -H FILE. In a batch job, it defaults to the job's nodes.\n"
                  "Exit status: 0 all hosts ok, 1 a host failed, 2 wrong usage or a bad source,\n"
                  "3 copies differ. See 'relaycp SUBCOMMAND --help' and 'man relaycp'.\n");
    return terminal_print(&text, error);
}

static bool print_version(struct error *error)
{
    struct buffer text = {0};

    buffer_printf(&text, "relaycp " RELAYCP_VERSION "\ntransports:");
    for (enum transport_kind kind = NETWORK_FIRST_KIND; kind < TRANSPORT_KINDS; kind++)
        if (network_has_transport(kind))
            buffer_printf(&text, " %s", network_transport_name(kind));
    buffer_printf(&text, "\n");
    return terminal_print(&text, error);
}

static bool print_help(const struct command *command, struct error *error)
{
    struct buffer text = {0};

    buffer_printf(&text,
                  "Example: %s\nUsage:   relaycp %s [OPTION...] %s\nHOSTS is -w or -H. In a batch "
                  "job, it defaults to the job's nodes.\n",
                  command->example, command->name, command->operands);
    options_put_help(&text, command->name, command->bit);
    return terminal_print(&text, error);
}

static int run_subcommand(const struct command *command, int count, char **arguments,
                          struct error *error)
{
    struct options options = {0};
    bool parsed = options_parse(&options, command->bit, count, arguments, error);
    int status = EXIT_USAGE;

    if (options.help)
        status = exit_status_from(print_help(command, error));
    else if (parsed && habits_take_hosts(&options, command->host_operands, error))
        status = command->run(&options, error);
    options_free(&options);
    return status;
}

static int refuse_subcommand(const char *word, struct error *error)
{
    struct suggestion suggestion = {.typed = span_of(word)};

    for (size_t i = 0; i < COUNT_OF(commands); i++)
        suggestion_consider(&suggestion, commands[i]->name);
    if (suggestion.best)
        return FAIL_USAGE(error, "'%s' is not a subcommand; did you mean %s?", word,
                          suggestion.best);
    return FAIL_USAGE(
        error,
        "'%s' is not a subcommand; start with one, such as push or run, or see relaycp --help",
        word);
}

static const struct command *find_command(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (strcmp(name, commands[i]->name) == 0)
            return commands[i];
    return NULL;
}

static int dispatch(int count, char **arguments, struct error *error)
{
    const char *word = count > 1 ? arguments[1] : "";
    const struct command *command = find_command(word);

    if (command)
        return run_subcommand(command, count - 1, arguments + 1, error);
    if (strcmp(word, "help") == 0 && count > 2 && (command = find_command(arguments[2])))
        return exit_status_from(print_help(command, error));
    /* The launcher starts `agent` and `probe-host` on the hosts. The help does not list them. */
    if (strcmp(word, "agent") == 0 && count <= 3 && !isatty(STDIN_FILENO))
        return exit_status_from(agent_run(arguments[2], error));
    if (strcmp(word, "probe-host") == 0)
        return probe_host(count - 1, arguments + 1, error);
    if (strcmp(word, "--version") == 0 || strcmp(word, "-V") == 0)
        return exit_status_from(print_version(error));
    if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0)
        return exit_status_from(print_overview(error));
    if (count > 1)
        return refuse_subcommand(word, error);
    return FAIL_USAGE(error, "a subcommand is needed, such as push; see relaycp --help");
}

int main(int count, char **arguments)
{
    struct error error = {0};
    int status = prepare_process(&error) && seal_init(&error) ? dispatch(count, arguments, &error)
                                                              : EXIT_USAGE;

    if (status == EXIT_USAGE && *error.text)
        terminal_say("%s", error.text);
    return status;
}
