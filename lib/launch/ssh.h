/* Logins by ssh or another remote shell: their command line, and what their failures mean. */
#pragma once

#include "base/clock.h"
#include "hosts/host.h"
#include "launch/remote_shell.h"

/* What is known of the remote shell. ssh_client_init fills it. */
struct ssh_client {
    const struct remote_shell *shell;
    const char *user;   /* The user for a host that names none, or NULL. */
    bool is_ssh;        /* Any other program gets only -l, and -p and -R where those are needed. */
    size_t new_options; /* How many of the options that old versions lack this one takes. */
};

struct ssh_request {
    const struct host *host;
    const char *command;    /* For the user's login shell. */
    const char *forwarding; /* The argument of -R, or NULL. */
    bool may_prompt;
    bool verbose; /* Only so does ssh tell how far it got, and a jump host's refusal for sure. */
    const char *proxy_command; /* In place of the user's own, or NULL. */
    micros timeout;
};

/* What a verbose ssh has told of the servers on its way, of which the host is the last. */
struct ssh_trace {
    unsigned greetings;
    unsigned acceptances; /* The number that have accepted the user. */
};

/* If the shell is ssh, runs it to learn its options. `shell` and `user` must outlive `client`. */
void ssh_client_init(struct ssh_client *client, const struct remote_shell *shell, const char *user);

/*
 * Appends what `ssh -G` prints for the host: a line for each setting, with its name in lower case.
 * It blocks, but contacts no host.
 */
bool ssh_read_settings(const struct ssh_client *client, const struct host *host, micros timeout,
                       struct buffer *settings, struct error *error);

/* Appends the whole command line of a login, as strings. */
void ssh_put_arguments(struct buffer *arguments, const struct ssh_client *client,
                       const struct ssh_request *request);

/*
 * Removes from ssh's standard error the whole lines that can never be the cause of a failure, and
 * adds what they tell to `trace`.
 */
void ssh_drop_chatter(struct buffer *error_text, struct ssh_trace *trace);

/* The next two judge the standard error of a login that ended before its command began. */

/* Returns whether a server seems to have had too many logins to take this one. */
bool ssh_server_was_busy(const char *error_text, const struct ssh_trace *trace);

/* Returns whether a jump host refused the user's keys, or ssh refused the jump host's key. */
bool ssh_jump_was_refused(const char *error_text);

/* If ssh's standard error has a known reason, sets `error` to its line and any advice. */
bool ssh_explain(const struct ssh_client *client, const char *error_text, struct error *error);
