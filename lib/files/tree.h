/* The files to be sent: their manifest, and where each is on this host. */
#pragma once

#include "files/ignore.h"
#include "files/manifest.h"
#include "files/stamp.h"
#include "payload/omissions.h"

struct walk_options {
    const struct ignore *ignore;
    bool follow_links;
    bool bytes_only; /* The one file is sent as plain bytes, and hosts get no manifest. */
};

/* Entries from `first_entry` on are found at `prefix` followed by their path in the manifest. */
struct origin {
    uint32_t first_entry;
    char *prefix;
};

/* All zeros is an empty tree. */
struct tree {
    struct manifest manifest;
    ARRAY(struct origin) origins;
    ARRAY(struct stamp) stamps; /* by entry, as the walk found them */
    struct buffer source_ids;   /* in their wire form */
    uint64_t data_bytes;
    struct omissions omissions;
    uint64_t leaving_links; /* symbolic links whose targets are not being sent */
    char *first_leaving_link;
};

/*
 * Fills the tree from SOURCE arguments, by rsync's rules. Changes the working folder for moments,
 * so no other thread may be using relative paths.
 */
bool tree_walk(struct tree *tree, const char *const *sources, size_t count,
               const struct walk_options *options, struct error *error);

/* Makes a tree of one file whose content is a stream. */
bool tree_of_stream(struct tree *tree, struct error *error);

void tree_free(struct tree *tree);

/* Where an entry is on this host. The result is in `path`, whose old contents are dropped. */
const char *tree_source_path(const struct tree *tree, uint32_t index, struct buffer *path);

/* Fails, naming the file, if `status` shows for certain that it has changed since the walk. */
bool tree_check_unchanged(const struct tree *tree, uint32_t index, const struct stat *status,
                          struct error *error);
