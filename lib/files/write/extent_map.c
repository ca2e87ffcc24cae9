#include "files/write/extent_map.h"

enum {
    HOLDER_BITS = 4,
    HOLDER_MASK = (1 << HOLDER_BITS) - 1,
};

static unsigned shift_of(uint64_t extent)
{
    return extent % 2 * HOLDER_BITS;
}

void extent_map_free(struct extent_map *map)
{
    buffer_free(&map->holders);
}

unsigned extent_map_get(struct extent_map *map, uint64_t extent)
{
    pthread_mutex_lock(&map->lock);
    unsigned pair = extent / 2 < map->holders.length ? map->holders.data[extent / 2] : 0;
    pthread_mutex_unlock(&map->lock);
    return pair >> shift_of(extent) & HOLDER_MASK;
}

bool extent_map_set(struct extent_map *map, uint64_t extent, unsigned holder)
{
    struct buffer *holders = &map->holders;

    pthread_mutex_lock(&map->lock);
    while (holders->length <= extent / 2 && !holders->failed)
        wire_put_u64(holders, 0);

    bool ok = !holders->failed;
    if (ok) {
        unsigned other = holders->data[extent / 2] & ~((unsigned)HOLDER_MASK << shift_of(extent));

        holders->data[extent / 2] = (uint8_t)(other | holder << shift_of(extent));
    }
    pthread_mutex_unlock(&map->lock);
    return ok;
}
