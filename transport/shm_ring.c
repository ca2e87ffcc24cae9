#include "transport/shm_ring.h"

#include <string.h>

#include "base/memory.h"

/* No move takes more than this share of the ring, so that the other side can begin meanwhile. */
#define STEPS_PER_RING 4

/* Returns the room that a writer has, or the bytes that wait for a reader. */
static size_t available(const struct shm_ring *ring)
{
    uint64_t lead = ring->other->position - ring->own->position;

    return MIN(ring->writes ? ring->capacity + lead : lead, ring->capacity);
}

static void copy(const struct shm_ring *ring, uint64_t position, uint8_t *outside, size_t length)
{
    for (size_t done = 0, step; done < length; done += step) {
        size_t offset = (position + done) % ring->capacity;

        step = MIN(length - done, ring->capacity - offset);
        if (ring->writes)
            memcpy(ring->bytes + offset, outside + done, step);
        else
            memcpy(outside + done, ring->bytes + offset, step);
    }
}

size_t shm_ring_move(const struct shm_ring *ring, const struct iovec *vectors, size_t count,
                     bool *must_wake)
{
    uint64_t position = ring->own->position;
    size_t most = available(ring), moved = 0;

    /* The second look finds what the other side did before it could see the flag. */
    if (most == 0) {
        ring->own->waits = true;
        if ((most = available(ring)) == 0)
            return 0;
    }
    most = MIN(most, number_divide_up(ring->capacity, STEPS_PER_RING));
    for (size_t i = 0; i < count && moved < most; i++) {
        size_t length = MIN(vectors[i].iov_len, most - moved);

        copy(ring, position + moved, vectors[i].iov_base, length);
        moved += length;
    }
    ring->own->position = position + moved;
    /* A writer is left to sleep until it has room for more than a few bytes. */
    if (ring->other->waits && (ring->writes || available(ring) <= ring->capacity / 2))
        *must_wake |= atomic_exchange(&ring->other->waits, false);
    return moved;
}
