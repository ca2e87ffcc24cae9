/* The command that reaches a host: that of --rsh, or else ssh, kubectl or the like. */
#pragma once

#include "base/memory.h"
#include "base/wire.h"

struct remote_shell {
    const char *command; /* As it was given. */
    char *storage;
    ARRAY(const char *) words;
};

/*
 * Cuts the command into words as rsync does. `shell` must be all zeros, and must be freed even
 * after a failure. `command` must outlive it.
 */
bool remote_shell_parse(struct remote_shell *shell, const char *command, struct error *error);
void remote_shell_free(struct remote_shell *shell);

/* Appends the words, as strings. */
void remote_shell_put(struct buffer *arguments, const struct remote_shell *shell);
