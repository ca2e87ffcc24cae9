/* What a rank is told: the caller's options, completed from the environment. */
#pragma once

#include "base/clock.h"
#include "links/network.h"
#include "relaycp.h"

/* The strings are the caller's or the environment's, so they last only while the rank joins. */
struct settings {
    int rank;
    int size;
    int local_rank;           /* -1 if the launcher has not said */
    const char *machine;      /* what the launcher calls this host, or NULL */
    const char *secret;       /* may be NULL with a store */
    char meeting_point[1024]; /* "HOST:PORT", perhaps several with commas; empty with a store */
    relaycp_store store;      /* all zeros without one */
    struct network_options network;
    micros timeout;
    bool busy_poll;
    bool encrypt;
};

bool settings_resolve(const relaycp_options *options, struct settings *settings,
                      struct error *error);

/* A file for each key, which only this user can read. */
relaycp_store folder_store(const char *folder);
