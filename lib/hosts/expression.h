/* Host expressions, as pdsh, Slurm and ClusterShell spell them: `a1,rack[1-2]-n[00-14/2,20]`. */
#pragma once

#include <stddef.h>

#include "base/error.h"

#define WORD_SEPARATORS ", \t\r\n"

enum {
    HOSTS_MAX = 65536,
    HOST_NAME_LENGTH_MAX = 320,
    RANGE_DIGITS_MAX = 18,
};

typedef bool name_visitor(void *context, const char *name, struct error *error);

/*
 * Calls `visit` with each name, in order. Words end at commas and white space outside brackets.
 * A word that stands for more than HOSTS_MAX names is refused before any of them is made.
 * A syntax error gives its column.
 */
bool expression_expand(const char *expression, name_visitor *visit, void *context,
                       struct error *error);

/* Cuts off and returns the next word of `*text`, and advances that. Returns NULL at the end. */
char *expression_next_word(char **text);
