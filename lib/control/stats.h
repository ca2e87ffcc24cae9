/* Where a job's time went, and what set its pace. */
#pragma once

#include "relay/pipeline.h"
#include "relay/plan.h"

/* The values are fixed: they order the times in an OUTCOME. */
enum activity {
    ACTIVITY_LOGIN,
    ACTIVITY_READ,
    ACTIVITY_NETWORK,  /* The part of the transfer that the other activities leave. */
    ACTIVITY_CHECKSUM, /* It includes sealing and compression. */
    ACTIVITY_WRITE,
    ACTIVITY_FLUSH,   /* It includes renaming and deleting. */
    ACTIVITY_PREPARE, /* On the launcher it is the listing of the sources. */
    ACTIVITY_CPU,     /* It overlaps the others: see stats_add_cpu. */
    ACTIVITIES,
};

/* Work that a host's threads shared counts as their total time divided by their number. */
struct host_stats {
    micros spent[ACTIVITIES];
    uint64_t backlog; /* The blocks that waited for the host's link, summed over all reports. */
};

/* The activity, and the host, that set a job's pace. */
struct limit {
    enum activity activity;
    host_id host;
};

const char *activity_name(enum activity activity);

/* Adds a transfer's work, and makes what that and preparing leave of `duration` the network's. */
void stats_add_transfer(struct host_stats *stats, struct work_times work_times, micros duration);

/*
 * Records for how long a transfer kept all the cores busy that its `threads` can use, or waited for
 * them. `demand` is by how much cpu_demand has grown in its `duration`.
 */
void stats_add_cpu(struct host_stats *stats, micros demand, unsigned threads, micros duration);

/*
 * Finds what set the job's pace. `stats` is indexed by host id, and `count` includes the launcher.
 */
struct limit stats_find_limit(const struct host_stats *stats, size_t count);
