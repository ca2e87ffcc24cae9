/*
 * How an agent comes to run on a host that has only `sh` and coreutils.
 *
 * The remote command is constant. It reads one line from the launcher: the agent's SHA-256, its
 * size, that of the loader (loader.h) or 0 and, with --control forward, a socket's path. It looks
 * for the agent in a private folder, asks for it if need be, and runs it. Lines that begin with
 * BOOT_MARK tell the launcher how far it has got; anything else on standard output is a start-up
 * file's chatter.
 */
#pragma once

#include "base/format.h"

#define BOOT_MARK "relaycp-boot:"
#define BOOT_PROGRESS BOOT_MARK "progress"
#define BOOT_SEND BOOT_MARK "send"
#define BOOT_SEND_LOADER BOOT_MARK "send-loader"
#define BOOT_RUN BOOT_MARK "run"

/* From the agent itself. The number changes with anything that the two ends must agree on. */
#define BOOT_READY_ANY BOOT_MARK "ready:"
#define BOOT_READY BOOT_READY_ANY "3"

/* In a cache folder, the names of agents and of unfinished uploads begin with these. */
#define AGENT_PREFIX "relaycp-"
#define UPLOAD_PREFIX "upload."

/* The build makes this command for the user's login shell from bootstrap.sh. */
extern const char bootstrap_command[];

struct agent_image {
    struct span bytes;
    struct phrase hash;
};

bool agent_image_load(struct agent_image *image, const char *path, struct error *error);
void agent_image_free(struct agent_image *image);

/* Puts what the shell's or the loader's `complaints` mean, and the cure, around an error. */
void bootstrap_explain_failure(const char *complaints, struct error *error);

/* Marks this process's own program as in use, for as long as it lives. */
void bootstrap_hold_agent(void);

/* Removes this user's cached agents, but for those in use. */
bool bootstrap_clean_cache(struct error *error);
