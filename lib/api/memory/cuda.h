/*
 * Memory on an NVIDIA GPU, by the CUDA driver. The driver is used only if the program has loaded it
 * itself, and building needs no header of CUDA's. Any thread may make these calls, and each leaves
 * that thread's current CUDA context as it was.
 */
#pragma once

#include "base/wire.h"

/* Where some memory is. */
struct cuda_location {
    int device;
    void *context; /* It is NULL for memory that belongs to the device, and not to one context. */
};

/* Returns whether the address is in a GPU's memory, and if so sets `location`. */
bool cuda_locate(const void *address, struct cuda_location *location);

/* A stream of the library's own, which never waits for the caller's streams, nor they for it. */
struct cuda_stream;

/* Also waits until all work that has been queued in the location's context so far is done. */
struct cuda_stream *cuda_stream_create(struct cuda_location location, struct error *error);
void cuda_stream_destroy(struct cuda_stream *stream);

/* Each returns once the bytes have arrived. */
bool cuda_copy_from_device(const struct cuda_stream *stream, uint8_t *to, struct span from,
                           struct error *error);
bool cuda_copy_to_device(const struct cuda_stream *stream, uint8_t *to, struct span from,
                         struct error *error);

/* Pinned memory, which every GPU reads and writes by itself. All zeros is none. */
struct cuda_pinned {
    uint8_t *data;
    size_t size;
    int device;    /* The device through whose primary context it was pinned. */
    void *context; /* That context. */
};

/* Makes it at least `size` bytes long, without keeping its content. */
bool cuda_pinned_reserve(struct cuda_pinned *pinned, int device, size_t size, struct error *error);
void cuda_pinned_free(struct cuda_pinned *pinned);
