#include "payload/block_ring.h"

bool block_ring_init(struct block_ring *ring, uint32_t capacity, uint32_t block_size,
                     struct error *error)
{
    *ring = (struct block_ring){.capacity = capacity, .block_size = block_size};
    return (ring->blocks = memory_allocate(capacity, sizeof *ring->blocks, error)) &&
           (ring->free_buffers = memory_allocate(capacity, sizeof *ring->free_buffers, error));
}

void block_ring_free(struct block_ring *ring)
{
    for (size_t i = 0; ring->blocks && i < ring->capacity; i++)
        free(ring->blocks[i].data);
    for (size_t i = 0; i < ring->free_count; i++)
        free(ring->free_buffers[i]);
    free(ring->blocks);
    free(ring->free_buffers);
}

/* The buffer that was released last is the likeliest to be in a cache. */
uint8_t *block_ring_claim(struct block_ring *ring, uint64_t block, struct error *error)
{
    struct held_block *held = block_ring_at(ring, block);

    if (!held->data)
        held->data = ring->free_count > 0 ? ring->free_buffers[--ring->free_count]
                                          : memory_allocate(1, ring->block_size, error);
    return held->data;
}

void block_ring_release(struct block_ring *ring, uint64_t block)
{
    struct held_block *held = block_ring_at(ring, block);

    if (held->data)
        ring->free_buffers[ring->free_count++] = held->data;
    *held = (struct held_block){0};
}
