/* Hosts that are Kubernetes pods, or Docker's or Podman's containers, and logins by `exec`. */
#pragma once

#include "hosts/hostlist.h"
#include "launch/launch.h"
#include "launch/remote_shell.h"

/* In all of these, `options->method` is one that enters containers. */

/*
 * Fills the empty list with the pods or containers that `options->selector` picks, and fails if
 * there are none. Those that have ended or are ending are left out, and a string in `warnings`
 * says so.
 */
bool container_add_selected(const struct launch_options *options, struct hostlist *hosts,
                            struct buffer *warnings, struct error *error);

/* Fails if a host has a port, or a user that the method cannot switch to. */
bool container_check_hosts(const struct launch_options *options, const struct host *hosts,
                           size_t count, struct error *error);

/* Appends, as strings, the command line that runs `command` in the host's `sh`. */
void container_put_arguments(struct buffer *arguments, const struct remote_shell *shell,
                             const struct launch_options *options, const struct host *host,
                             const char *command);

/*
 * kubectl follows a command's standard error with a line that only gives its exit status. This
 * drops that line if there is another.
 */
void container_drop_chatter(struct buffer *error_text);

/* Sets `error` and returns true if the text shows a known reason why no agent could start. */
bool container_explain(const char *error_text, struct error *error);
