/* Finds the known word that a mistyped one is nearest to. */
#pragma once

#include "base/wire.h"

/* Set `typed`, and leave the rest zero. */
struct suggestion {
    struct span typed;
    const char *best; /* NULL while none is near enough */
    size_t distance;
};

void suggestion_consider(struct suggestion *suggestion, const char *known);
