/* A transfer's slots: memory that is registered with the network, and that can grow. */
#pragma once

#include <sys/queue.h>

#include "base/memory.h"
#include "links/network.h"

/* Set `network` and `slot_size`, and leave the rest zero. */
struct pool {
    const struct network *network;
    size_t slot_size;

    uint32_t count; /* The number of slots so far. */
    SLIST_HEAD(, pool_part) parts;
};

/* Returns the most slots that the limit on locked memory allows. */
uint32_t pool_limit(const struct pool *pool);

/* Adds slots up to `count`, and leaves those that are there in place. A failure changes nothing. */
bool pool_grow(struct pool *pool, uint32_t count, struct error *error);

/* Returns the first `length` bytes of a slot. */
struct slice pool_slice(const struct pool *pool, uint32_t slot, size_t length);

/* Leaves the pool all zeros. */
void pool_free(struct pool *pool);
