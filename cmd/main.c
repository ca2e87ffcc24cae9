#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "cmd/command.h"
#include "cmd/suggest.h"
#include "cmd/terminal.h"
#include "job/agent.h"
#include "relaycp.h"

static const struct command *const commands[] = {&push_command,  &pipe_command, &verify_command,
                                                 &clean_command, &run_command,  &probe_command,
                                                 &hosts_command, &plan_command};

/*
 * A closed standard descriptor would be given to the next file that is opened. It is filled the
 * wrong way round, so that using it still fails. Writes fail with an error, never with a signal.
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

static void put_overview(struct buffer *text)
{
    buffer_printf(text,
                  "Put the same files or stream on many hosts, in about the time of one copy.\n\n"
                  "  %s\n\nUsage:\n",
                  push_command.example);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        buffer_printf(text, "  relaycp %-6s %-21s %s\n", commands[i]->name, commands[i]->operands,
                      commands[i]->summary);
    buffer_printf(
        text, "\nHOSTS is -w EXPR or -H FILE. See relaycp SUBCOMMAND --help, and relaycp(1).\n"
              "Exit status: 0 all verified, 1 a host failed, 2 usage or source, 3 differences.\n");
}

static void put_version(struct buffer *text)
{
    buffer_printf(text, "relaycp " RELAYCP_VERSION "\ntransports:");
    for (enum transport_kind kind = 0; kind < TRANSPORT_KINDS; kind++)
        if (network_has_transport(kind))
            buffer_printf(text, " %s", network_transport_name(kind));
    buffer_printf(text, "\n");
}

static int print(struct buffer *text, struct error *error)
{
    bool ok = print_result(text, error);

    buffer_free(text);
    return ok ? EXIT_SUCCESS : EXIT_USAGE;
}

static int carry_out(const struct command *command, int count, char **arguments,
                     struct error *error)
{
    struct options options = {0};
    struct buffer text = {0};
    int status = EXIT_USAGE;

    if (options_parse(&options, command->bit, count, arguments, error) && !options.help)
        status = command->run(&options, error);
    if (options.help) {
        *error->text = '\0';
        buffer_printf(&text, "Example: %s\nUsage:   relaycp %s [OPTION...] %s\n\n",
                      command->example, command->name, command->operands);
        put_options_help(&text, command->bit);
        status = print(&text, error);
    }
    options_free(&options);
    return status;
}

static void refuse_subcommand(const char *word, struct error *error)
{
    struct suggestion suggestion = {.typed = span_of(word)};

    for (size_t i = 0; i < COUNT_OF(commands); i++)
        suggestion_consider(&suggestion, commands[i]->name);
    if (suggestion.best)
        error_set(error, "'%s' is not a subcommand; did you mean %s?", word, suggestion.best);
    else
        error_set(error, "'%s' is not a subcommand; see relaycp --help", word);
}

static int dispatch(int count, char **arguments, struct error *error)
{
    const char *word = count > 1 ? arguments[1] : "";
    struct buffer text = {0};

    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (strcmp(word, commands[i]->name) == 0)
            return carry_out(commands[i], count - 1, arguments + 1, error);
    if (strcmp(word, "agent") == 0 && count <= 3 && !isatty(STDIN_FILENO))
        return agent_run(arguments[2], error) ? EXIT_SUCCESS : EXIT_USAGE;
    if (strcmp(word, "probe-host") == 0)
        return probe_host(count - 1, arguments + 1, error);
    if (strcmp(word, "--version") == 0 || strcmp(word, "-V") == 0) {
        put_version(&text);
        return print(&text, error);
    }
    if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0) {
        put_overview(&text);
        return print(&text, error);
    }
    if (count > 1)
        refuse_subcommand(word, error);
    else
        error_set(error, "a subcommand is needed, such as push; see relaycp --help");
    return EXIT_USAGE;
}

int main(int count, char **arguments)
{
    struct error error = {0};
    int status = prepare_process(&error) ? dispatch(count, arguments, &error) : EXIT_USAGE;

    if (status == EXIT_USAGE && *error.text)
        say("%s", error.text);
    return status;
}
