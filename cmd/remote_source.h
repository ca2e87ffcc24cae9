/* SOURCE arguments of the form NAME:PATH, which name files on a host. */
#pragma once

#include "cmd/options.h"

/* Returns whether an argument has that form, and is not the name of a file here. */
bool remote_source_is_named(const char *argument);

/*
 * If the job's sources are on a host, sets its `source_host` and leaves only the paths in its
 * `sources`. The job must have its hosts.
 */
bool remote_source_find(struct options *options, struct error *error);
