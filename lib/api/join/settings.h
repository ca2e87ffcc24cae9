/* A rank's settings: the caller's options, completed from the environment and checked. */
#pragma once

#include "base/clock.h"
#include "links/network.h"
#include "relaycp.h"

/* The strings are the caller's or the environment's, so they last only while the rank joins. */
struct settings {
    int rank;
    int size;
    int local_rank;           /* The local rank from the environment, or -1 if that has none. */
    const char *machine;      /* This host's name from RELAYCP_HOST, or NULL. */
    uint64_t rack;            /* See rack_read_environment. */
    const char *secret;       /* It may be NULL with a store, or in a job of one rank. */
    char meeting_point[1024]; /* One or more "HOST:PORT", with commas. It is empty with a store. */
    relaycp_store store;      /* All zeros if there is no store. */
    struct network_options network;
    int threads;     /* The number of workers, or 0 to have it chosen. */
    uint64_t memory; /* See struct workload. */
    micros timeout;
    bool busy_poll;
    bool encrypt;
};

bool settings_resolve(const relaycp_options *options, struct settings *settings,
                      struct error *error);

/* Returns a store with a file for each key, which only this user can read. It borrows `folder`. */
relaycp_store folder_store(const char *folder);
