/*
 * The record that each rank hands in at the rendezvous, and that all ranks get: numbers that
 * identify the rank's machine and its rack, and the addresses at which the rank listens.
 */
#pragma once

#include "api/join/rendezvous.h"

/* Appends this rank's record to `record`. `network` must be open. */
bool address_record_put(struct buffer *record, const struct settings *settings,
                        const struct network *network, struct error *error);

/* The address of shared memory is left out unless the rank `is_near`: on this machine. */
bool address_record_get(const struct rendezvous *rendezvous, int rank, bool is_near,
                        struct pair_addresses *addresses, struct error *error);

/* Returns the id of the rank's rack. */
uint64_t address_record_get_rack(const struct rendezvous *rendezvous, int rank);

/* Returns, for free(), an array that gives for each rank the lowest rank on the same machine. */
int *address_record_map_machines(const struct rendezvous *rendezvous, int size,
                                 struct error *error);
