/*
 * A hash index over an array that the caller keeps. It maps a hash to the positions added under
 * it, and the caller compares the real keys:
 *
 *     for (struct probe p = lookup_probe(&index, hash); lookup_next(&p, &position);)
 */
#pragma once

#include "base/wire.h"

struct lookup_cell {
    uint32_t hash;
    uint32_t position_plus_one;
};

/* All zeros is an empty index. */
struct lookup {
    struct lookup_cell *cells;
    size_t capacity;
    size_t count;
};

struct probe {
    const struct lookup *lookup;
    uint32_t hash;
    size_t at;
};

uint32_t lookup_hash(struct span key, uint64_t seed);
bool lookup_add(struct lookup *lookup, uint32_t hash, uint32_t position, struct error *error);
struct probe lookup_probe(const struct lookup *lookup, uint32_t hash);
bool lookup_next(struct probe *probe, uint32_t *position);
void lookup_free(struct lookup *lookup);
