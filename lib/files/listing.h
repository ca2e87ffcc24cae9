/*
 * A listing says what one host holds: a sorted manifest, and for each entry a record of its hashes
 * (tree_sums.h). Hosts that hold the same have the same bytes.
 */
#pragma once

#include "files/tree_sums.h"

/* All zeros is an empty listing. */
struct listing {
    struct buffer bytes; /* The wire form, into which the other fields point. */
    struct manifest manifest;
    unsigned kinds; /* A bit for each kind of hash that the records have. It may be 0. */
    struct span records;
};

/* Lists a sorted tree, and hashes its files as `request` says. */
bool listing_make(struct listing *listing, const struct hashing_request *request,
                  struct error *error);

/*
 * Checks and indexes `bytes`, which come from a host and may hold anything. Every path must still
 * fit a manifest when it has `prefix_length` more bytes in front.
 */
bool listing_decode(struct listing *listing, unsigned kinds, size_t prefix_length,
                    struct error *error);

void listing_free(struct listing *listing);

/* The record is empty if the listing has no hashes. */
struct span listing_record(const struct listing *listing, uint32_t index);

/* Returns the errno with which a file could not be read, or 0. */
int listing_read_failure(const struct listing *listing, uint32_t index);

/* `kind` must be among the listing's. */
struct span listing_hash(const struct listing *listing, uint32_t index, enum hash_kind kind);

/*
 * Fails if a file in `request->only` no longer has the hashes that were listed. Only files that
 * have been touched are read again.
 */
bool listing_confirm(const struct listing *listing, const struct hashing_request *request,
                     struct error *error);
