/* The builds of the agent that a job can give to its hosts, and which of them suit a host. */
#pragma once

#include "base/format.h"

struct agent_image {
    struct span bytes;
    struct span loader;  /* The loader (loader.h) that runs wherever this agent does. */
    const char *machine; /* Its architecture as `uname -m` names it, or NULL if any may do. */
    const char *linker;  /* The path of its dynamic linker, or NULL if it needs none. */
    struct phrase hash;  /* The SHA-256 in hexadecimal, or "" until agent_image_hash is called. */
};

struct agents {
    struct agent_image *items; /* In order of preference. */
    size_t count;
    struct span mapping; /* The file that one of them was read from, if any. */
};

/*
 * Lists the one agent at `path` or, if that is NULL, those that this program carries. `agents` must
 * be all zeros, and must be freed even after a failure.
 */
bool agents_load(struct agents *agents, const char *path, struct error *error);
void agents_free(struct agents *agents);

/* Returns the first index from `first` on whose agent is for `machine`, or else the count. */
size_t agents_find(const struct agents *agents, size_t first, const char *machine);

/* Fills in `hash`, unless that has been done. Most jobs need only one of their agents. */
bool agent_image_hash(struct agent_image *image, struct error *error);
