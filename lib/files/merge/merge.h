/*
 * Turns the hosts' listings into one payload: it decides which version of each path is right, which
 * hosts lack it, and which host is its origin. It touches no file.
 *
 *   merge.c       runs the steps below
 *   assembly.c    writes the manifest, in which each origin's files come in one run
 *   verdict.c     picks the right version of each path, and names those that have none
 *   expected.c    finds what a checksum file says of each path
 *   ballot.c      sorts the hosts that have a path by their version of it
 *   catalog.c     finds the same path in all listings
 *   voters.c      finds the hosts that see one and the same copy
 */
#pragma once

#include "files/file_id.h"
#include "files/listing.h"
#include "payload/finding.h"

#define NO_LISTING UINT32_MAX

enum merge_rule {
    MERGE_APART,    /* Each host's files go into a folder of its name. */
    MERGE_TOGETHER, /* All files go into one tree, and a path must have only one version. */
    MERGE_UNION,    /* Likewise, but for the hosts themselves, so only what one lacks is sent. */
    MERGE_MAJORITY, /* What more than half of the hosts hold is right. */
    MERGE_SUMS,     /* What a checksum file says is right. */
    MERGE_COMPARE,  /* Nothing is right, and every difference is named. */
};

/* Whether the files are for another place than the hosts, which need not trust them. */
static inline bool merge_gathers(enum merge_rule rule)
{
    return rule == MERGE_APART || rule == MERGE_TOGETHER;
}

struct merge_host {
    const char *name;
    uint32_t listing;           /* It is NO_LISTING if the host gave none. */
    bool is_lost;               /* Its listing still counts, but it can neither send nor receive. */
    const struct file_id *copy; /* The folder or file that it has listed, or NULL if unknown. */
};

struct merge_request {
    enum merge_rule rule;
    const struct merge_host *hosts;
    uint32_t host_count;
    const uint32_t *ring; /* All hosts' indices, in the order in which their files are sent. */
    const struct listing *listings;
    uint32_t listing_count;
    const char *path;    /* What the hosts have listed, as the user has named it. */
    struct span sums;    /* For MERGE_SUMS, as sum_put writes them. */
    struct span ignored; /* Strings: patterns for the lines of `sums` that do not count. */
    bool names_needs;    /* There is a finding for each path that a host is to get. */

    /* Takes one finding, in its wire form. */
    bool (*report)(void *context, uint32_t host, struct span finding, struct error *error);
    void *context;
};

/* What one host has to do. */
struct merge_role {
    bool receives;
    bool differs;     /* It has a part in a difference that stays. */
    bool has_no_vote; /* It sees the very copy that another host does. */

    /* The host is an origin if it has any `bytes` to give. */
    uint64_t bytes;
    struct buffer files;  /* A bit for each entry of its listing. */
    uint32_t first_entry; /* The first of those files in the merged manifest. */
};

/* All zeros is an empty one. */
struct merge {
    struct manifest manifest;
    ARRAY(uint32_t) givers; /* For each entry, the host from whose listing it is. */
    uint64_t bytes;
    struct merge_role *roles; /* One for each host. */
    uint32_t role_count;
    struct omissions omissions;
    bool found_nothing;    /* No host has the path that was surveyed. */
    uint64_t sums_counted; /* The lines of `sums` that are not ignored. */
    uint64_t sums_matched; /* The paths for which some host has the content that `sums` says. */
    bool has_failed_guess; /* No host's file matches a line that may be of MD5 instead. */

    /* Strings: for each link in a name of `sums`, that name with the link's target in its place. */
    struct buffer resolved_names;
};

/* Call merge_free even if this fails. */
bool merge_listings(struct merge *merge, const struct merge_request *request, struct error *error);
void merge_free(struct merge *merge);
