/* `relaycp hosts` prints the host list that a job with the same options would use. */
#include "cmd/command.h"
#include "cmd/prepare.h"
#include "cmd/terminal.h"

static int run(struct options *options, struct error *error)
{
    struct buffer text = {0};

    if (options->operands.count > 0)
        return FAIL_USAGE(error, "'%s' is not an option; name hosts with -w or -H",
                          options->operands.items[0]);
    if (!prepare_hosts(options, error))
        return EXIT_USAGE;
    for (size_t i = 0; i < options->hosts.hosts.count; i++)
        buffer_printf(&text, "%s\n", options->hosts.hosts.items[i].label);
    return exit_status_from(terminal_print(&text, error));
}

const struct command hosts_command = {
    .name = "hosts",
    .bit = FOR_HOSTS,
    .operands = "HOSTS",
    .summary = "print the hosts, one a line",
    .example = "relaycp hosts -w 'rack[1-2]-n[01-04]' -x rack2-n03",
    .run = run,
};
