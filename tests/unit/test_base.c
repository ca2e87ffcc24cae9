#include "tests/unit/support.h"

#include <errno.h>

#include "base/checksum_kernel.h"
#include "base/format.h"
#include "base/parse.h"
#include "base/seal.h"
#include "base/text.h"

static void a_long_error_keeps_its_context_and_its_cause(void **state)
{
    char path[4000] = "";

    memset(path, 'x', sizeof path - 1);
    errno = ENOSPC;
    error_set_errno(&failure, "%s", path);
    error_prefix(&failure, "node1");
    assert_true(text_has_prefix(failure.text, "node1: xxx"));
    assert_true(text_has_suffix(failure.text, "xxx: No space left on device"));
    assert_int_equal(failure.code, ENOSPC);
}

static void wire_values_are_big_endian_and_come_back(void **state)
{
    struct buffer buffer = {0};

    wire_put_u16(&buffer, 0x0102);
    wire_put_u64(&buffer, 0x030405060708090a);
    wire_put_string(&buffer, "a");
    wire_put_blob(&buffer, span_of("bc"));
    assert_int_equal(buffer.length, 18);
    assert_memory_equal(buffer.data, "\1\2\3\4\5\6\7\10\11\12a\0\0\0\0\2bc", 18);

    for (size_t length = 0; length <= buffer.length; length++) {
        struct reader reader = reader_over((struct span){buffer.data, length});
        bool same = wire_get_u16(&reader) == 0x0102 &&
                    wire_get_u64(&reader) == 0x030405060708090a &&
                    strcmp(wire_get_string(&reader), "a") == 0 &&
                    span_equal(wire_get_blob(&reader), span_of("bc"));

        assert_int_equal(same, length == buffer.length);
        assert_int_equal(reader_finished(&reader), length == buffer.length);
    }
    buffer_free(&buffer);
}

static void a_fixed_buffer_fails_instead_of_overflowing(void **state)
{
    uint8_t storage[5];
    struct buffer buffer = buffer_over(storage, sizeof storage);

    wire_put_u32(&buffer, 1);
    wire_put_u16(&buffer, 2);
    wire_put_u8(&buffer, 3);
    assert_true(buffer.failed);
    assert_int_equal(buffer.length, 4);
}

static const uint8_t *make_odd_piece(struct piece_maker *maker, const uint8_t *next)
{
    return next + 1 + (uintptr_t)next * 7 % 1499;
}

static void assert_kernel_gives(checksum_kernel *kernel, struct span data, struct checksum expected)
{
    assert_true(checksum_equal(kernel(data, NULL), expected));
    assert_true(checksum_equal(kernel(data, &(struct piece_maker){make_odd_piece}), expected));
}

static void every_checksum_kernel_agrees_with_libxxhash(void **state)
{
    static uint8_t data[70000];
    struct dice dice = {.seed = 1};

    fill_randomly(&dice, data, sizeof data);
    for (int i = 0; i < 500; i++) {
        size_t start = roll(&dice, 64), length = roll(&dice, i % 2 ? 300 : sizeof data - 64);
        XXH128_hash_t library = XXH3_128bits(data + start, length);
        struct checksum expected = {library.high64, library.low64};

        assert_true(checksum_equal(checksum_of(data + start, length), expected));
        assert_kernel_gives(checksum_baseline, (struct span){data + start, length}, expected);
#ifdef __x86_64__
        if (__builtin_cpu_supports("avx2"))
            assert_kernel_gives(checksum_avx2, (struct span){data + start, length}, expected);
#endif
    }
}

static void checksums_add_with_carry(void **state)
{
    struct checksum sum =
        checksum_add((struct checksum){UINT64_MAX, UINT64_MAX}, (struct checksum){5, 3});

    assert_true(checksum_equal(sum, (struct checksum){5, 2}));
}

static void a_seal_binds_key_salt_nonce_and_associated_data(void **state)
{
    struct key key = {{1}};
    struct cipher *right = cipher_create(&key, span_of("salt"), "test", &failure);
    struct cipher *wrong = cipher_create(&key, span_of("salz"), "test", &failure);
    const struct span parts[] = {span_of("hello, "), span_of("world")};
    struct buffer sealed = {0};
    uint8_t plain[12];

    assert_ok(cipher_seal(right, 7, span_of("header"), parts, 2, &sealed, &failure));
    assert_null(memmem(sealed.data, sealed.length, "world", 5));
    assert_false(cipher_open(wrong, 7, span_of("header"), buffer_span(&sealed), plain));
    assert_false(cipher_open(right, 8, span_of("header"), buffer_span(&sealed), plain));
    assert_false(cipher_open(right, 7, span_of("Header"), buffer_span(&sealed), plain));
    assert_true(cipher_open(right, 7, span_of("header"), buffer_span(&sealed), plain));
    assert_memory_equal(plain, "hello, world", sizeof plain);
    buffer_free(&sealed);
    cipher_destroy(right);
    cipher_destroy(wrong);
}

static void an_exchange_agrees_on_a_key_and_refuses_points_off_the_curve(void **state)
{
    struct public_key left_public, right_public;
    struct exchange *left = exchange_create(&left_public, &failure);
    struct exchange *right = exchange_create(&right_public, &failure);
    struct key left_key, right_key;

    assert_ok(left && right);
    assert_ok(exchange_conclude(left, &right_public, &left_key, &failure));
    assert_ok(exchange_conclude(right, &left_public, &right_key, &failure));
    assert_true(key_equal(&left_key, &right_key));
    assert_ok(exchange_conclude(left, &left_public, &right_key, &failure));
    assert_false(key_equal(&left_key, &right_key));

    for (size_t i = 0; i < PUBLIC_KEY_SIZE; i++) {
        struct public_key damaged = right_public;

        damaged.bytes[i] ^= 1;
        assert_false(exchange_conclude(left, &damaged, &left_key, &failure));
    }
    assert_false(exchange_conclude(left, &(struct public_key){{0}}, &left_key, &failure));
    assert_false(exchange_conclude(left, &(struct public_key){{4}}, &left_key, &failure));
    exchange_destroy(left);
    exchange_destroy(right);
}

/* Hosts with different versions of libcrypto must agree. `openssl kdf` gives this value. */
static void a_derived_key_is_that_of_hkdf_sha_256(void **state)
{
    struct key derived;

    assert_ok(key_derive(&(struct key){{1}}, span_of("salt"), "test", &derived, &failure));
    assert_memory_equal(derived.bytes,
                        "\xd1\xa5\x9a\x68\xa3\xb4\x88\x46\x72\x13\x7f\xdf\x35\xd8\x39\x90"
                        "\xfc\x09\x37\x1b\x37\x2b\xc2\x79\xa9\xeb\x9a\x2e\xc4\xbb\x7a\x64",
                        KEY_SIZE);
}

static void foreign_text_cannot_steer_a_terminal(void **state)
{
    static const char *const cases[][2] = {
        {"caf\xc3\xa9\t\xf0\x9f\x90\x8d", "caf\xc3\xa9\t\xf0\x9f\x90\x8d"},
        {"a\033[2Jb\r\n", "a\\x1b[2Jb\\r\\n"},
        {"\xc2\x9b|\x9b|\x7f", "\\xc2\\x9b|\\x9b|\\x7f"},
        {"\xc0\x9b|\xed\xa0\x80|\xe2\x82", "\\xc0\\x9b|\\xed\\xa0\\x80|\\xe2\\x82"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buffer text = {0};

        text_put_printable(&text, span_of(cases[i][0]));
        assert_string_equal(buffer_text(&text), cases[i][1]);
        buffer_free(&text);
    }
}

static void sizes_are_read_as_people_type_them(void **state)
{
    static const char *const same[] = {"1572864",  "1536k", "1536K", "1536KB",
                                       "1536 KiB", "1.5M",  "1.5mib"};
    static const char *const wrong[] = {"",     "M",     "-1",  "1e3",         "0x10",
                                        "1,5M", "4Mbit", "nan", "99999999999T"};
    uint64_t bytes;

    for (size_t i = 0; i < COUNT_OF(same); i++) {
        assert_ok(parse_size(same[i], &bytes, &failure));
        assert_int_equal(bytes, 1536 * KIB);
    }
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        assert_fails_with(parse_size(wrong[i], &bytes, &failure), "is not a size");
}

static void rates_in_bits_are_decimal_and_rates_in_bytes_binary(void **state)
{
    static const struct {
        const char *text;
        uint64_t bytes;
    } right[] = {{"100mbit", 12500000},
                 {"100 Mbit/s", 12500000},
                 {"100Mb/s", 12500000},
                 {"1Gbps", 125000000},
                 {"2.5gbit", 312500000},
                 {"800kbit", 100000},
                 {"50M", 50 * MIB},
                 {"50MB/s", 50 * MIB},
                 {"32K", 32 * KIB},
                 {"20000000", 20000000},
                 {"0", 0}};
    static const char *const wrong[] = {"", "fast", "-1M", "1Tbit", "mbit", "50M/h"};
    uint64_t bytes;

    for (size_t i = 0; i < COUNT_OF(right); i++) {
        assert_ok(parse_rate(right[i].text, &bytes, &failure));
        assert_int_equal(bytes, right[i].bytes);
    }
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        assert_fails_with(parse_rate(wrong[i], &bytes, &failure), "is not a rate");
    assert_fails_with(parse_rate("999999", &bytes, &failure), "needs a unit");
}

static void figures_are_short(void **state)
{
    assert_string_equal(format_size(999).text, "999 B");
    assert_string_equal(format_size(412ULL << 30).text, "412 GiB");
    assert_string_equal(format_rate(11.62e9).text, "11.6 GB/s");
    assert_string_equal(format_duration(0.423).text, "0.42 s");
    assert_string_equal(format_duration(99.6).text, "1 min 40 s");
    assert_string_equal(format_duration(4200).text, "1 h 10 min");
    assert_string_equal(format_date(1000000000).text, "2001-09-09 01:46:40 UTC");
    assert_string_equal(format_date(INT64_MAX).text, "@9223372036854775807");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_long_error_keeps_its_context_and_its_cause),
        cmocka_unit_test(wire_values_are_big_endian_and_come_back),
        cmocka_unit_test(a_fixed_buffer_fails_instead_of_overflowing),
        cmocka_unit_test(every_checksum_kernel_agrees_with_libxxhash),
        cmocka_unit_test(checksums_add_with_carry),
        cmocka_unit_test(a_seal_binds_key_salt_nonce_and_associated_data),
        cmocka_unit_test(an_exchange_agrees_on_a_key_and_refuses_points_off_the_curve),
        cmocka_unit_test(a_derived_key_is_that_of_hkdf_sha_256),
        cmocka_unit_test(foreign_text_cannot_steer_a_terminal),
        cmocka_unit_test(sizes_are_read_as_people_type_them),
        cmocka_unit_test(rates_in_bits_are_decimal_and_rates_in_bytes_binary),
        cmocka_unit_test(figures_are_short),
    };

    return cmocka_run_group_tests_name("base", tests, NULL, NULL);
}
