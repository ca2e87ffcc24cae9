#include "files/page_cache.h"
#include "tests/unit/support.h"

enum {
    FILES = 300,
    BLOCK_SIZE = 100000,
};

#define ALLOWANCE (50 * MIB)

static uint64_t visited[3][FILES]; /* The bytes that were visited, by action and by file. */

static bool count(void *context, uint32_t entry, struct segment range, enum cache_action action)
{
    const struct piece *piece = &((const struct layout *)context)->pieces.items[entry];

    assert_true(range.length > 0 && range.offset + range.length <= piece->length);
    visited[action][entry] += range.length;
    assert_true(visited[CACHE_DROP][entry] <= visited[CACHE_WRITE_BACK][entry]);
    return true;
}

static void advance_through_all(struct layout *layout, bool will_flush)
{
    memset(visited, 0, sizeof visited);
    *layout = (struct layout){.block_size = BLOCK_SIZE};
    for (uint32_t entry = 0; entry < FILES; entry++) {
        struct piece piece = {.length =
                                  entry % 3 ? 1 + entry : 37 * (entry ? entry : 500) * KIB + 1,
                              .first_block = layout->blocks,
                              .entry = entry};

        assert_ok(ARRAY_PUSH(&layout->pieces, piece, &failure));
        layout->blocks += number_divide_up(piece.length, BLOCK_SIZE);
    }
    for (uint64_t block = 0; block < layout->blocks; block++)
        assert_true(page_cache_advance(layout, block, ALLOWANCE, will_flush, count, layout));
}

static void
all_between_the_allowance_and_the_end_is_written_back_and_then_dropped_once(void **state)
{
    const uint64_t end_kept = 17 * WRITE_BACK_STEP;
    struct layout layout;

    advance_through_all(&layout, false);
    for (const struct piece *piece = layout.pieces.items; piece < layout.pieces.items + FILES;
         piece++) {
        uint64_t start = piece->first_block * BLOCK_SIZE, end = start + piece->length;

        if (end < ALLOWANCE)
            assert_int_equal(visited[CACHE_WRITE_BACK][piece->entry], 0);
        if (start > ALLOWANCE + WRITE_BACK_STEP && end < layout.blocks * BLOCK_SIZE - end_kept)
            assert_int_equal(visited[CACHE_DROP][piece->entry], piece->length);
    }
    assert_true(visited[CACHE_DROP][FILES / 2] > 0);
    layout_free(&layout);
}

static void before_a_flush_a_large_file_in_the_allowance_is_written_back_and_kept(void **state)
{
    struct layout layout;

    advance_through_all(&layout, true);
    assert_int_equal(visited[CACHE_WRITE_BACK][0], layout.pieces.items[0].length);
    assert_int_equal(visited[CACHE_DROP][0], 0);
    assert_int_equal(visited[CACHE_WRITE_BACK][1], 0);
    layout_free(&layout);
}

static void all_but_small_files_is_read_ahead_once_and_by_a_bounded_lead(void **state)
{
    struct layout layout;

    advance_through_all(&layout, false);
    for (uint64_t block = 0; block < layout.blocks; block++) {
        uint64_t total = 0;

        page_cache_look_ahead(&layout, 0, block, count, &layout);
        for (size_t entry = 0; entry < FILES; entry++)
            total += visited[CACHE_READ_AHEAD][entry];
        assert_true(total <= block * BLOCK_SIZE + READ_AHEAD_DEPTH + WRITE_BACK_STEP);
    }
    for (size_t entry = 6; entry < FILES; entry++)
        assert_int_equal(visited[CACHE_READ_AHEAD][entry],
                         entry % 3 ? 0 : layout.pieces.items[entry].length);
    layout_free(&layout);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(
            all_between_the_allowance_and_the_end_is_written_back_and_then_dropped_once),
        cmocka_unit_test(before_a_flush_a_large_file_in_the_allowance_is_written_back_and_kept),
        cmocka_unit_test(all_but_small_files_is_read_ahead_once_and_by_a_bounded_lead),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
