/* The racks of the launcher, and of hosts whose host file names none, and how they are shown. */
#pragma once

#include "cmd/options.h"

/*
 * Takes the launcher's rack from its variable, or else from a host of the launcher's own name. Call
 * it before -x is applied, since a host file may well list the launcher to no other end.
 */
bool racks_find_launcher(struct options *options, struct error *error);

/*
 * Inside a Slurm job, gives the launcher and the hosts that have no rack yet those of the topology.
 * Racks only save time, so if Slurm does not tell, -v says so and this succeeds.
 */
bool racks_ask_slurm(struct options *options, struct error *error);

/* The order in which a broadcast visits the launcher and the hosts. */
struct racks {
    host_id *order;   /* By position: LAUNCHER_HOST, or a host's index plus one. */
    uint32_t *starts; /* The storage of `layout`. */
    struct rack_layout layout;
    uint32_t receiving; /* The number of racks that have hosts. */
};

/* `racks` must be all zeros, and must be freed even after a failure. */
bool racks_arrange(struct racks *racks, const struct options *options, struct error *error);
void racks_free(struct racks *racks);

/* Appends a string such as "rack a: node[1,3]" for each rack, or nothing if none is known. */
void racks_describe(struct buffer *lines, const struct racks *racks, const struct options *options);
