/* Matches paths against `--ignore` patterns, which mean what rsync's `--exclude` patterns do. */
#pragma once

#include <regex.h>

#include "base/memory.h"
#include "base/wire.h"

struct ignore_rule {
    regex_t *expression; /* The pattern, translated into a regular expression. */
    bool folders_only;   /* The pattern ended in a slash. */
};

/* All zeros ignores nothing. */
struct ignore {
    ARRAY(struct ignore_rule) rules;
};

bool ignore_add(struct ignore *ignore, const char *pattern, struct error *error);
bool ignore_add_all(struct ignore *ignore, struct span strings, struct error *error);
void ignore_free(struct ignore *ignore);

/* `path` is relative to the root of the tree. Whether a parent of it is ignored is not checked. */
bool ignore_matches(const struct ignore *ignore, const char *path, bool is_folder);
