/* The log that all contexts share. Any thread may call these functions. */
#pragma once

#include "base/error.h"
#include "relaycp.h"

/* Takes the level from RELAYCP_LOG, unless a level is set already. Fails on an unknown name. */
bool log_read_environment(struct error *error);

/* Logs a line of the library's own, if `level` is turned on. `rank` is the rank that logs. */
PRINTF_LIKE(3) void log_line(relaycp_log_level level, int rank, const char *format, ...);

/* Logs a line for relaycp_log, which may be called before any rank has joined. */
void log_user_text(relaycp_log_level level, int rank, const char *text);
