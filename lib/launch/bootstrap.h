/*
 * How an agent comes to run on a host that has only `sh` and coreutils.
 *
 * Every remote login runs the same command, the bootstrap (bootstrap.sh). It reads one line from
 * the launcher: the agent's SHA-256, the agent's size, the loader's size (loader.h) or 0 and, with
 * --control forward, a socket's path. It looks for the agent in a private cache folder, asks for it
 * if need be, and runs it. Its lines begin with BOOT_MARK. Anything else on standard output comes
 * from the user's start-up files, and is ignored.
 */
#pragma once

#include "base/format.h"

#define BOOT_MARK "relaycp-boot:"
#define BOOT_PROGRESS BOOT_MARK "progress"       /* It has started, or has received more. */
#define BOOT_SEND BOOT_MARK "send"               /* It wants the agent's bytes. */
#define BOOT_SEND_LOADER BOOT_MARK "send-loader" /* It wants the loader's bytes. */
#define BOOT_RUN BOOT_MARK "run"                 /* It is about to become the agent. */

/* The agent's first line. Raise the number when anything changes that both ends must agree on. */
#define BOOT_READY_ANY BOOT_MARK "ready:"
#define BOOT_READY BOOT_READY_ANY "4"

/* In a cache folder, the names of agents and of unfinished uploads begin with these. */
#define AGENT_PREFIX "relaycp-"
#define UPLOAD_PREFIX "upload."

/* The build makes this command for the user's login shell from bootstrap.sh. */
extern const char bootstrap_command[];

/* The agent's program, as the launcher sends it. */
struct agent_image {
    struct span bytes;
    struct phrase hash; /* The SHA-256, in hexadecimal. */
};

/* Maps and hashes the file. `image` must be all zeros, and must be freed even after a failure. */
bool agent_image_load(struct agent_image *image, const char *path, struct error *error);
void agent_image_free(struct agent_image *image);

/*
 * For an agent that could not be executed: adds to `error` the likely reason, judged by what the
 * host's shell or dynamic linker wrote to standard error, and advice.
 */
void bootstrap_explain_failure(const char *error_text, struct error *error);

/* On a host: protects the running agent's file from bootstrap_clean_cache until it exits. */
void bootstrap_hold_agent(void);

/* On a host: removes this user's cached agents that are not in use, and stale uploads. */
bool bootstrap_clean_cache(struct error *error);
