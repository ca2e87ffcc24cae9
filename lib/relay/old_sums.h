/* Old sums are the checksums of what a host already has for a block, as an ask carries them. */
#pragma once

#include "relay/block_io.h"

enum {
    /* This many fit into an ask. A block of very many extents has only their likeliest versions. */
    OLD_SUMS_MAX = 480,
    OLD_SUMS_SIZE_MAX = BLOCK_EXTENTS_MAX + OLD_SUMS_MAX * CHECKSUM_SIZE,
};

/* Appends those of a block's `count` extents. Nothing is written if there is no old content. */
void old_sums_put(struct buffer *buffer, const struct old_extent *old, uint32_t count);

/* Reads those of `count` extents. An extent that they do not reach has no old content. */
void old_sums_get(struct span bytes, struct old_extent *old, uint32_t count);

/* Returns a hash by which the engine tells old sums apart. It is 0 only if there are none. */
uint64_t old_sums_fingerprint(struct span bytes);

/* Returns the set of the versions that have this checksum. */
uint8_t old_sums_match(const struct old_extent *old, struct checksum sum);

/* Returns whether one of the versions is this base. */
bool old_sums_have_base(const struct old_extent *old, uint64_t base);
