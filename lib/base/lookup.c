#include "base/lookup.h"

#include <xxhash.h>

#include "base/memory.h"

uint32_t lookup_hash(struct span key, uint64_t seed)
{
    return (uint32_t)XXH3_64bits_withSeed(key.data, key.length, seed);
}

static void place(struct lookup *lookup, struct lookup_cell cell)
{
    size_t mask = lookup->capacity - 1, at = cell.hash & mask;

    while (lookup->cells[at].position_plus_one)
        at = (at + 1) & mask;
    lookup->cells[at] = cell;
    lookup->count++;
}

bool lookup_add(struct lookup *lookup, uint32_t hash, uint32_t position, struct error *error)
{
    if (2 * lookup->count >= lookup->capacity) {
        struct lookup larger = {.capacity = MAX(2 * lookup->capacity, 16)};

        larger.cells = memory_allocate(larger.capacity, sizeof *larger.cells, error);
        if (!larger.cells)
            return false;
        for (size_t i = 0; i < lookup->capacity; i++)
            if (lookup->cells[i].position_plus_one)
                place(&larger, lookup->cells[i]);
        free(lookup->cells);
        *lookup = larger;
    }
    place(lookup, (struct lookup_cell){hash, position + 1});
    return true;
}

struct lookup_cursor lookup_start(const struct lookup *lookup, uint32_t hash)
{
    return (struct lookup_cursor){.lookup = lookup, .hash = hash, .at = hash};
}

bool lookup_next(struct lookup_cursor *cursor, uint32_t *position)
{
    while (cursor->lookup->capacity > 0) {
        struct lookup_cell cell =
            cursor->lookup->cells[cursor->at++ & (cursor->lookup->capacity - 1)];

        if (!cell.position_plus_one)
            break;
        if (cell.hash == cursor->hash) {
            *position = cell.position_plus_one - 1;
            return true;
        }
    }
    return false;
}

void lookup_free(struct lookup *lookup)
{
    free(lookup->cells);
    *lookup = (struct lookup){0};
}
