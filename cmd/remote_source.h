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

/*
 * Returns the first colon that comes before any slash, or NULL. Brackets are passed over, since an
 * IPv6 address has colons in them, and a range may have a slash.
 */
const char *remote_source_find_colon(const char *text);
