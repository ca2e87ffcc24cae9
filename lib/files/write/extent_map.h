/*
 * Records where each extent's right bytes are on this host, in half a byte for each. Any thread may
 * call these.
 */
#pragma once

#include <pthread.h>

#include "payload/sink.h"

/* A holder is this or, if it is less, one of the file's old versions. At first it is version 0. */
enum {
    HOLDER_STAGED = OLD_VERSIONS_MAX
};

struct extent_map {
    pthread_mutex_t lock;
    struct buffer holders;
};

#define EXTENT_MAP_INITIALIZER ((struct extent_map){.lock = PTHREAD_MUTEX_INITIALIZER})

void extent_map_free(struct extent_map *map);
unsigned extent_map_get(struct extent_map *map, uint64_t extent);

/* Returns false if memory is short. */
bool extent_map_set(struct extent_map *map, uint64_t extent, unsigned holder);
