/* Even a block that is properly sealed unpacks only to data within one block's size. */
#include "relay/codec.h"
#include "relay/old_sums.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const uint8_t salt[16];
    static const struct key key;
    static struct codec *codec;
    static struct cipher *cipher;
    struct reader input = reader_over((struct span){data, size});
    struct buffer packed = {0};
    struct block block;
    struct error error;

    if (!codec) {
        codec =
            codec_create(&key, 1, &(struct transfer_params){.block_size = BLOCK_SIZE_MIN}, &error);
        cipher = cipher_create(&key, (struct span){salt, sizeof salt}, "relaycp blocks", &error);
    }
    bool seals_data = wire_get_u8(&input) & 1;
    size_t data_length = wire_get_u8(&input);
    struct span table = wire_get_span(&input, input.left - MIN(data_length, input.left));
    struct span bytes = wire_get_span(&input, input.left);
    STACK_BUFFER(trailer, 64);

    wire_put_u32(&trailer, 1);
    wire_put_u64(&trailer, 0);
    buffer_append(&trailer, salt, sizeof salt);
    wire_put_u64(&trailer, 0);
    wire_put_u32(&trailer, (uint32_t)table.length);
    if (seals_data)
        require(cipher_seal(cipher, 1, (struct span){0}, &bytes, 1, &packed, &error));
    else
        buffer_append(&packed, bytes.data, bytes.length);
    require(cipher_seal(cipher, 0, buffer_span(&trailer), &table, 1, &packed, &error));
    buffer_append(&packed, trailer.data, trailer.length);

    if (codec_unpack(codec, 0, (struct packed_block){.bytes = buffer_span(&packed)},
                     (struct buffer){0}, &block)) {
        uint64_t total = 0;

        for (uint32_t i = 0; i < block.count; i++)
            total += block.extents[i].length;
        require(total <= BLOCK_SIZE_MIN);
    }
    require(!codec_unpack(codec, 0, (struct packed_block){.bytes = {data, size}},
                          (struct buffer){0}, &block));
    struct old_extent old[BLOCK_EXTENTS_MAX];
    old_sums_get((struct span){data, size}, old, BLOCK_EXTENTS_MAX);
    for (size_t i = 0; i < BLOCK_EXTENTS_MAX; i++)
        require(old[i].versions < block_version_bit(OLD_VERSIONS_MAX));
    buffer_free(&packed);
    return 0;
}
