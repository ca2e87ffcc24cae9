/* A group's messages that are not complete, in the callers' memory, as a store of blocks. */
#pragma once

#include <pthread.h>
#include <sys/queue.h>

#include "relay/block_io.h"

/* Each begins a new block. */
struct parcel {
    uint64_t number;
    size_t size;
    uint8_t *data; /* must be set before a worker gets any of its blocks */
    uint64_t first_block;
    uint64_t end_block;
    STAILQ_ENTRY(parcel) link;
};

struct parcels {
    struct block_io io;
    pthread_mutex_t lock; /* between changes to the list and the workers */
    STAILQ_HEAD(, parcel) list;
    uint32_t block_size; /* must be set before the first is added */
    uint64_t count;      /* these two include those that have been dropped */
    uint64_t blocks;
};

void parcels_init(struct parcels *parcels);
bool parcels_add(struct parcels *parcels, const void *data, size_t size, struct error *error);

/* NULL if it has been dropped, or is yet to come. */
struct parcel *parcels_find(const struct parcels *parcels, uint64_t number);

/* No worker may be using it. */
void parcels_drop_first(struct parcels *parcels);
