/* Merges the findings of all hosts: each is kept once, with the set of hosts that have it. */
#pragma once

#include "base/lookup.h"
#include "base/memory.h"
#include "payload/finding.h"

/* It starts as all zeros, with `host_count` set. */
struct findings {
    size_t host_count;
    struct buffer records; /* For each finding, a bit for every host and then its wire form. */
    ARRAY(size_t) offsets; /* Where each finding's record begins. */
    struct lookup index;   /* It finds a finding by its wire form. */
};

/* Adds a list of one host's findings, as finding_put writes them. Hosts count from 0. */
bool findings_add(struct findings *findings, size_t host, struct span list, struct error *error);
void findings_free(struct findings *findings);

static inline size_t findings_count(const struct findings *findings)
{
    return findings->offsets.count;
}

struct finding findings_get(const struct findings *findings, size_t index);

/* Returns the set of hosts that reported the finding, as base/bits.h reads it. */
struct span findings_hosts(const struct findings *findings, size_t index);

/* Returns whether that host reported the finding. */
bool findings_has(const struct findings *findings, size_t index, size_t host);

/* Orders the findings by path. No more can be added afterwards. */
void findings_sort(struct findings *findings);
