/* The findings of all hosts, each kept once, with the set of hosts that have it. */
#pragma once

#include "base/lookup.h"
#include "base/memory.h"
#include "payload/finding.h"

/* Set `host_count`; the rest is zeros to begin with. */
struct findings {
    size_t host_count;
    struct buffer records; /* for each: a bit a host, then the finding in its wire form */
    ARRAY(size_t) offsets;
    struct lookup index;
};

/* Adds findings in their wire form. */
bool findings_add(struct findings *findings, size_t host, struct span list, struct error *error);
void findings_free(struct findings *findings);

static inline size_t findings_count(const struct findings *findings)
{
    return findings->offsets.count;
}

struct finding findings_get(const struct findings *findings, size_t index);
bool findings_has(const struct findings *findings, size_t index, size_t host);

/* Orders them by path. No more can be added afterwards. */
void findings_sort(struct findings *findings);
