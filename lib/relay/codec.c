#include "relay/codec.h"

#include <string.h>
#include <zstd.h>

#include "base/workers.h"

#define BYTES_PER_SALT (64ULL << 30)

enum {
    SALT_SIZE = 16,
    HEADER_SIZE = 4 + 8 + SALT_SIZE + 8 + 4,
    TABLE_SIZE_MAX = 1 + 8 + 4 + BLOCK_EXTENTS_MAX * (1 + 4 + CHECKSUM_SIZE),
    OPENERS = 2 * WORKERS_MAX, /* This is enough for all threads of the source and one more host. */
    COMPRESSION_LEVEL = 1,
};

enum table_flag {
    FLAG_PREAMBLE = 1,
    FLAG_COMPRESSED = 2,
    FLAG_CLEAR = 4,
};

/* Every codec seals under a key of its own, which comes from the job's key and a random salt. */
struct salted_cipher {
    uint8_t salt[SALT_SIZE];
    struct cipher *cipher;
};

struct codec {
    struct key job_key;
    uint32_t transfer;
    struct transfer_params params;

    struct salted_cipher sealer;
    uint64_t nonce;
    uint64_t sealed_bytes;
    struct salted_cipher openers[OPENERS];
    size_t openers_made;

    ZSTD_CCtx *compressor;
    ZSTD_DCtx *decompressor;
    uint8_t *opened; /* A decrypted block, or data that is gathered for compression. */
    uint8_t *zipped; /* The output of compression or decompression. */
    uint8_t *scratch;
    struct buffer copy;
};

size_t codec_packed_size_max(const struct transfer_params *params)
{
    return HEADER_SIZE + TABLE_SIZE_MAX + params->block_size + SEAL_TAG_SIZE;
}

struct codec *codec_create(const struct key *job_key, uint32_t transfer,
                           const struct transfer_params *params, struct error *error)
{
    struct codec *codec = memory_allocate(1, sizeof *codec, error);

    if (!codec)
        return NULL;
    codec->job_key = *job_key;
    codec->transfer = transfer;
    codec->params = *params;
    codec->opened = malloc(codec_packed_size_max(params));
    codec->zipped = malloc(params->block_size);
    codec->scratch = malloc(params->block_size);
    if (codec->opened && codec->zipped && codec->scratch)
        return codec;
    error_set(error, "out of memory");
    codec_destroy(codec);
    return NULL;
}

void codec_destroy(struct codec *codec)
{
    if (!codec)
        return;
    cipher_destroy(codec->sealer.cipher);
    for (size_t i = 0; i < OPENERS; i++)
        cipher_destroy(codec->openers[i].cipher);
    ZSTD_freeCCtx(codec->compressor);
    ZSTD_freeDCtx(codec->decompressor);
    free(codec->opened);
    free(codec->zipped);
    free(codec->scratch);
    buffer_free(&codec->copy);
    free(codec);
}

uint8_t *codec_scratch(struct codec *codec)
{
    return codec->scratch;
}

static bool derive_cipher(const struct codec *codec, struct salted_cipher *salted,
                          struct error *error)
{
    cipher_destroy(salted->cipher);
    salted->cipher = cipher_create(&codec->job_key, (struct span){salted->salt, SALT_SIZE},
                                   "relaycp blocks", error);
    return salted->cipher != NULL;
}

static bool refresh_sealer(struct codec *codec, struct error *error)
{
    if (codec->sealer.cipher && codec->sealed_bytes < BYTES_PER_SALT)
        return true;
    /* The old key goes first, so that no failure below can make it use a nonce again. */
    cipher_destroy(codec->sealer.cipher);
    codec->sealer.cipher = NULL;
    codec->nonce = codec->sealed_bytes = 0;
    return seal_random(codec->sealer.salt, SALT_SIZE, error) &&
           derive_cipher(codec, &codec->sealer, error);
}

/* Lists the data, joining extents that lie side by side. Returns the number of parts. */
static size_t list_data(const struct block *block, struct span *parts)
{
    size_t count = 0;

    for (uint32_t i = 0; i < block->count; i++) {
        const struct extent *extent = &block->extents[i];

        if (extent->state != EXTENT_PRESENT)
            continue;
        if (count > 0 && parts[count - 1].data + parts[count - 1].length == extent->data)
            parts[count - 1].length += extent->length;
        else
            parts[count++] = (struct span){extent->data, extent->length};
    }
    return count;
}

/* Replaces the parts with one smaller one, if it can. */
static bool compress(struct codec *codec, struct span *parts, size_t *count)
{
    struct span whole = parts[0];

    if (*count > 1) {
        struct buffer gathered = buffer_over(codec->opened, codec->params.block_size);

        for (size_t i = 0; i < *count; i++)
            buffer_append(&gathered, parts[i].data, parts[i].length);
        whole = buffer_span(&gathered);
    }
    if (!codec->compressor && !(codec->compressor = ZSTD_createCCtx()))
        return false;

    size_t length = ZSTD_compressCCtx(codec->compressor, codec->zipped, whole.length - 1,
                                      whole.data, whole.length, COMPRESSION_LEVEL);
    if (ZSTD_isError(length))
        return false;
    parts[0] = (struct span){codec->zipped, length};
    *count = 1;
    return true;
}

static void put_table(struct buffer *table, const struct block *block, unsigned flags)
{
    wire_put_u8(table, (uint8_t)flags);
    wire_put_u64(table, block->first_extent);
    wire_put_u32(table, block->count);
    for (uint32_t i = 0; i < block->count; i++) {
        wire_put_u8(table, (uint8_t)block->extents[i].state);
        wire_put_u32(table, block->extents[i].length);
        if (block->extents[i].state >= EXTENT_SUMMED)
            checksum_put(table, block->extents[i].sum);
    }
}

bool codec_pack(struct codec *codec, const struct block *block, struct buffer *packed,
                struct error *error)
{
    STACK_BUFFER(table, TABLE_SIZE_MAX);
    struct span parts[1 + BLOCK_EXTENTS_MAX];
    size_t data_parts = list_data(block, parts + 1);
    unsigned flags = block->preamble ? FLAG_PREAMBLE : codec->params.encrypt ? 0 : FLAG_CLEAR;

    if (!refresh_sealer(codec, error))
        return false;
    if (data_parts > 0 && (codec->params.compress || block->preamble) &&
        compress(codec, parts + 1, &data_parts))
        flags |= FLAG_COMPRESSED;
    put_table(&table, block, flags);
    parts[0] = buffer_span(&table);

    size_t sealed_parts = flags & FLAG_CLEAR ? 1 : 1 + data_parts, sealed_length = SEAL_TAG_SIZE;
    for (size_t i = 0; i < sealed_parts; i++)
        sealed_length += parts[i].length;
    wire_put_u32(packed, codec->transfer);
    wire_put_u64(packed, block->number);
    buffer_append(packed, codec->sealer.salt, SALT_SIZE);
    wire_put_u64(packed, codec->nonce);
    wire_put_u32(packed, (uint32_t)sealed_length);
    codec->sealed_bytes += sealed_length;
    if (!cipher_seal(codec->sealer.cipher, codec->nonce++, buffer_span(packed), parts, sealed_parts,
                     packed, error))
        return false;
    for (size_t i = sealed_parts; i < 1 + data_parts; i++)
        buffer_append(packed, parts[i].data, parts[i].length);
    return !packed->failed || FAIL(error, "a block does not fit its buffer");
}

static struct cipher *opener_for(struct codec *codec, const uint8_t *salt)
{
    struct error ignored; /* The block counts as damaged, and is asked for again. */

    for (size_t i = 0; i < OPENERS; i++)
        if (codec->openers[i].cipher && memcmp(codec->openers[i].salt, salt, SALT_SIZE) == 0)
            return codec->openers[i].cipher;

    struct salted_cipher *opener = &codec->openers[codec->openers_made++ % OPENERS];
    memcpy(opener->salt, salt, SALT_SIZE);
    return derive_cipher(codec, opener, &ignored) ? opener->cipher : NULL;
}

/* Checks the header, opens the sealed part, and leaves `packed` at the clear part. */
static bool unseal(struct codec *codec, uint64_t number, struct reader *packed, struct span *opened)
{
    struct span header = {packed->at, HEADER_SIZE};
    uint8_t salt[SALT_SIZE];

    if (packed->left > codec_packed_size_max(&codec->params) ||
        wire_get_u32(packed) != codec->transfer || wire_get_u64(packed) != number)
        return false;
    wire_get_raw(packed, salt, SALT_SIZE);
    uint64_t nonce = wire_get_u64(packed);
    struct span sealed = wire_get_blob(packed);
    struct cipher *opener = packed->failed ? NULL : opener_for(codec, salt);

    *opened = (struct span){codec->opened, sealed.length - SEAL_TAG_SIZE};
    return opener && cipher_open(opener, nonce, header, sealed, codec->opened);
}

static unsigned get_table(struct reader *table, uint32_t block_size, struct block *block)
{
    unsigned flags = wire_get_u8(table);

    block->preamble = flags & FLAG_PREAMBLE;
    block->first_extent = wire_get_u64(table);
    block->count = wire_get_bounded(table, 1, BLOCK_EXTENTS_MAX);
    for (uint32_t i = 0, room = block_size; i < block->count && !table->failed; i++) {
        struct extent *extent = &block->extents[i];

        *extent = (struct extent){.state = wire_get_u8(table)};
        extent->length = wire_get_bounded(table, 1, room);
        room -= extent->length;
        table->failed |= extent->state == EXTENT_UNKNOWN || extent->state > EXTENT_PRESENT;
        if (extent->state >= EXTENT_SUMMED)
            extent->sum = checksum_get(table);
    }
    return flags;
}

static bool decompress(struct codec *codec, struct reader *data)
{
    if (!codec->decompressor && !(codec->decompressor = ZSTD_createDCtx()))
        return false;

    size_t length = ZSTD_decompressDCtx(codec->decompressor, codec->zipped,
                                        codec->params.block_size, data->at, data->left);
    *data = reader_over((struct span){codec->zipped, length});
    return !ZSTD_isError(length);
}

bool codec_unpack(struct codec *codec, uint64_t number, struct span packed, struct block *block)
{
    struct reader outer = reader_over(packed);
    struct span opened;

    if (!unseal(codec, number, &outer, &opened))
        return false;
    struct reader inner = reader_over(opened);
    unsigned flags = get_table(&inner, codec->params.block_size, block);
    struct reader *data = flags & FLAG_CLEAR ? &outer : &inner;

    block->number = number;
    if (inner.failed || ((flags & FLAG_COMPRESSED) && !decompress(codec, data)))
        return false;
    for (uint32_t i = 0; i < block->count; i++) {
        struct extent *extent = &block->extents[i];

        if (extent->state != EXTENT_PRESENT)
            continue;
        extent->data = wire_get_span(data, extent->length).data;
        if (!extent->data ||
            !checksum_equal(checksum_of(extent->data, extent->length), extent->sum))
            return false;
    }
    return reader_finished(&inner) && reader_finished(&outer);
}

struct span codec_copy(struct codec *codec, struct span packed)
{
    codec->copy.length = 0;
    codec->copy.failed = false; /* A copy that fails is empty, and so counts as damaged. */
    buffer_append(&codec->copy, packed.data, packed.length);
    return buffer_span(&codec->copy);
}

struct checksum codec_block_digest(const struct block *block)
{
    STACK_BUFFER(summary, 8 + BLOCK_EXTENTS_MAX * CHECKSUM_SIZE);

    wire_put_u64(&summary, block->number);
    for (uint32_t i = 0; i < block->count; i++)
        checksum_put(&summary, block->extents[i].sum);
    return checksum_of(summary.data, summary.length);
}

void codec_put_old_sums(struct buffer *buffer, const struct block *hashed)
{
    uint32_t count = hashed->count;

    while (count > 0 && hashed->extents[count - 1].state == EXTENT_UNKNOWN)
        count--;
    for (uint32_t i = 0; i < count; i++) {
        wire_put_u8(buffer, (uint8_t)hashed->extents[i].state);
        if (hashed->extents[i].state == EXTENT_SUMMED)
            checksum_put(buffer, hashed->extents[i].sum);
    }
}

struct extent codec_get_old_sum(struct reader *old_sums)
{
    struct extent old_sum = {.state = wire_get_u8(old_sums)};

    if (old_sum.state == EXTENT_SUMMED)
        old_sum.sum = checksum_get(old_sums);
    if (old_sums->failed || old_sum.state > EXTENT_SUMMED)
        old_sum.state = EXTENT_UNKNOWN;
    return old_sum;
}

uint64_t codec_fingerprint(struct span old_sums)
{
    return old_sums.length > 0 ? checksum_of(old_sums.data, old_sums.length).low | 1 : 0;
}
