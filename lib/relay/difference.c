#include "relay/difference.h"

#include <sys/mman.h>
#include <zstd.h>

#include "base/zeros.h"
#include "relay/codec.h"

struct differ {
    struct transfer_params params;
    ZSTD_CCtx *compressor;
    ZSTD_DCtx *decompressor;
    struct block bases;

    /* These have room for a block each, in one mapping. An extent has the same place in both. */
    size_t room;
    uint8_t *old;
    uint8_t *made;
};

struct differ *differ_create(const struct transfer_params *params, struct error *error)
{
    struct differ *differ = memory_allocate(1, sizeof *differ, error);

    if (!differ)
        return NULL;
    differ->params = *params;
    differ->room = codec_packed_size_max(params);
    differ->compressor = ZSTD_createCCtx();
    differ->decompressor = ZSTD_createDCtx();
    if (((differ->compressor && differ->decompressor) || FAIL_MEMORY(error)) &&
        (differ->old = memory_map_buffers(2 * differ->room, error))) {
        differ->made = differ->old + differ->room;
        return differ;
    }
    differ_destroy(differ);
    return NULL;
}

void differ_destroy(struct differ *differ)
{
    if (!differ)
        return;
    ZSTD_freeCCtx(differ->compressor);
    ZSTD_freeDCtx(differ->decompressor);
    if (differ->old)
        munmap(differ->old, 2 * differ->room);
    free(differ);
}

const struct block *differ_read_bases(struct differ *differ, struct block_io *io, unsigned worker,
                                      const struct block *block, const bool *wanted)
{
    struct block *bases = &differ->bases;
    const uint8_t *room = differ->old;

    bases->number = block->number;
    bases->first_extent = block->first_extent;
    bases->count = block->count;
    for (uint32_t i = 0; i < block->count; room += block->extents[i++].length)
        bases->extents[i] = (struct extent){.state = wanted[i] ? EXTENT_DIFFERENCE : EXTENT_UNKNOWN,
                                            .length = block->extents[i].length,
                                            .data = room,
                                            .base = block->extents[i].base};
    if (io->ops->read_bases)
        io->ops->read_bases(io, worker, bases);
    return bases;
}

/* The inner loop has a fixed length, so that compilers use vectors for it. */
static void xor_into(uint8_t *restrict target, const uint8_t *restrict other, size_t length)
{
    enum {
        STEP = 64
    };
    size_t at = 0;

    for (; at + STEP <= length; at += STEP)
        for (size_t i = 0; i < STEP; i++)
            target[at + i] ^= other[at + i];
    for (; at < length; at++)
        target[at] ^= other[at];
}

static size_t place_of(const struct differ *differ, uint32_t index)
{
    return (size_t)(differ->bases.extents[index].data - differ->old);
}

/* Returns the length, or 0 if that would be above `limit`. */
static size_t compress(struct differ *differ, const uint8_t *data, size_t length, uint8_t *into,
                       size_t limit)
{
    size_t result =
        ZSTD_compressCCtx(differ->compressor, into, limit, data, length, CODEC_COMPRESSION_LEVEL);

    return ZSTD_isError(result) ? 0 : result;
}

/*
 * Counting the bytes that have stayed the same is far quicker than compressing, and keeps the cost
 * low where everything has changed. Zeros in the new content cost nothing without a difference.
 */
static bool is_promising(const uint8_t *changes, const struct extent *extent)
{
    size_t unchanged = zeros_count((struct span){changes, extent->length});

    return unchanged >= extent->length / 4 &&
           unchanged > zeros_count((struct span){extent->data, extent->length});
}

struct span differ_make(struct differ *differ, const struct block *block, uint32_t index)
{
    const struct extent *extent = &block->extents[index];
    uint8_t *changes = differ->old + place_of(differ, index),
            *made = differ->made + place_of(differ, index);

    xor_into(changes, extent->data, extent->length);

    size_t length = is_promising(changes, extent)
                        ? compress(differ, changes, extent->length, made,
                                   extent->length - extent->length / 8 - 1)
                        : 0;
    /* With --compress, a large difference must also beat the new content compressed. */
    if (differ->params.compress && length > extent->length / 16 &&
        compress(differ, extent->data, extent->length, changes, length) > 0)
        length = 0;
    return (struct span){made, length};
}

bool differ_apply(struct differ *differ, struct block *block, uint32_t index)
{
    struct extent *extent = &block->extents[index];
    uint8_t *made = differ->made + place_of(differ, index);

    if (ZSTD_decompressDCtx(differ->decompressor, made, extent->length, extent->data,
                            extent->difference_length) != extent->length)
        return false;
    xor_into(made, differ->old + place_of(differ, index), extent->length);
    extent->state = EXTENT_PRESENT;
    extent->data = made;
    return checksum_equal(checksum_of(made, extent->length), extent->sum);
}
