#include "base/seal.h"

#include <limits.h>
#include <openssl/crypto.h>
#include <openssl/ec.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/kdf.h>
#include <string.h>

#include "base/kernel.h"
#include "base/memory.h"

/* OpenSSL 3 has renamed these two. */
#if OPENSSL_VERSION_NUMBER < 0x30000000L
#define EVP_PKEY_get1_encoded_public_key EVP_PKEY_get1_tls_encodedpoint
#define EVP_PKEY_set1_encoded_public_key EVP_PKEY_set1_tls_encodedpoint
#endif

struct exchange {
    EVP_PKEY *own;
};

struct cipher {
    EVP_CIPHER_CTX *state;
};

static bool fail_crypto(struct error *error, const char *what)
{
    char reason[256];

    ERR_error_string_n(ERR_get_error(), reason, sizeof reason);
    ERR_clear_error();
    return FAIL(error, "cannot %s: %s", what, reason);
}

bool seal_init(struct error *error)
{
    return OPENSSL_init_crypto(OPENSSL_INIT_NO_ADD_ALL_CIPHERS | OPENSSL_INIT_NO_ADD_ALL_DIGESTS |
                                   OPENSSL_INIT_NO_ATEXIT,
                               NULL) == 1 ||
           fail_crypto(error, "start libcrypto");
}

bool seal_random(void *data, size_t length, struct error *error)
{
    return kernel_random(data, length) || FAIL_ERRNO(error, "cannot get random bytes");
}

bool key_derive(const struct key *parent, struct span salt, const char *purpose,
                struct key *derived, struct error *error)
{
    EVP_PKEY_CTX *state = EVP_PKEY_CTX_new_id(EVP_PKEY_HKDF, NULL);
    const uint8_t *info = (const uint8_t *)purpose;
    bool ok = state && EVP_PKEY_derive_init(state) == 1 &&
              EVP_PKEY_CTX_set_hkdf_md(state, EVP_sha256()) == 1 &&
              EVP_PKEY_CTX_set1_hkdf_key(state, parent->bytes, KEY_SIZE) == 1 &&
              (salt.length == 0 ||
               EVP_PKEY_CTX_set1_hkdf_salt(state, salt.data, (int)salt.length) == 1) &&
              EVP_PKEY_CTX_add1_hkdf_info(state, info, (int)strlen(purpose)) == 1 &&
              EVP_PKEY_derive(state, derived->bytes, &(size_t){KEY_SIZE}) == 1;

    EVP_PKEY_CTX_free(state);
    return ok || fail_crypto(error, "derive a key");
}

bool key_equal(const struct key *left, const struct key *right)
{
    return CRYPTO_memcmp(left->bytes, right->bytes, KEY_SIZE) == 0;
}

static bool generate(struct exchange *exchange, struct public_key *public_key)
{
    EVP_PKEY_CTX *state = EVP_PKEY_CTX_new_id(EVP_PKEY_EC, NULL);
    uint8_t *point = NULL;
    bool ok = state && EVP_PKEY_keygen_init(state) == 1 &&
              EVP_PKEY_CTX_set_ec_paramgen_curve_nid(state, NID_X9_62_prime256v1) == 1 &&
              EVP_PKEY_keygen(state, &exchange->own) == 1 &&
              EVP_PKEY_get1_encoded_public_key(exchange->own, &point) == PUBLIC_KEY_SIZE;

    if (ok)
        memcpy(public_key->bytes, point, PUBLIC_KEY_SIZE);
    OPENSSL_free(point);
    EVP_PKEY_CTX_free(state);
    return ok;
}

struct exchange *exchange_create(struct public_key *public_key, struct error *error)
{
    struct exchange *exchange = memory_allocate(1, sizeof *exchange, error);

    if (exchange && (generate(exchange, public_key) || fail_crypto(error, "make a P-256 key")))
        return exchange;
    exchange_destroy(exchange);
    return NULL;
}

/*
 * Decoding refuses a point that is not on the curve. No more is needed, since P-256 has no
 * subgroups, and the point at infinity has no encoding of this length.
 */
bool exchange_conclude(const struct exchange *exchange, const struct public_key *their_public_key,
                       struct key *shared, struct error *error)
{
    EVP_PKEY *theirs = EVP_PKEY_new();
    EVP_PKEY_CTX *state = theirs ? EVP_PKEY_CTX_new(exchange->own, NULL) : NULL;
    bool ok =
        state && EVP_PKEY_copy_parameters(theirs, exchange->own) == 1 &&
        EVP_PKEY_set1_encoded_public_key(theirs, their_public_key->bytes, PUBLIC_KEY_SIZE) == 1 &&
        EVP_PKEY_derive_init(state) == 1 && EVP_PKEY_derive_set_peer(state, theirs) == 1 &&
        EVP_PKEY_derive(state, shared->bytes, &(size_t){KEY_SIZE}) == 1;

    EVP_PKEY_CTX_free(state);
    EVP_PKEY_free(theirs);
    return ok || fail_crypto(error, "agree on a key");
}

void exchange_destroy(struct exchange *exchange)
{
    if (exchange)
        EVP_PKEY_free(exchange->own);
    free(exchange);
}

struct cipher *cipher_create(const struct key *parent, struct span salt, const char *purpose,
                             struct error *error)
{
    struct cipher *cipher = memory_allocate(1, sizeof *cipher, error);
    struct key key;
    bool ok = cipher && key_derive(parent, salt, purpose, &key, error);

    if (ok) {
        cipher->state = EVP_CIPHER_CTX_new();
        ok = (cipher->state &&
              EVP_CipherInit_ex(cipher->state, EVP_aes_256_gcm(), NULL, key.bytes, NULL, 1) == 1) ||
             fail_crypto(error, "set up AES-256-GCM");
    }
    OPENSSL_cleanse(&key, sizeof key);
    if (ok)
        return cipher;
    cipher_destroy(cipher);
    return NULL;
}

void cipher_destroy(struct cipher *cipher)
{
    if (cipher)
        EVP_CIPHER_CTX_free(cipher->state);
    free(cipher);
}

static bool update(struct cipher *cipher, uint8_t *output, struct span input)
{
    int written;

    return input.length == 0 ||
           (input.length <= INT_MAX &&
            EVP_CipherUpdate(cipher->state, output, &written, input.data, (int)input.length) == 1);
}

static bool begin(struct cipher *cipher, bool sealing, uint64_t nonce, struct span associated)
{
    STACK_BUFFER(vector, 12);

    wire_put_u32(&vector, 0);
    wire_put_u64(&vector, nonce);
    return EVP_CipherInit_ex(cipher->state, NULL, NULL, NULL, vector.data, sealing) == 1 &&
           update(cipher, NULL, associated);
}

static bool finish(struct cipher *cipher)
{
    uint8_t nothing[EVP_MAX_BLOCK_LENGTH];
    int written;

    return EVP_CipherFinal_ex(cipher->state, nothing, &written) == 1;
}

bool cipher_seal(struct cipher *cipher, uint64_t nonce, struct span associated,
                 const struct span *parts, size_t part_count, struct buffer *sealed,
                 struct error *error)
{
    size_t total = SEAL_TAG_SIZE;

    for (size_t i = 0; i < part_count; i++)
        total += parts[i].length;
    uint8_t *output = buffer_reserve(sealed, total);
    if (!output)
        return FAIL(error, "no room for %zu sealed bytes", total);

    bool ok = begin(cipher, true, nonce, associated);
    for (size_t i = 0; ok && i < part_count; output += parts[i++].length)
        ok = update(cipher, output, parts[i]);
    if (!ok || !finish(cipher) ||
        EVP_CIPHER_CTX_ctrl(cipher->state, EVP_CTRL_GCM_GET_TAG, SEAL_TAG_SIZE, output) != 1)
        return fail_crypto(error, "encrypt");
    sealed->length += total;
    return true;
}

bool cipher_begin_opening(struct cipher *cipher, uint64_t nonce, struct span associated)
{
    return begin(cipher, false, nonce, associated);
}

bool cipher_open_piece(struct cipher *cipher, struct span piece, uint8_t *plain)
{
    return update(cipher, plain, piece);
}

bool cipher_end_opening(struct cipher *cipher, const uint8_t tag[static SEAL_TAG_SIZE])
{
    return EVP_CIPHER_CTX_ctrl(cipher->state, EVP_CTRL_GCM_SET_TAG, SEAL_TAG_SIZE, (void *)tag) ==
               1 &&
           finish(cipher);
}

bool cipher_open(struct cipher *cipher, uint64_t nonce, struct span associated, struct span sealed,
                 uint8_t *plain)
{
    if (sealed.length < SEAL_TAG_SIZE)
        return false;
    struct span body = {sealed.data, sealed.length - SEAL_TAG_SIZE};

    return cipher_begin_opening(cipher, nonce, associated) &&
           cipher_open_piece(cipher, body, plain) &&
           cipher_end_opening(cipher, body.data + body.length);
}
