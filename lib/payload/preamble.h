/*
 * A block I/O that puts a preamble, such as a manifest, in front of another one's blocks, so that
 * the preamble is broadcast like any data. The inner one sees its own blocks numbered from 0,
 * and in the order of the payload.
 */
#pragma once

#include "relay/block_io.h"
#include "relay/origins.h"

struct preamble_io {
    struct block_io io;
    struct block_io_ops ops; /* It has no `read` if the inner one has none. */
    struct block_io *inner;
    const struct origins *origins; /* The owner may set it, before any of their blocks is used. */
    uint8_t *bytes; /* The preamble, which the source reads and every other host fills in. */
    size_t length;
    uint32_t block_size;
    uint64_t blocks; /* The number of blocks that the preamble takes. */
};

/* `inner` and `bytes` remain the caller's, and must outlive the preamble. */
void preamble_io_init(struct preamble_io *preamble, struct block_io *inner, uint8_t *bytes,
                      size_t length, uint32_t block_size);
