/* A host's side of a job. */
#pragma once

#include "base/error.h"

/*
 * Serves one job over standard input and output, or over the Unix socket at `socket_path` if that
 * is not NULL. The job's own failures go to the launcher; false means that they could not.
 */
bool agent_run(const char *socket_path, struct error *error);
