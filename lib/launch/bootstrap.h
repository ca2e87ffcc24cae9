/*
 * How an agent comes to run on a host that has only `sh` and coreutils.
 *
 * Every remote login runs the same command, the bootstrap (bootstrap.sh). It names the host's
 * architecture, and the launcher (delivery.h) offers it an agent in one line of these words:
 * - the agent's SHA-256, and its size;
 * - the size of its loader (loader.h), or 0;
 * - "last", or "more" if there are other agents to try;
 * - a path without which the agent cannot run;
 * - with --control forward, a socket's path.
 * The bootstrap looks for that agent in a private cache folder, asks for it if need be, and runs
 * it. Its lines begin with BOOT_MARK. Anything else on standard output comes from the user's
 * start-up files, and is ignored.
 */
#pragma once

#include "base/format.h"

#define BOOT_MARK "relaycp-boot:"
#define BOOT_HOST BOOT_MARK "host "              /* It has started. `uname -m` follows. */
#define BOOT_ANOTHER BOOT_MARK "another"         /* The agent on offer cannot run there. */
#define BOOT_PROGRESS BOOT_MARK "progress"       /* It has received more. */
#define BOOT_SEND BOOT_MARK "send"               /* It wants the agent's bytes. */
#define BOOT_SEND_LOADER BOOT_MARK "send-loader" /* It wants the loader's bytes. */
#define BOOT_RUN BOOT_MARK "run"                 /* It is about to become the agent. */

/* The agent's first line. Raise the number when anything changes that both ends must agree on. */
#define BOOT_READY_ANY BOOT_MARK "ready:"
#define BOOT_READY BOOT_READY_ANY "12"

/* In a cache folder, the names of agents and of unfinished uploads begin with these. */
#define AGENT_PREFIX "relaycp-"
#define UPLOAD_PREFIX "upload."

/* The build makes this command for the user's login shell from bootstrap.sh. */
extern const char bootstrap_command[];

/* Under --sudo, this variable holds the home of the user who logged in. HOME is root's. */
#define LOGIN_HOME_VARIABLE "RELAYCP_LOGIN_HOME"

/* Appends the command that a login runs: bootstrap_command, or the same under sudo. */
void bootstrap_put_command(struct buffer *command, bool sudo);

/* If the standard error of a login holds a refusal by sudo, sets `error` to that and its cure. */
bool bootstrap_explain_sudo(const char *error_text, struct error *error);

/*
 * For an agent that could not be executed: adds to `error` the likely reason, judged by what the
 * host's shell or dynamic linker wrote to standard error, and advice.
 */
void bootstrap_explain_failure(const char *error_text, struct error *error);

/* On a host: protects the running agent's file from bootstrap_clean_cache until it exits. */
void bootstrap_hold_agent(void);

/*
 * On a host: removes this user's cached agents that are not in use, and stale uploads. Adds the
 * room that they took to `*freed`.
 */
bool bootstrap_clean_cache(uint64_t *freed, struct error *error);
