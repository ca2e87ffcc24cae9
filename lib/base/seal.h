/*
 * The cryptography, over libcrypto: ECDH on P-256, HKDF-SHA-256 and AES-256-GCM, all of which FIPS
 * mode allows. To seal is to encrypt and authenticate.
 */
#pragma once

#include "base/wire.h"

enum {
    KEY_SIZE = 32,
    PUBLIC_KEY_SIZE = 65,
    SEAL_TAG_SIZE = 16,
};

struct key {
    uint8_t bytes[KEY_SIZE];
};

/* A point of P-256, in the uncompressed form of SEC 1. */
struct public_key {
    uint8_t bytes[PUBLIC_KEY_SIZE];
};

/* A key ready for use, by one thread at a time. */
struct cipher;

/*
 * Halves the time that libcrypto takes to start. Only a program that is libcrypto's sole user may
 * call it, and must do so first.
 */
bool seal_init(struct error *error);

/* Fills `data` with at most 256 random bytes from the kernel. */
bool seal_random(void *data, size_t length, struct error *error);

/* Derives a key that is independent of those for any other salt or purpose. */
bool key_derive(const struct key *parent, struct span salt, const char *purpose,
                struct key *derived, struct error *error);

/* Compares in constant time. */
bool key_equal(const struct key *left, const struct key *right);

/* One side of a key exchange, for one use. */
struct exchange;

struct exchange *exchange_create(struct public_key *public_key, struct error *error);

/* Fails if the other side's key is not a point of the curve. */
bool exchange_conclude(const struct exchange *exchange, const struct public_key *their_public_key,
                       struct key *shared, struct error *error);
void exchange_destroy(struct exchange *exchange);

/* Creates a cipher with the key that key_derive gives for the same arguments. */
struct cipher *cipher_create(const struct key *parent, struct span salt, const char *purpose,
                             struct error *error);
void cipher_destroy(struct cipher *cipher);

/*
 * Appends to `sealed` the encryption of `parts`, and a tag that also covers `associated`.
 * A part may lie just where its encryption goes. A `nonce` must never be used twice with one key.
 */
bool cipher_seal(struct cipher *cipher, uint64_t nonce, struct span associated,
                 const struct span *parts, size_t part_count, struct buffer *sealed,
                 struct error *error);

/* Writes `sealed.length - SEAL_TAG_SIZE` bytes to `plain`. Fails if they are not authentic. */
bool cipher_open(struct cipher *cipher, uint64_t nonce, struct span associated, struct span sealed,
                 uint8_t *plain);

/*
 * These do the work of cipher_open a piece at a time. Until cipher_end_opening has succeeded, the
 * plain text may be anybody's.
 */
bool cipher_begin_opening(struct cipher *cipher, uint64_t nonce, struct span associated);
bool cipher_open_piece(struct cipher *cipher, struct span piece, uint8_t *plain);
bool cipher_end_opening(struct cipher *cipher, const uint8_t tag[static SEAL_TAG_SIZE]);
