/*
 * Buffers for the blocks of a stream that a host holds at one time. A buffer is allocated only when
 * no used one is free, so memory follows what is held, and not what could be. It takes no lock.
 */
#pragma once

#include "base/memory.h"

struct held_block {
    uint8_t *data;   /* It is NULL unless the block has been claimed. */
    uint32_t length; /* The owner sets it. It is 0 until then. */
};

struct block_ring {
    uint32_t capacity; /* No two blocks that are held may be this far apart. */
    uint32_t block_size;
    struct held_block *blocks;
    uint8_t **free_buffers;
    size_t free_count;
};

/* Call block_ring_free even if this fails. */
bool block_ring_init(struct block_ring *ring, uint32_t capacity, uint32_t block_size,
                     struct error *error);
void block_ring_free(struct block_ring *ring);

static inline struct held_block *block_ring_at(const struct block_ring *ring, uint64_t block)
{
    return &ring->blocks[block % ring->capacity];
}

/* Gives the block a buffer, and returns that. */
uint8_t *block_ring_claim(struct block_ring *ring, uint64_t block, struct error *error);

/* Takes the block's buffer back, if it has one. */
void block_ring_release(struct block_ring *ring, uint64_t block);
