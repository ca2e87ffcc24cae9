/* The command line of a login, and what its failures mean. */
#pragma once

#include "base/clock.h"
#include "base/memory.h"
#include "hosts/host.h"

/* `-e COMMAND`, cut into words as rsync does it. */
struct remote_shell {
    char *storage;
    ARRAY(const char *) words;
    bool is_ssh; /* else it gets no options but -l, and -p and -R where those are asked for */
};

struct login_request {
    const struct host *host;
    const char *user;       /* for a host that names none; may be NULL */
    const char *forwarding; /* the argument of -R, or NULL */
    bool may_prompt;
    micros timeout;
};

bool remote_shell_parse(struct remote_shell *shell, const char *command, struct error *error);
void remote_shell_free(struct remote_shell *shell);

/* Appends the arguments of a login, as strings. */
void put_login_arguments(struct buffer *arguments, const struct remote_shell *shell,
                         const struct login_request *request);

/* Whether ssh's complaints say that a server turned it away for being busy. */
bool ssh_was_turned_away(const char *complaints);

/* Records the line of `complaints` that gives the reason, with a cure if one is known. */
bool ssh_explain(const char *complaints, struct error *error);
