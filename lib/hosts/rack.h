/*
 * Racks. A rack is any set of hosts that reach all others through one uplink. People give it a
 * name, in which letter case does not count, and the library's ranks tell each other an id for that
 * name.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

/* It names the rack of the process that reads it: a launcher, or a rank. */
#define RACK_VARIABLE "RELAYCP_RACK"

/* The id of hosts whose rack is not known. */
#define RACK_UNKNOWN ((uint64_t)0)

enum {
    RACK_NAME_LENGTH_MAX = 128
};

/* Fails unless the name is plain text, which is safe to print and fits in a host file's quotes. */
bool rack_check_name(const char *name, struct error *error);

/* Returns the id for a name, which is RACK_UNKNOWN for NULL and "". */
uint64_t rack_id(const char *name);

/*
 * Gives the id of this process's rack, from RACK_VARIABLE or else from the variables that Slurm
 * sets for a task. It is RACK_UNKNOWN if they name none.
 */
bool rack_read_environment(uint64_t *id, struct error *error);

/*
 * Puts the racks in the order in which a broadcast visits them. `ids` has the source's rack, and
 * then that of each other host. In `numbers`, the source and the hosts known to share its rack get
 * 0. The other racks count on from 1 in the order of first mention, and all unknown ones count as
 * one. `receiving` gets the number of racks that have a host other than the source.
 */
bool rack_number(const uint64_t *ids, size_t count, uint32_t *numbers, uint32_t *receiving,
                 struct error *error);
