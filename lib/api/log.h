/* The library's side of the log in relaycp.h. */
#pragma once

#include "base/error.h"
#include "relaycp.h"

/* Takes the level from RELAYCP_LOG, unless one has been set. False if that names none. */
bool log_read_environment(struct error *error);

PRINTF_LIKE(3) void log_line(relaycp_log_level level, int rank, const char *format, ...);
