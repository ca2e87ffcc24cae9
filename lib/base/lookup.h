/*
 * A hash index over an array that the caller keeps. It maps a hash to the positions that were added
 * under it, and the caller compares the real keys.
 */
#pragma once

#include "base/wire.h"

struct lookup_cell {
    uint32_t hash;
    uint32_t position_plus_one; /* 0 in an empty cell. */
};

/* All zeros is an empty index. */
struct lookup {
    struct lookup_cell *cells;
    size_t capacity; /* 0 or a power of two. At most half the cells are in use. */
    size_t count;
};

/* The state of a search for one hash. Adding to the index makes it invalid. */
struct lookup_cursor {
    const struct lookup *lookup;
    uint32_t hash;
    size_t at;
};

uint32_t lookup_hash(struct span key, uint64_t seed);
bool lookup_add(struct lookup *lookup, uint32_t hash, uint32_t position, struct error *error);
void lookup_free(struct lookup *lookup);

/* Begins a search. Each call of lookup_next then gives a position, until it returns false. */
struct lookup_cursor lookup_start(const struct lookup *lookup, uint32_t hash);
bool lookup_next(struct lookup_cursor *cursor, uint32_t *position);
