/*
 * Where a broadcast's blocks enter it. A block's *origin* is a host that can read it from outside
 * the job. That is the broadcast's source, unless one of these ranges names another host.
 *
 * Each fixed origin has one range of the payload. But a transfer sends its blocks in another order,
 * so that several origins read and send at the same time: it takes the ranges in *batches*, and a
 * block from each range of a batch in turn. A batch has the same block numbers in both orders.
 */
#pragma once

#include "base/host_id.h"
#include "base/memory.h"
#include "base/wire.h"

/* In place of a host: the members of each plan take turns, and the source is the last resort. */
#define ORIGIN_IN_TURNS NO_HOST

enum {
    ORIGINS_AT_ONCE_MAX = 8 /* A receiver's every thread may keep so many files open. */
};

/* It lasts until the next range begins. */
struct origin_range {
    uint64_t first_block;
    host_id host;
    uint32_t place; /* The host's place in the broadcast's list, which is the order of the ring. */
};

/* All zeros means that every block comes from the source. */
struct origins {
    ARRAY(struct origin_range) ranges; /* They are in the order of the payload. */
    uint64_t end_block;                /* Where the last one ends. */
    uint32_t at_once;                  /* The number of ranges in a batch. */
    uint32_t turn_length; /* With ORIGIN_IN_TURNS, the blocks that a member reads in one turn. */
};

void origins_free(struct origins *origins);

/* Returns the range of a block of the transfer, or NULL if none has it. */
const struct origin_range *origins_find(const struct origins *origins, uint64_t block);

/* Returns the number that a block of the transfer has in the payload. */
uint64_t origins_payload_block(const struct origins *origins, uint64_t block);

/* Returns the batch that holds range `index`, as origins of their own that borrow the ranges. */
struct origins origins_batch(const struct origins *origins, size_t index);

/*
 * Only fixed ranges travel, and no origins take no bytes. On the wire, blocks count from the first
 * after the preamble, since the preamble holds these very bytes. origins_get adds
 * `preamble_blocks`.
 */
void origins_put(struct buffer *buffer, const struct origins *origins);
bool origins_get(struct span bytes, host_id host_count, uint64_t preamble_blocks,
                 struct origins *origins, struct error *error);
