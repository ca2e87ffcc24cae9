/* The traffic of a probe. It uses only the library's public calls. */
#pragma once

#include <stdbool.h>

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

/* Zero stands for a default until the probe begins. */
struct traffic {
    enum pattern pattern;
    bool rma;
    uint64_t size;
    uint32_t iterations;
    uint32_t window;
};

/* What has come to this rank from another. */
struct measurement {
    int from;
    double bytes_per_second;
    double latency; /* in seconds: half a round trip of 8 bytes; 0 in a broadcast */
};

const char *pattern_name(enum pattern pattern);

/* The bytes that a rank needs. Rank 0 needs the most. */
size_t traffic_memory(const struct traffic *traffic, int rank, int size);

/* Every rank calls it, and keeps `memory` until it has left. Fails also if a byte arrives wrong. */
bool traffic_run(relaycp_context *context, const struct traffic *traffic, uint8_t *memory,
                 void (*report)(const struct measurement *measurement), struct error *error);
