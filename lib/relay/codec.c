#include "relay/codec.h"

#include <string.h>
#include <sys/mman.h>
#include <zstd.h>

#include "base/workers.h"
#include "relay/zero_runs.h"

#define BYTES_PER_SALT (64ULL << 30)

/* This much sealed data and its plain text together fit into the innermost cache. */
#define PIECE_SIZE (16 * KIB)

enum {
    SALT_SIZE = 16,
    TRAILER_SIZE = 4 + 8 + SALT_SIZE + 8 + 4,
    DIFFERENCE_FIELDS_SIZE = 8 + 4,
    TABLE_SIZE_MAX =
        1 + 8 + 4 + BLOCK_EXTENTS_MAX * (1 + 4 + CHECKSUM_SIZE + DIFFERENCE_FIELDS_SIZE),
    OPENERS = 2 * WORKERS_MAX, /* This is enough for all threads of the source and one more host. */
    HAS_BASE = 0x80,           /* This bit is added to an extent's state. */
    BUFFERS = 4,
};

enum table_flag {
    FLAG_PREAMBLE = 1,
    FLAG_COMPRESSED = 2,
    FLAG_CLEAR = 4,
    FLAG_ZERO_RUNS = 8,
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
    size_t room;     /* The size of each of the buffers below, which share one mapping. */
    uint8_t *opened; /* Decrypted data, or data that is gathered for compression. */
    uint8_t *zipped; /* The output of compression or decompression. */
    uint8_t *scratch;
    uint8_t *copy;
};

/* Decrypts a block's data as the checksums get to it. */
struct opening {
    struct piece_maker maker;
    struct cipher *cipher;
    struct reader sealed; /* What is left to decrypt. */
    uint8_t *end;         /* The end of the plain text so far. */
};

size_t codec_packed_size_max(const struct transfer_params *params)
{
    size_t unused = params->has_differences ? 0 : BLOCK_EXTENTS_MAX * DIFFERENCE_FIELDS_SIZE;
    size_t most = params->block_size + TABLE_SIZE_MAX - unused + 2 * SEAL_TAG_SIZE + TRAILER_SIZE;

    return number_divide_up(most, BLOCK_ALIGNMENT) * BLOCK_ALIGNMENT;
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
    codec->room = codec_packed_size_max(params);
    codec->opened = memory_map_buffers(BUFFERS * codec->room, error);
    if (!codec->opened) {
        free(codec);
        return NULL;
    }
    codec->zipped = codec->opened + codec->room;
    codec->scratch = codec->zipped + codec->room;
    codec->copy = codec->scratch + codec->room;
    return codec;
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
    munmap(codec->opened, BUFFERS * codec->room);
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

        size_t length =
            extent->state == EXTENT_PRESENT ? extent->length : extent->difference_length;

        if (extent->state < EXTENT_PRESENT)
            continue;
        if (count > 0 && parts[count - 1].data + parts[count - 1].length == extent->data)
            parts[count - 1].length += length;
        else
            parts[count++] = (struct span){extent->data, length};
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
                                      whole.data, whole.length, CODEC_COMPRESSION_LEVEL);
    if (ZSTD_isError(length))
        return false;
    parts[0] = (struct span){codec->zipped, length};
    *count = 1;
    return true;
}

/* Returns the flag for what it has done to make the parts smaller, or 0. */
static unsigned shrink(struct codec *codec, const struct block *block, struct span *parts,
                       size_t *count)
{
    struct buffer packed = buffer_over(codec->zipped, codec->room);

    if (*count > 0 && (codec->params.compress || block->preamble) && compress(codec, parts, count))
        return FLAG_COMPRESSED;
    if (!zero_runs_found(parts, *count))
        return 0;
    zero_runs_pack(parts, *count, &packed);
    parts[0] = buffer_span(&packed);
    *count = 1;
    return FLAG_ZERO_RUNS;
}

static void put_table(struct buffer *table, const struct block *block, unsigned flags)
{
    wire_put_u8(table, (uint8_t)flags);
    wire_put_u64(table, block->first_extent);
    wire_put_u32(table, block->count);
    for (uint32_t i = 0; i < block->count; i++) {
        const struct extent *extent = &block->extents[i];

        wire_put_u8(table, (uint8_t)(extent->state | (extent->base ? HAS_BASE : 0)));
        wire_put_u32(table, extent->length);
        if (extent->state >= EXTENT_SUMMED)
            checksum_put(table, extent->sum);
        if (extent->base)
            wire_put_u64(table, extent->base);
        if (extent->state == EXTENT_DIFFERENCE)
            wire_put_u32(table, extent->difference_length);
    }
}

/* Appends the data to `packed`, which is empty. Clear data may be in its place already. */
static bool put_data(struct codec *codec, const struct span *parts, size_t count, bool clear,
                     uint64_t nonce, struct buffer *packed, struct error *error)
{
    size_t length = 0;

    for (size_t i = 0; i < count; length += parts[i++].length)
        if (clear && parts[i].data != packed->data + length)
            memmove(packed->data + length, parts[i].data, parts[i].length);
    if (clear) {
        packed->length = length;
        return true;
    }
    codec->sealed_bytes += length;
    return cipher_seal(codec->sealer.cipher, nonce, (struct span){0}, parts, count, packed, error);
}

bool codec_pack(struct codec *codec, const struct block *block, bool *is_apart,
                struct buffer *packed, struct error *error)
{
    STACK_BUFFER(table, TABLE_SIZE_MAX);
    STACK_BUFFER(trailer, TRAILER_SIZE);
    struct span parts[BLOCK_EXTENTS_MAX];
    size_t count = list_data(block, parts);
    unsigned flags = block->preamble ? FLAG_PREAMBLE : codec->params.encrypt ? 0 : FLAG_CLEAR;

    if (!refresh_sealer(codec, error))
        return false;
    flags |= shrink(codec, block, parts, &count);
    put_table(&table, block, flags);
    if (is_apart && (*is_apart = *is_apart && flags == FLAG_CLEAR && count == 1))
        parts[0].data = packed->data;

    uint64_t nonce = codec->nonce;
    struct span plain_table = buffer_span(&table);
    codec->nonce += 2;
    codec->sealed_bytes += table.length;
    wire_put_u32(&trailer, codec->transfer);
    wire_put_u64(&trailer, block->number);
    buffer_append(&trailer, codec->sealer.salt, SALT_SIZE);
    wire_put_u64(&trailer, nonce);
    wire_put_u32(&trailer, (uint32_t)table.length);
    if (!put_data(codec, parts, count, flags & FLAG_CLEAR, nonce + 1, packed, error) ||
        !cipher_seal(codec->sealer.cipher, nonce, buffer_span(&trailer), &plain_table, 1, packed,
                     error))
        return false;
    buffer_append(packed, trailer.data, trailer.length);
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

/*
 * Checks the trailer, opens the table, and cuts both off `packed`. Returns the cipher for the data,
 * which goes with `nonce`, or NULL.
 */
static struct cipher *open_table(struct codec *codec, uint64_t number, struct span *packed,
                                 struct buffer *table, uint64_t *nonce)
{
    if (packed->length < TRAILER_SIZE + SEAL_TAG_SIZE || packed->length > codec->room)
        return NULL;

    struct span trailer = {packed->data + packed->length - TRAILER_SIZE, TRAILER_SIZE};
    struct reader reader = reader_over(trailer);
    uint8_t salt[SALT_SIZE];

    packed->length -= TRAILER_SIZE + SEAL_TAG_SIZE;
    if (wire_get_u32(&reader) != codec->transfer || wire_get_u64(&reader) != number)
        return NULL;
    wire_get_raw(&reader, salt, SALT_SIZE);
    uint64_t table_nonce = wire_get_u64(&reader);
    table->length = wire_get_bounded(&reader, 0, (uint32_t)MIN(packed->length, TABLE_SIZE_MAX));
    packed->length -= table->length;
    *nonce = table_nonce + 1;

    struct cipher *opener = reader.failed ? NULL : opener_for(codec, salt);
    struct span sealed = {packed->data + packed->length, table->length + SEAL_TAG_SIZE};
    return opener && cipher_open(opener, table_nonce, trailer, sealed, table->data) ? opener : NULL;
}

static unsigned get_table(struct reader *table, uint32_t block_size, struct block *block)
{
    unsigned flags = wire_get_u8(table);

    block->preamble = flags & FLAG_PREAMBLE;
    block->first_extent = wire_get_u64(table);
    block->count = wire_get_bounded(table, 1, BLOCK_EXTENTS_MAX);
    for (uint32_t i = 0, room = block_size; i < block->count && !table->failed; i++) {
        struct extent *extent = &block->extents[i];

        uint8_t state = wire_get_u8(table);

        *extent = (struct extent){.state = state % HAS_BASE};
        extent->length = wire_get_bounded(table, 1, room);
        room -= extent->length;
        table->failed |= extent->state == EXTENT_UNKNOWN || extent->state > EXTENT_DIFFERENCE;
        if (extent->state >= EXTENT_SUMMED)
            extent->sum = checksum_get(table);
        if (state & HAS_BASE)
            extent->base = wire_get_u64(table);
        if (extent->state == EXTENT_DIFFERENCE)
            extent->difference_length = wire_get_bounded(table, 1, extent->length);
    }
    return flags;
}

static bool decompress(struct codec *codec, struct span *data)
{
    if (!codec->decompressor && !(codec->decompressor = ZSTD_createDCtx()))
        return false;

    size_t length = ZSTD_decompressDCtx(codec->decompressor, codec->zipped,
                                        codec->params.block_size, data->data, data->length);
    *data = (struct span){codec->zipped, length};
    return !ZSTD_isError(length);
}

static bool expand(struct codec *codec, unsigned flags, struct span *data)
{
    struct buffer expanded = buffer_over(codec->zipped, codec->params.block_size);

    if (flags & FLAG_COMPRESSED)
        return decompress(codec, data);
    if (!(flags & FLAG_ZERO_RUNS))
        return true;
    if (!zero_runs_unpack(*data, &expanded))
        return false;
    *data = buffer_span(&expanded);
    return true;
}

/* Shares `data` out among the extents, and compares the checksums of those that are present. */
static bool check_extents(struct block *block, struct span data, struct piece_maker *maker)
{
    struct reader rest = reader_over(data);

    for (uint32_t i = 0; i < block->count; i++) {
        struct extent *extent = &block->extents[i];

        if (extent->state == EXTENT_DIFFERENCE)
            extent->data = wire_get_span(&rest, extent->difference_length).data;
        if (extent->state != EXTENT_PRESENT)
            continue;

        struct span bytes = wire_get_span(&rest, extent->length);
        extent->data = bytes.data;
        if (rest.failed || !checksum_equal(checksum_of_pieces(bytes, maker), extent->sum))
            return false;
    }
    return reader_finished(&rest);
}

static const uint8_t *open_piece(struct piece_maker *maker, const uint8_t *next)
{
    struct opening *opening = CONTAINER_OF(maker, struct opening, maker);

    if (next == opening->end) {
        struct span piece = wire_get_span(&opening->sealed, MIN(opening->sealed.left, PIECE_SIZE));

        /* If this fails, so does the check of the tag. */
        (void)cipher_open_piece(opening->cipher, piece, opening->end);
        opening->end += piece.length;
    }
    return opening->end;
}

static bool has_difference(const struct block *block)
{
    for (uint32_t i = 0; i < block->count; i++)
        if (block->extents[i].state == EXTENT_DIFFERENCE)
            return true;
    return false;
}

/* Opens data that is all as it will be written, and checks it in the same pass. */
static bool open_and_check(struct cipher *opener, uint64_t nonce, struct span sealed, uint8_t *room,
                           struct block *block)
{
    struct span body = {sealed.data, sealed.length - SEAL_TAG_SIZE};
    struct opening opening = {{open_piece}, opener, reader_over(body), room};

    return cipher_begin_opening(opener, nonce, (struct span){0}) &&
           check_extents(block, (struct span){room, body.length}, &opening.maker) &&
           cipher_end_opening(opener, body.data + body.length);
}

bool codec_unpack(struct codec *codec, uint64_t number, struct packed_block packed,
                  struct buffer room, struct block *block)
{
    STACK_BUFFER(plain_table, TABLE_SIZE_MAX);
    struct span data = packed.bytes;
    uint64_t nonce;
    struct cipher *opener = open_table(codec, number, &data, &plain_table, &nonce);

    if (!opener)
        return false;

    struct reader table = reader_over(buffer_span(&plain_table));
    unsigned flags = get_table(&table, codec->params.block_size, block);
    block->number = number;
    if (!reader_finished(&table) || (!(flags & FLAG_CLEAR) && data.length < SEAL_TAG_SIZE))
        return false;
    if (packed.apart.length > 0)
        return flags == FLAG_CLEAR && data.length == packed.apart.length &&
               check_extents(block, packed.apart, NULL);
    if (!(flags & (FLAG_CLEAR | FLAG_COMPRESSED | FLAG_ZERO_RUNS)) && !has_difference(block)) {
        bool fits = room.data && room.capacity == data.length - SEAL_TAG_SIZE;

        return open_and_check(opener, nonce, data, fits ? room.data : codec->opened, block);
    }
    if (!(flags & FLAG_CLEAR)) {
        if (!cipher_open(opener, nonce, (struct span){0}, data, codec->opened))
            return false;
        data = (struct span){codec->opened, data.length - SEAL_TAG_SIZE};
    }
    return expand(codec, flags, &data) && check_extents(block, data, NULL);
}

struct span codec_copy(struct codec *codec, struct span packed)
{
    size_t length = MIN(packed.length, codec->room);

    return (struct span){memcpy(codec->copy, packed.data, length), length};
}

struct checksum codec_block_digest(const struct block *block)
{
    STACK_BUFFER(summary, 8 + BLOCK_EXTENTS_MAX * CHECKSUM_SIZE);

    wire_put_u64(&summary, block->number);
    for (uint32_t i = 0; i < block->count; i++)
        checksum_put(&summary, block->extents[i].sum);
    return checksum_of(summary.data, summary.length);
}
