/* Every path that any listing has, with the listings that have it. */
#pragma once

#include "files/merge/merge.h"

#define CATALOG_NONE UINT32_MAX
#define ROOT_NODE 0U

/* The hosts that have one and the same listing. */
struct group {
    const struct listing *listing;
    uint32_t *nodes;     /* The node of each entry. It is NULL if the group has no hosts. */
    uint32_t first_host; /* The others follow through `next_hosts`, in the order of the ring. */
    uint32_t copy_count; /* How many of them have a vote. It is 0 only if there are none. */
    uint32_t first_live; /* The first of them that is not lost, or CATALOG_NONE. */
    uint32_t live_count;
};

/* One group's entry for a path. */
struct holding {
    uint32_t group;
    uint32_t entry;
    uint32_t next; /* The path's next holding, or CATALOG_NONE. */
};

enum node_state {
    NODE_UNSETTLED, /* It has no right version, so nothing at or under it changes. */
    NODE_LOST,      /* Only lost hosts have the right version. */
    NODE_SETTLED,
    NODE_SENT, /* It is settled, and some host needs it. */
};

/* A path. Its parent is an earlier node. */
struct node {
    uint32_t parent;
    uint32_t first_holding; /* Only the root can have none, where it is no folder on any host. */
    bool has_children;

    /* verdict.c sets these. */
    uint8_t state;  /* An enum node_state. */
    uint32_t model; /* The holding that is sent, with its metadata. */
};

/* All zeros is an empty catalog. */
struct catalog {
    struct group *groups; /* One for each listing. */
    uint32_t group_count;
    uint32_t *next_hosts;
    uint32_t voter_count;  /* The hosts that have a vote, whether or not they have answered. */
    uint32_t listed_count; /* Those of them that have a listing. */
    uint32_t live_count;   /* All hosts that have a listing and are not lost. */
    ARRAY(struct node) nodes;
    ARRAY(struct holding) holdings;
    struct lookup names; /* It finds a node by its parent and its name. */
};

/* Call catalog_free even if this fails. */
bool catalog_build(struct catalog *catalog, const struct merge_request *request,
                   const struct merge_role *roles, struct error *error);
void catalog_free(struct catalog *catalog);

/* Returns the node of that name in `parent`, or CATALOG_NONE. */
uint32_t catalog_find(const struct catalog *catalog, uint32_t parent, const char *name);

struct entry catalog_entry(const struct catalog *catalog, uint32_t holding);
const char *catalog_path(const struct catalog *catalog, uint32_t node, struct path *path);

/* Returns a value that two holdings share just if they have the same kind and content. */
struct checksum catalog_version(const struct catalog *catalog, uint32_t holding);
