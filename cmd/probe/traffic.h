/* The measurements between the ranks of a probe. They use only the library's public calls. */
#pragma once

#include "base/error.h"
#include "relaycp.h"

enum {
    TRAFFIC_WINDOW_MAX = 256
};

enum pattern {
    PATTERN_UNSET,
    PATTERN_MESH,
    PATTERN_RING,
    PATTERN_GATHER,
    PATTERN_BROADCAST,
    PATTERNS,
};

/* A field that is 0 gets its default when the probe begins. */
struct traffic {
    enum pattern pattern;
    bool rma;
    uint64_t size;
    uint32_t iterations;
    uint32_t window;
};

/* What this rank has measured of the messages from another. */
struct measurement {
    int from;
    double bytes_per_second;
    double latency; /* Half a round trip of 8 bytes, in seconds. It is 0 in a broadcast. */
};

const char *pattern_name(enum pattern pattern);

/* Returns the bytes of memory that a rank needs. Rank 0 needs the most. */
size_t traffic_memory(const struct traffic *traffic, int rank, int size);

/*
 * Every rank calls this, and keeps `memory` until relaycp_leave. It calls `report` for each rank
 * that has sent to this one. It also fails if a byte arrives wrong.
 */
bool traffic_run(relaycp_context *context, const struct traffic *traffic, uint8_t *memory,
                 void (*report)(const struct measurement *measurement), struct error *error);
