#include "relay/pool.h"

#include <sys/mman.h>

#define SMALL_PAYLOAD_BYTES (2 * MIB)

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

/*
 * Huge pages are cheaper to fault in, and to send by reference. A small payload touches only the
 * first slots, and should not have to clear a whole huge page. Not every kernel has them.
 */
static void ask_for_huge_pages(uint8_t *base, size_t size)
{
    if (size > SMALL_PAYLOAD_BYTES)
        (void)madvise(base + SMALL_PAYLOAD_BYTES, size - SMALL_PAYLOAD_BYTES, MADV_HUGEPAGE);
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
    if (base)
        ask_for_huge_pages(base, part->size);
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
    return (struct slice){&part->memory, (slot - part->first_slot) * pool->slot_size,
                          .length = length};
}

void pool_free(struct pool *pool)
{
    FOR_EACH_SAFE (SLIST, part, &pool->parts, link)
        free_part(pool, part);
    *pool = (struct pool){0};
}
