/*
 * A shortlist confines a walk to some paths, and to the folders and links on the way to them. So a
 * few files can be looked at in a folder that is huge, or holds what others may not read.
 */
#pragma once

#include "base/lookup.h"
#include "base/memory.h"

struct shortlist_item {
    size_t text;   /* Where its path begins in `paths`. */
    bool is_named; /* It is a whole name of the list, and not only on the way to one. */
};

/* All zeros is an empty one. */
struct shortlist {
    ARRAY(struct shortlist_item) items;
    struct buffer paths; /* Strings. */
    struct lookup index; /* It finds an item by its path. */
    size_t additions;    /* It grows with each name that makes the shortlist take more. */
};

/*
 * A name is a path from the root of the walk, and `names` is strings. A ".." undoes the component
 * before it, and a name that leaves the root counts only up to there.
 */
bool shortlist_add(struct shortlist *shortlist, const char *name, struct error *error);
bool shortlist_add_all(struct shortlist *shortlist, struct span names, struct error *error);
void shortlist_free(struct shortlist *shortlist);

/* What lies directly in a named folder counts too, so that the folder is not taken for empty. */
bool shortlist_has(const struct shortlist *shortlist, const char *path);
