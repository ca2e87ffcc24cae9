/*
 * Where a broadcast's blocks enter it. A block's *origin* is a host that can read it from outside
 * the job. That is the broadcast's source, unless one of these ranges names another host.
 */
#pragma once

#include "base/host_id.h"
#include "base/memory.h"
#include "base/wire.h"

/* In place of a host: the members of each plan take turns, and the source is the last resort. */
#define ORIGIN_IN_TURNS NO_HOST

/* It lasts until the next range begins, or else to the end of the payload. */
struct origin_range {
    uint64_t first_block;
    host_id host;
    uint32_t place; /* The host's place in the broadcast's list, which is the order of the ring. */
};

/* All zeros means that every block comes from the source. */
struct origins {
    ARRAY(struct origin_range) ranges; /* They are in the order of their blocks. */
    uint32_t turn_length;              /* The number of blocks that a member reads in one turn. */
};

void origins_free(struct origins *origins);

/* Returns the range that holds the block, or NULL if the block comes from the source. */
const struct origin_range *origins_find(const struct origins *origins, uint64_t block);

/*
 * Only fixed ranges travel. On the wire, blocks count from the first after the preamble, since
 * the preamble holds these very bytes. origins_get adds `preamble_blocks` to each.
 */
void origins_put(struct buffer *buffer, const struct origins *origins);
bool origins_get(struct span bytes, host_id host_count, uint64_t preamble_blocks,
                 struct origins *origins, struct error *error);
