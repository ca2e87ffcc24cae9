/* Where a job's time went, and what set its pace. */
#pragma once

#include "relay/pipeline.h"
#include "relay/plan.h"

/* The values are fixed: they order the times in an OUTCOME. */
enum activity {
    ACTIVITY_LOGIN,
    ACTIVITY_READ,
    ACTIVITY_NETWORK,  /* what is left of the time in which blocks came */
    ACTIVITY_CHECKSUM, /* with sealing and compression */
    ACTIVITY_WRITE,
    ACTIVITY_FLUSH, /* with renaming and deleting */
    ACTIVITIES,
};

/* Work that the threads of a host shared counts as its sum over their number. */
struct host_stats {
    micros spent[ACTIVITIES];
    uint64_t backlog; /* blocks that waited for the host's link, summed over all reports */
};

struct limit {
    enum activity activity;
    host_id host;
};

const char *activity_name(enum activity activity);

/* Adds a transfer's work, and makes the rest of `duration` the network's. */
void stats_add_transfer(struct host_stats *stats, struct effort effort, unsigned threads,
                        micros duration);

/* `stats` is by host id. */
struct limit stats_find_limit(const struct host_stats *stats, size_t count);
