/*
 * Decides which paths are left out, by the patterns of --ignore and --include. Those mean what
 * rsync's --exclude and --include do: the first that matches a path decides.
 */
#pragma once

#include <regex.h>

#include "base/lookup.h"
#include "base/memory.h"

/* The values travel to hosts. */
enum ignore_verdict {
    VERDICT_IGNORE,
    VERDICT_INCLUDE,
};

struct ignore_rule {
    enum ignore_verdict verdict;
    bool folders_only;   /* The pattern ended in a slash. */
    regex_t *expression; /* The translation of a pattern with wildcards, or else NULL. */
    char *literal;       /* A pattern without wildcards, and without its last slash. */
};

/* All zeros ignores nothing. */
struct ignore {
    ARRAY(struct ignore_rule) rules;

    /* A list of names may be long, so literal rules are found by their hashes. */
    struct lookup literals;
    ARRAY(uint32_t) expressions; /* The positions of the other rules. */
};

/* Checks a pattern, and appends its rule to `rules` in the form that ignore_add_all reads. */
bool ignore_put_rule(struct buffer *rules, enum ignore_verdict verdict, const char *pattern,
                     struct error *error);

bool ignore_add_all(struct ignore *ignore, struct span rules, struct error *error);
void ignore_free(struct ignore *ignore);

/* `path` is relative to the root of the tree. Whether a parent of it is ignored is not checked. */
bool ignore_matches(const struct ignore *ignore, const char *path, bool is_folder);

/* Returns whether a path is left out, by itself or with one of the folders above it. */
bool ignore_covers(const struct ignore *ignore, const char *path, bool is_folder);
