/* Hashes of whole files, as xxh128sum and sha256sum print them. */
#pragma once

#include "base/wire.h"

/* The values are fixed: they travel to hosts. */
enum hash_kind {
    HASH_XXH128,
    HASH_SHA256,
};

struct hash {
    size_t length;
    uint8_t bytes[32];
};

struct hasher;

static inline size_t hash_length(enum hash_kind kind)
{
    return kind == HASH_SHA256 ? 32 : 16;
}

struct hasher *hasher_create(enum hash_kind kind, struct error *error);
void hasher_destroy(struct hasher *hasher);
void hasher_add(struct hasher *hasher, const void *data, size_t length);

/* Gives the hash of all that was added, and starts afresh. */
bool hasher_finish(struct hasher *hasher, struct hash *hash, struct error *error);
