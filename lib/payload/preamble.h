/*
 * A store that puts a preamble, such as a manifest, in front of another store's blocks. So the
 * preamble is broadcast like any data. The inner store sees its own blocks numbered from 0.
 */
#pragma once

#include "relay/block_io.h"

struct preamble_io {
    struct block_io io;
    struct block_io_ops ops;
    struct block_io *inner;
    uint8_t *bytes; /* the caller's: read at the source, and filled in elsewhere */
    size_t length;
    uint32_t block_size;
    uint64_t blocks; /* of the preamble */
};

void preamble_io_init(struct preamble_io *preamble, struct block_io *inner, uint8_t *bytes,
                      size_t length, uint32_t block_size);
