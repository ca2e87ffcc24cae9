/* The versions that the hosts have of one path, and how many hosts have each. */
#pragma once

#include "base/format.h"
#include "files/merge/catalog.h"

struct vote {
    struct checksum version;
    uint32_t metadata; /* A hash of the mode, the owner and the time. */
    uint32_t holding;
};

/* A run of votes with the same content. */
struct version {
    uint32_t first_vote;
    uint32_t vote_count;
    uint32_t copy_count; /* The hosts that have it, and have a vote. */
    uint32_t live_count;
    uint32_t first_host;
    uint32_t model;   /* A live host's holding, with the metadata that most copies have. */
    int read_failure; /* The errno with which these hosts could not read the file, or 0. */
    bool is_folder;
};

/* All zeros is an empty one, and it can be used for one path after another. */
struct ballot {
    ARRAY(struct vote) votes;
    ARRAY(struct version) versions; /* The one that most hosts have comes first. */
    uint32_t copy_count;            /* The copies that have any of them. */
};

bool ballot_count(struct ballot *ballot, const struct catalog *catalog, uint32_t node,
                  struct error *error);
void ballot_free(struct ballot *ballot);

/* Returns the group behind one of a version's votes, which count from 0. */
uint32_t ballot_group(const struct ballot *ballot, const struct catalog *catalog,
                      const struct version *version, uint32_t vote);

/* Appends words such as "a folder", or a file's size, time and hash. */
void ballot_describe(struct buffer *text, const struct catalog *catalog,
                     const struct version *version);
