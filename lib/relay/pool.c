#include "relay/pool.h"

#include <sys/mman.h>

/* A device pins all that is registered, so each step of growth is mapped and registered apart. */
struct pool_part {
    struct memory memory;
    uint32_t first_slot;
    size_t size;
    SLIST_ENTRY(pool_part) link; /* The newest comes first. */
};

uint32_t pool_limit(const struct pool *pool)
{
    size_t bytes = pool->network->pool_max;

    return bytes > 0 ? (uint32_t)MIN(bytes / pool->slot_size, UINT32_MAX) : UINT32_MAX;
}

static void free_part(const struct pool *pool, struct pool_part *part)
{
    if (network_deregister(pool->network, &part->memory) && part->memory.base)
        munmap(part->memory.base, part->size);
    free(part);
}

bool pool_grow(struct pool *pool, uint32_t count, struct error *error)
{
    if (count <= pool->count)
        return true;

    struct pool_part *part = memory_allocate(1, sizeof *part, error);
    if (!part)
        return false;
    part->first_slot = pool->count;
    part->size = (count - pool->count) * pool->slot_size;

    void *base = memory_map_buffers(part->size, error);
    if (!base ||
        !network_register_on_all_rails(pool->network, &part->memory, base, part->size, error)) {
        free_part(pool, part);
        return false;
    }
    SLIST_INSERT_HEAD(&pool->parts, part, link);
    pool->count = count;
    return true;
}

struct slice pool_slice(const struct pool *pool, uint32_t slot, size_t length)
{
    const struct pool_part *part = SLIST_FIRST(&pool->parts);

    while (part->first_slot > slot)
        part = SLIST_NEXT(part, link);
    return (struct slice){&part->memory, (slot - part->first_slot) * pool->slot_size, length};
}

void pool_free(struct pool *pool)
{
    FOR_EACH_SAFE (SLIST, part, &pool->parts, link)
        free_part(pool, part);
}
