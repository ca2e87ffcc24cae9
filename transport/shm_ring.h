/*
 * A stream of bytes from one process to another, through memory that both have mapped. One writes
 * and the other reads, with no lock. A side that can do nothing more says so in the ring, and the
 * other side then learns that it has to wake it. How to wake it is left to the caller.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/uio.h>

/* What one side shares with the other. It has a cache line to itself. All zeros is the start. */
struct shm_ring_cursor {
    _Alignas(64) _Atomic uint64_t position; /* The bytes that it has written, or read, so far. */
    atomic_bool waits;
};

/* One side's view of a ring. Whatever the other side does, it stays within `bytes`. */
struct shm_ring {
    struct shm_ring_cursor *own;
    struct shm_ring_cursor *other;
    uint8_t *bytes;
    size_t capacity;
    bool writes;
};

/*
 * Copies between the ring and the vectors, and returns how many bytes it has moved. If that is 0,
 * this side counts as waiting. It sets `must_wake` if the other side waits and can now go on.
 */
size_t shm_ring_move(const struct shm_ring *ring, const struct iovec *vectors, size_t count,
                     bool *must_wake);
