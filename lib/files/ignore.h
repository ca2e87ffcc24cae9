/* `--ignore` patterns, which mean what rsync's `--exclude` patterns do. */
#pragma once

#include <regex.h>

#include "base/memory.h"

struct ignore_rule {
    regex_t *expression;
    bool folders_only;
};

/* All zeros ignores nothing. */
struct ignore {
    ARRAY(struct ignore_rule) rules;
};

bool ignore_add(struct ignore *ignore, const char *pattern, struct error *error);
void ignore_free(struct ignore *ignore);

/* `path` starts at the root of the transfer. Its parents are not looked at. */
bool ignore_matches(const struct ignore *ignore, const char *path, bool is_folder);
