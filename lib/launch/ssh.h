/* Logins by ssh or another remote shell: their command line, and what their failures mean. */
#pragma once

#include "base/clock.h"
#include "base/memory.h"
#include "hosts/host.h"

/* The command of --rsh, cut into words as rsync does it. */
struct remote_shell {
    char *storage;
    ARRAY(const char *) words;
    bool is_ssh; /* Any other program gets only -l, and -p and -R where those are asked for. */
};

struct ssh_request {
    const struct host *host;
    const char *user;       /* The user for a host that names none, or NULL. */
    const char *forwarding; /* The argument of -R, or NULL. */
    bool may_prompt;
    micros timeout;
};

/* `shell` must be all zeros, and must be freed even after a failure. */
bool remote_shell_parse(struct remote_shell *shell, const char *command, struct error *error);
void remote_shell_free(struct remote_shell *shell);

/* Appends the whole command line of a login, with the bootstrap, as strings. */
void ssh_put_arguments(struct buffer *arguments, const struct remote_shell *shell,
                       const struct ssh_request *request);

/* Returns whether ssh's standard error says that a server had too many logins to take this. */
bool ssh_server_was_busy(const char *error_text);

/*
 * Sets `error` to the line of ssh's standard error that gives the reason, with advice if any is
 * known. Returns false if the text is blank.
 */
bool ssh_explain(const char *error_text, struct error *error);
