/* Which hosts of a broadcast share a machine or a rack, in the form that the planner reads. */
#pragma once

#include <stddef.h>

#include "base/error.h"
#include "base/host_id.h"

struct location {
    uint64_t machine; /* Hosts with the same one get one copy over the network. 0 is unknown. */
    uint64_t rack;    /* The result of rack_id. A block enters each rack once. */
};

/* The arrays go by place in the broadcast's list, and do not move. */
struct locality {
    size_t count;
    struct location *locations; /* The owner fills them in, and then calls locality_update. */

    host_id *neighbours; /* See planner_config, for this and the next. */
    uint32_t *racks;
    uint32_t machine_count;
    uint32_t rack_count; /* The racks that receive, or 0 if no host's rack is known. */
};

/* `self` must be all zeros, and must be freed even after a failure. */
bool locality_init(struct locality *self, size_t count, struct error *error);
void locality_free(struct locality *self);

/* Derives the other fields. A host without a rack gets that of another host on its machine. */
bool locality_update(struct locality *self, struct error *error);

bool locality_shares_machine(const struct locality *self, host_id one, host_id other);
