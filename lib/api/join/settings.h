/* A rank's settings: the caller's options, completed from the environment and checked. */
#pragma once

#include <limits.h>

#include "base/clock.h"
#include "links/network.h"
#include "relaycp.h"

/* The strings are the caller's or the environment's, so they last only while the rank joins. It
 * must not be copied. */
struct settings {
    int rank;
    int size;
    int local_rank;            /* The local rank from the environment, or -1 if that has none. */
    const char *machine;       /* This host's name from RELAYCP_HOST, or NULL. */
    uint64_t rack;             /* See rack_read_environment. */
    const char *secret;        /* It may be NULL with a store, or in a job of one rank. */
    char meeting_point[1024];  /* One or more "HOST:PORT", with commas. It is empty with a store. */
    relaycp_store store;       /* All zeros if there is no store. */
    char store_key[48];        /* The name of the meeting point's entry there. */
    char home_store[PATH_MAX]; /* The store's folder, if the user has named no way to meet. */
    bool doubts_store; /* That folder is on this host's own disk, and the job has other hosts. */
    struct network_options network;
    int threads;     /* The number of workers, or 0 to have it chosen. */
    uint64_t memory; /* See struct workload. */
    micros timeout;  /* This and the next are as in struct relaycp_context. */
    micros silence_limit;
    micros join_timeout;
    const int *abort_fd;
    bool busy_poll;
    bool encrypt;
};

bool settings_resolve(const relaycp_options *options, struct settings *settings,
                      struct error *error);

/* Returns a store with a file for each key, which only this user can read. It borrows `folder`. */
relaycp_store folder_store(const char *folder);

/* Whether the path is known to be on a file system that other hosts do not see. */
bool folder_is_local(const char *path);
