#include "tests/unit/support.h"

#include "files/layout.h"

static struct entry file(uint32_t parent, const char *name, uint64_t size)
{
    return (struct entry){.parent = parent,
                          .same_as = NO_ENTRY,
                          .mode = S_IFREG | 0644,
                          .size = size,
                          .name = name,
                          .target = ""};
}

static bool add(struct manifest *manifest, struct entry entry)
{
    return manifest_add(manifest, &entry, &failure);
}

static void entries_survive_the_wire(void **state)
{
    struct manifest sent = {0}, received = {0};
    struct entry odd = file(1, "new\nline \xff", 5ULL << 30);
    struct path path;

    odd.modified = (struct timespec){-5, 999999999};
    assert_ok(add(&sent, entry_implied_folder(ROOT_ENTRY, "")) &&
              add(&sent, entry_implied_folder(ROOT_ENTRY, "a")) && add(&sent, odd));
    assert_ok(manifest_decode(&received, buffer_span(&sent.bytes), &failure));
    assert_int_equal(manifest_find(&received, 1, odd.name), 2);
    assert_int_equal(manifest_find(&received, ROOT_ENTRY, odd.name), NO_ENTRY);
    assert_string_equal(manifest_path(&received, 2, &path), "a/new\nline \xff");
    assert_int_equal(manifest_get(&received, 2).size, odd.size);
    assert_int_equal(manifest_get(&received, 2).modified.tv_sec, -5);
    manifest_free(&received);
    assert_fails_with(
        manifest_decode(&received, (struct span){sent.bytes.data, sent.bytes.length - 1}, &failure),
        "malformed");
    manifest_free(&received);
    manifest_free(&sent);
}

static void no_entry_can_leave_the_tree(void **state)
{
    static const char *const names[] = {"", ".", "..", "a/b", "/etc"};
    struct manifest manifest = {0};
    struct entry link = file(ROOT_ENTRY, "link", 0), forward = file(ROOT_ENTRY, "hard", 0);

    link.mode = S_IFLNK;
    link.target = "/etc";
    forward.same_as = 7;
    assert_ok(add(&manifest, entry_implied_folder(ROOT_ENTRY, "")) && add(&manifest, link));
    for (size_t i = 0; i < COUNT_OF(names); i++)
        assert_fails_with(add(&manifest, file(ROOT_ENTRY, names[i], 0)), "not a file name");
    assert_fails_with(add(&manifest, file(1, "passwd", 0)), "malformed");
    assert_fails_with(add(&manifest, file(2, "orphan", 0)), "malformed");
    assert_fails_with(add(&manifest, forward), "malformed");
    assert_fails_with(add(&manifest, entry_implied_folder(ROOT_ENTRY, "link")), "listed twice");
    manifest_free(&manifest);
}

static void the_path_limit_is_exact(void **state)
{
    struct manifest manifest = {0};
    uint32_t depth = 0;

    assert_ok(add(&manifest, entry_implied_folder(ROOT_ENTRY, "")));
    for (; 2 * depth + 2 < MANIFEST_PATH_MAX; depth++)
        assert_ok(add(&manifest, entry_implied_folder(depth, "d")));
    assert_ok(add(&manifest, file(depth, "ab", 0)));
    assert_fails_with(add(&manifest, file(depth, "abc", 0)), "longer than the limit of 3700");
    manifest_free(&manifest);
}

static void check_layout(const struct manifest *manifest, uint32_t block_size)
{
    uint64_t *covered = test_calloc(manifest_count(manifest), sizeof *covered), extents = 0;
    struct place places[BLOCK_EXTENTS_MAX];
    struct layout layout;
    struct block block;

    assert_ok(layout_build(&layout, manifest, block_size, &failure));
    for (block.number = 0; block.number < layout.blocks; block.number++) {
        uint64_t length = 0;

        layout_shape(&layout, &block);
        assert_ok(layout_locate(&layout, &block, places, &failure));
        assert_int_equal(block.first_extent, extents);
        extents += block.count;
        for (uint32_t i = 0; i < block.count; i++) {
            assert_int_equal(places[i].offset, covered[places[i].entry]);
            assert_true(i == 0 || manifest_get(manifest, places[i].entry).size < block_size);
            covered[places[i].entry] += block.extents[i].length;
            length += block.extents[i].length;
        }
        assert_in_range(length, 1, block_size);
        block.extents[0].length++;
        assert_fails_with(layout_locate(&layout, &block, places, &failure), "does not fit");
    }
    for (uint32_t index = 0; index < manifest_count(manifest); index++)
        assert_int_equal(covered[index], manifest_get(manifest, index).size);
    layout_free(&layout);
    test_free(covered);
}

static void blocks_cover_every_byte_once_and_large_files_start_one(void **state)
{
    for (uint64_t seed = 0; seed < 200; seed++) {
        const uint64_t sizes[] = {3, 4095, 4096, 4097, 8192, 30000};
        struct dice dice = {.seed = seed};
        struct manifest manifest = {0};
        char name[16];

        assert_ok(add(&manifest, entry_implied_folder(ROOT_ENTRY, "")));
        for (uint64_t count = roll(&dice, 700); count > 0; count--) {
            uint64_t size = sizes[roll(&dice, 1 + seed % COUNT_OF(sizes))];

            snprintf(name, sizeof name, "%d", (int)count);
            assert_ok(
                add(&manifest, file(ROOT_ENTRY, name, roll(&dice, 2) ? size : roll(&dice, size))));
        }
        check_layout(&manifest, 4096);
        manifest_free(&manifest);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(entries_survive_the_wire),
        cmocka_unit_test(no_entry_can_leave_the_tree),
        cmocka_unit_test(the_path_limit_is_exact),
        cmocka_unit_test(blocks_cover_every_byte_once_and_large_files_start_one),
    };

    return cmocka_run_group_tests_name("manifest", tests, NULL, NULL);
}
