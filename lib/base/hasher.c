#include "base/hasher.h"

#include <openssl/evp.h>
#include <string.h>
#include <xxhash.h>

#include "base/memory.h"

struct hasher {
    XXH3_state_t *xxh128; /* one of these two */
    EVP_MD_CTX *sha256;
    bool failed;
};

static bool restart(struct hasher *hasher)
{
    if (hasher->sha256)
        return EVP_DigestInit_ex(hasher->sha256, EVP_sha256(), NULL) == 1;
    return hasher->xxh128 && XXH3_128bits_reset(hasher->xxh128) == XXH_OK;
}

struct hasher *hasher_create(enum hash_kind kind, struct error *error)
{
    struct hasher *hasher = allocate(1, sizeof *hasher, error);

    if (!hasher)
        return NULL;
    if (kind == HASH_SHA256)
        hasher->sha256 = EVP_MD_CTX_new();
    else
        hasher->xxh128 = XXH3_createState();
    if (restart(hasher))
        return hasher;
    error_set(error, "cannot set up a hash");
    hasher_destroy(hasher);
    return NULL;
}

void hasher_destroy(struct hasher *hasher)
{
    if (!hasher)
        return;
    EVP_MD_CTX_free(hasher->sha256);
    XXH3_freeState(hasher->xxh128);
    free(hasher);
}

void hasher_add(struct hasher *hasher, const void *data, size_t length)
{
    hasher->failed |= hasher->sha256 ? EVP_DigestUpdate(hasher->sha256, data, length) != 1
                                     : XXH3_128bits_update(hasher->xxh128, data, length) != XXH_OK;
}

bool hasher_finish(struct hasher *hasher, struct hash *hash, struct error *error)
{
    hash->length = hash_length(hasher->sha256 ? HASH_SHA256 : HASH_XXH128);
    if (hasher->sha256) {
        hasher->failed |= EVP_DigestFinal_ex(hasher->sha256, hash->bytes, NULL) != 1;
    } else {
        XXH128_canonical_t canonical;

        XXH128_canonicalFromHash(&canonical, XXH3_128bits_digest(hasher->xxh128));
        memcpy(hash->bytes, canonical.digest, sizeof canonical.digest);
    }
    return (!hasher->failed && restart(hasher)) || FAIL(error, "cannot compute a hash");
}
