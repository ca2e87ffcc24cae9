/*
 * The change of key after 64 GiB. To get there quickly, the linker leads the codec's calls of
 * cipher_seal and kernel_random through this file, which can leave out the encryption, or fail.
 */
#include "tests/unit/support.h"

#include <errno.h>
#include <unistd.h>

#include "base/kernel.h"
#include "relay/codec.h"
#include "tests/faults/wrap.h"

#define BYTES_PER_KEY (64ULL << 30)

enum {
    SALT_SIZE = 16,
    TRAILER_SIZE = 40,
};

/* What a packed block's trailer says of its seal. No two blocks may have the same. */
struct seal_name {
    uint8_t salt[SALT_SIZE];
    uint64_t nonce;
};

static const struct key job_key = {{1}};
static const struct transfer_params params = {.block_size = BLOCK_SIZE_MAX, .encrypt = true};
static struct codec *sender, *receiver;
static bool skipping_encryption, out_of_entropy;

WRAP(bool, cipher_seal, struct cipher *cipher, uint64_t nonce, struct span associated,
     const struct span *parts, size_t part_count, struct buffer *sealed, struct error *error)
{
    return skipping_encryption ||
           REAL(cipher_seal)(cipher, nonce, associated, parts, part_count, sealed, error);
}

WRAP(bool, kernel_random, void *data, size_t length)
{
    errno = EIO;
    return !out_of_entropy && REAL(kernel_random)(data, length);
}

static bool pack(struct span data, struct checksum sum, struct buffer *packed)
{
    struct block block = {.number = 7};

    block_shape_single(&block, data.length);
    block.extents[0] =
        (struct extent){EXTENT_PRESENT, (uint32_t)data.length, sum, .data = data.data};
    return codec_pack(sender, &block, NULL, packed, &failure);
}

static struct seal_name name_of(struct span packed)
{
    struct reader trailer =
        reader_over((struct span){packed.data + packed.length - TRAILER_SIZE, TRAILER_SIZE});
    struct seal_name name;

    wire_get_u32(&trailer);
    wire_get_u64(&trailer);
    wire_get_raw(&trailer, name.salt, SALT_SIZE);
    name.nonce = wire_get_u64(&trailer);
    assert_false(trailer.failed);
    return name;
}

static bool pack_text(struct buffer *packed)
{
    const struct span text = span_of("the same text each time");

    assert_non_null(buffer_reserve(packed, codec_packed_size_max(&params)));
    return pack(text, checksum_of(text.data, text.length), packed);
}

/* Packs a short block with real encryption, and has the receiver open it. */
static struct seal_name send_text(void)
{
    struct buffer packed = {0};
    struct block block;

    assert_ok(pack_text(&packed));
    assert_true(codec_unpack(receiver, 7, (struct packed_block){.bytes = buffer_span(&packed)},
                             (struct buffer){0}, &block));

    struct seal_name name = name_of(buffer_span(&packed));
    buffer_free(&packed);
    return name;
}

static void pretend_to_send(uint64_t bytes)
{
    uint8_t *unread = malloc(BLOCK_SIZE_MAX), trailer[TRAILER_SIZE];

    assert_non_null(unread);
    memset(unread, 1, BLOCK_SIZE_MAX);
    skipping_encryption = true;
    for (uint64_t sent = 0; sent < bytes; sent += BLOCK_SIZE_MAX) {
        struct buffer packed = buffer_over(trailer, sizeof trailer);

        assert_ok(pack((struct span){unread, BLOCK_SIZE_MAX}, (struct checksum){0}, &packed));
    }
    skipping_encryption = false;
    free(unread);
}

static int open_codecs(void **state)
{
    out_of_entropy = false;
    sender = codec_create(&job_key, 1, &params, &failure);
    receiver = codec_create(&job_key, 1, &params, &failure);
    return sender && receiver ? 0 : -1;
}

static int close_codecs(void **state)
{
    codec_destroy(sender);
    codec_destroy(receiver);
    return 0;
}

static void the_key_changes_after_every_64_gib_and_the_receiver_follows(void **state)
{
    struct seal_name first = send_text();

    for (int round = 0; round < 2; round++) {
        pretend_to_send(BYTES_PER_KEY - BLOCK_SIZE_MAX);
        struct seal_name last = send_text();
        assert_memory_equal(last.salt, first.salt, SALT_SIZE);
        assert_int_equal(last.nonce, 2 * BYTES_PER_KEY / BLOCK_SIZE_MAX);

        pretend_to_send(BLOCK_SIZE_MAX);
        first = send_text();
        assert_memory_not_equal(first.salt, last.salt, SALT_SIZE);
        assert_int_equal(first.nonce, 0);
    }
}

/* A relay goes on after a block that it could not pack. */
static void nothing_is_sealed_until_a_failed_change_of_key_has_succeeded(void **state)
{
    struct seal_name before = send_text();
    struct buffer packed = {0};

    pretend_to_send(BYTES_PER_KEY);
    out_of_entropy = true;
    for (int attempt = 0; attempt < 3; attempt++) {
        assert_fails_with(pack_text(&packed), "cannot get random bytes");
        assert_int_equal(packed.length, 0);
    }
    out_of_entropy = false;
    assert_memory_not_equal(send_text().salt, before.salt, SALT_SIZE);
    buffer_free(&packed);
}

int main(void)
{
#define TEST(function) cmocka_unit_test_setup_teardown(function, open_codecs, close_codecs)
    const struct CMUnitTest tests[] = {
        TEST(the_key_changes_after_every_64_gib_and_the_receiver_follows),
        TEST(nothing_is_sealed_until_a_failed_change_of_key_has_succeeded),
    };

    return cmocka_run_group_tests_name("codec", tests, NULL, NULL);
}
