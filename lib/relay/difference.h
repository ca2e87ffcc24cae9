/*
 * Makes and applies differences. An extent's difference is its XOR with its base, under zstd.
 * Where few values have changed in place, as in a model's weights, that is mostly zeros.
 */
#pragma once

#include "relay/block_io.h"
#include "relay/params.h"

/* One thread's working memory. What a call puts there lasts until the next. */
struct differ;

struct differ *differ_create(const struct transfer_params *params, struct error *error);
void differ_destroy(struct differ *differ);

/*
 * Has the block I/O read the bases of the `wanted` extents. In the block that it returns, those
 * that were found are present.
 */
const struct block *differ_read_bases(struct differ *differ, struct block_io *io, unsigned worker,
                                      const struct block *block, const bool *wanted);

/*
 * Returns the difference of a present extent, whose base has been read, or an empty span if sending
 * that would save too little.
 */
struct span differ_make(struct differ *differ, const struct block *block, uint32_t index);

/*
 * Turns a difference, whose base has been read, into a present extent. Returns false unless that
 * has the right checksum.
 */
bool differ_apply(struct differ *differ, struct block *block, uint32_t index);
