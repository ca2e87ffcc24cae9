#include "tests/unit/support.h"

#include "base/format.h"
#include "files/sums.h"

#define XXH "00112233445566778899aabbccddeeff"
#define SHA XXH XXH

static bool parse(const char *text, struct buffer *list)
{
    char copy[256];

    snprintf(copy, sizeof copy, "%s", text);
    return sums_parse(copy, list, &failure);
}

static void every_form_of_both_tools_is_read(void **state)
{
    static const struct {
        const char *text;
        enum hash_kind kind;
        const char *path;
    } cases[] = {
        {XXH "  a b\n", HASH_XXH128, "a b"},
        {SHA " *./d/a", HASH_SHA256, "d/a"},
        {"# note\r\n\r\n  00112233445566778899AABBCCDDEEFF a\r\n", HASH_XXH128, "a"},
        {XXH "  (a) = b\n", HASH_XXH128, "(a) = b"},
        {XXH "   a\n", HASH_XXH128, " a"},
        {XXH "  a\\nb\n", HASH_XXH128, "a\\nb"},
        {"\\" SHA "  a\\nb\\\\c\\r\n", HASH_SHA256, "a\nb\\c\r"},
        {"SHA256 (a (1)) = " SHA "\n", HASH_SHA256, "a (1)"},
        {"\\SHA256 (a\\nb) = " SHA " \n", HASH_SHA256, "a\nb"},
        {"XXH128 (./a) = " XXH "\n", HASH_XXH128, "a"},
        {"SHA256 \t (a)  =  " SHA "\n", HASH_SHA256, "a"},
        {XXH "\ta (1)\n", HASH_XXH128, "a (1)"},
        {"SHA2-256(a)= " SHA "\n", HASH_SHA256, "a"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buffer list = {0};

        assert_ok(parse(cases[i].text, &list));
        struct reader reader = reader_over(buffer_span(&list));
        struct sum sum = sum_get(&reader);
        assert_true(reader_finished(&reader));
        assert_int_equal(sum.kind, cases[i].kind);
        assert_string_equal(sum.path, cases[i].path);
        assert_string_equal(format_hex(sum.hash.bytes, sum.hash.length).text,
                            sum.kind == HASH_SHA256 ? SHA : XXH);
        buffer_free(&list);
    }
}

static void a_tag_names_the_hash_and_otherwise_the_length_suggests_it(void **state)
{
    static const struct {
        const char *text;
        enum hash_kind kind;
        bool is_guessed;
    } cases[] = {
        {XXH "  a", HASH_XXH128, true},
        {XXH "01234567  a", HASH_SHA1, true},
        {SHA XXH "  a", HASH_SHA384, true},
        {SHA SHA "  a", HASH_SHA512, true},
        {"MD5 (a) = " XXH, HASH_MD5, false},
        {"XXH128 (a) = " XXH, HASH_XXH128, false},
        {"SHA-1 (a) = " XXH "01234567", HASH_SHA1, false},
        {"SHA2-512(a)= " SHA SHA, HASH_SHA512, false},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buffer list = {0};

        assert_ok(parse(cases[i].text, &list));
        struct reader reader = reader_over(buffer_span(&list));
        struct sum sum = sum_get(&reader);
        assert_true(reader_finished(&reader));
        assert_int_equal(sum.kind, cases[i].kind);
        assert_int_equal(sum.is_guessed, cases[i].is_guessed);
        buffer_free(&list);
    }
}

static void a_bad_line_is_named_by_its_number(void **state)
{
    static const char *const cases[][2] = {
        {XXH "  a\n\nnonsense\n", "line 3: expected a checksum"},
        {"0011223344556677  a\n", "line 1: the checksum has 16 digits"},
        {XXH "\n", "line 1: the name is missing"},
        {"BLAKE2b (a) = " SHA SHA, "the checksum is of BLAKE2b; only XXH128, MD5"},
        {"SHA3-256(a)= " SHA, "the checksum is of SHA3-256"},
        {"4294967295 12 a\n", "10 digits, as a CRC may have"},
        {SHA SHA "00  a\n", "130 digits"},
        {"SHA256 (a) = " XXH, "not of SHA256"},
        {"SHA256 (a " SHA, "expected ALGORITHM"},
        {"\\" SHA "  a\\", "an escape other than"},
        {XXH "  a\r" XXH "  b\r", "line 1: holds a carriage return"},
        {XXH "\xc2\xa0 a\n", "line 1, which holds a no-break space: expected"},
        {"SHA256\xc2\xa0(a) = " SHA, "line 1, which holds a no-break space"},
        {"# nothing\n", "lists no file"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buffer list = {0};

        assert_fails_with(parse(cases[i][0], &list), cases[i][1]);
        buffer_free(&list);
    }
}

static void the_file_name_alone_chooses_the_hash(void **state)
{
    assert_int_equal(sums_kind_for("out/SHA256SUMS"), HASH_SHA256);
    assert_int_equal(sums_kind_for("model.Sha256"), HASH_SHA256);
    assert_int_equal(sums_kind_for("sha256/sums"), HASH_XXH128);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_form_of_both_tools_is_read),
        cmocka_unit_test(a_tag_names_the_hash_and_otherwise_the_length_suggests_it),
        cmocka_unit_test(a_bad_line_is_named_by_its_number),
        cmocka_unit_test(the_file_name_alone_chooses_the_hash),
    };

    return cmocka_run_group_tests_name("sums", tests, NULL, NULL);
}
