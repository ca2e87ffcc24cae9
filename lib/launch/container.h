/* Hosts that are Kubernetes pods, or Docker's or Podman's containers, and logins by `exec`. */
#pragma once

#include "hosts/hostlist.h"
#include "launch/launch.h"
#include "launch/remote_shell.h"

/* In all of these, `options->method` is one that enters containers. */

/* Adds the pods or containers that `options->selector` picks. Fails if there are none. */
bool container_add_selected(const struct launch_options *options, struct hostlist *hosts,
                            struct error *error);

/* Fails if a host has a port, or a user that the method cannot switch to. */
bool container_check_hosts(const struct launch_options *options, const struct host *hosts,
                           size_t count, struct error *error);

/* Appends, as strings, the command line that runs `command` in the host's `sh`. */
void container_put_arguments(struct buffer *arguments, const struct remote_shell *shell,
                             const struct launch_options *options, const struct host *host,
                             const char *command);
