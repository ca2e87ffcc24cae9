/* Finds the known word that a mistyped one is nearest to. */
#pragma once

#include "base/wire.h"

/* Set `typed`, and leave the rest zero. */
struct suggestion {
    struct span typed;
    const char *best; /* The nearest word so far, or NULL if none is near enough. */
    size_t distance;
};

/* Makes `known` the best word if it is near enough, and nearer than the best so far. */
void suggestion_consider(struct suggestion *suggestion, const char *known);
