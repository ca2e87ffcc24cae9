/* SOURCE arguments of the form NAME:PATH, which name files on a host. */
#pragma once

#include "cmd/options.h"

/*
 * If the job's sources are on a host, sets its `source_host` and leaves only the paths in its
 * `sources`. The job must have its hosts.
 */
bool remote_source_find(struct options *options, struct error *error);
