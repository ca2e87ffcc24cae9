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
    bool has_answered;  /* Whether ssh_read_settings has succeeded yet. */
    size_t new_options; /* How many of the options that old versions lack this one takes. */
};

struct ssh_request {
    const struct host *host;
    const char *command;    /* For the user's login shell. */
    const char *forwarding; /* The argument of -R, or NULL. */
    bool may_prompt;
    bool verbose; /* Only so does a jump host's refusal show whatever ~/.ssh/config says. */
    micros timeout;
};

/* `shell` and `user` must outlive the client. */
void ssh_client_init(struct ssh_client *client, const struct remote_shell *shell, const char *user);

/*
 * Sets `settings` to what `ssh -G` prints for the host: a line for each setting, with its name in
 * lower case. It blocks, but contacts no host. The first call also finds out which options this ssh
 * takes, so make it before any login. Until one has succeeded, a new ssh is assumed.
 */
bool ssh_read_settings(struct ssh_client *client, const struct host *host, struct buffer *settings,
                       struct error *error);

/* Appends the whole command line of a login, as strings. */
void ssh_put_arguments(struct buffer *arguments, const struct ssh_client *client,
                       const struct ssh_request *request);

/* Removes from ssh's standard error the whole lines that can never be the cause of a failure. */
void ssh_drop_chatter(struct buffer *error_text);

/* The next two judge the standard error of a login that ended before its command began. */

/* Returns whether a server seems to have had too many logins to take this one. */
bool ssh_server_was_busy(const char *error_text);

/* Returns whether a jump host refused the user's keys, or ssh refused the jump host's key. */
bool ssh_jump_was_refused(const char *error_text);

/*
 * Sets `error` to the line of a login's standard error that gives the reason, with advice if any is
 * known. Returns false if the text is blank.
 */
bool ssh_explain(const char *error_text, struct error *error);
