/*
 * A store that puts a preamble, such as a manifest, in front of another store's blocks. So the
 * preamble is broadcast like any data. The inner store sees its own blocks numbered from 0.
 */
#pragma once

#include "relay/store.h"

struct prefaced_store {
    struct store store;
    struct store_ops ops;
    struct store *inner;
    uint8_t *bytes; /* the caller's: read at the source, and filled in elsewhere */
    size_t length;
    uint32_t block_size;
    uint64_t blocks; /* of the preamble */
};

void prefaced_store_init(struct prefaced_store *prefaced, struct store *inner, uint8_t *bytes,
                         size_t length, uint32_t block_size);
