/* Runs of zeros are left out of blocks and of files, and come back as they were. */
#include "tests/unit/support.h"

#include <unistd.h>

#include "base/io.h"
#include "base/zeros.h"
#include "files/content.h"
#include "relay/block_io.h"
#include "relay/zero_runs.h"
#include "tests/unit/dice.h"

enum {
    SIZE = 16 * ZEROS_PAGE_SIZE,
    ROUNDS = 300,
};

static uint8_t data[SIZE];

/* Fills `data` with zeros and ones, in stretches of all lengths. Returns how many are zeros. */
static size_t scatter_zeros(struct dice *dice)
{
    size_t zeros = 0;

    for (size_t at = 0, length; at < SIZE; at += length) {
        int value = (int)roll(dice, 2);

        length = 1 + roll(dice, roll(dice, 2) ? 10 : 3 * ZEROS_PAGE_SIZE);
        length = MIN(length, SIZE - at);
        memset(data + at, value, length);
        zeros += value == 0 ? length : 0;
    }
    return zeros;
}

static void packed_runs_are_shorter_and_unpack_to_the_same_bytes(void **state)
{
    struct dice dice = {.seed = 1};
    unsigned packed_count = 0;

    for (int round = 0; round < ROUNDS; round++) {
        struct span parts[BLOCK_EXTENTS_MAX];
        struct reader rest = reader_over((struct span){data, SIZE});
        size_t count = 1 + roll(&dice, BLOCK_EXTENTS_MAX), zeros = scatter_zeros(&dice);
        STACK_BUFFER(packed, SIZE - 1);
        STACK_BUFFER(unpacked, SIZE);

        assert_int_equal(zeros_count((struct span){data, SIZE}), zeros);
        for (size_t i = 0; i < count; i++)
            parts[i] = wire_get_span(&rest, i + 1 == count ? rest.left : 1 + roll(&dice, 100));
        if (!zero_runs_found(parts, count))
            continue;
        zero_runs_pack(parts, count, &packed);
        assert_false(packed.failed);
        assert_true(zero_runs_unpack(buffer_span(&packed), &unpacked));
        assert_true(span_equal(buffer_span(&unpacked), (struct span){data, SIZE}));
        assert_false(zero_runs_unpack(buffer_span(&packed), &unpacked));
        packed_count++;
    }
    assert_true(packed_count > ROUNDS / 2);
}

static void a_file_reads_the_same_whatever_becomes_of_its_zeros(void **state)
{
    static uint8_t read_back[SIZE];
    struct dice dice = {.seed = 2};

    for (int round = 0; round < ROUNDS; round++) {
        enum zeros zeros = (enum zeros)(round % 3);
        uint64_t offset = roll(&dice, 2 * (uint64_t)ZEROS_PAGE_SIZE);
        int fd = io_open_memory_file("zeros", false, &failure);

        memset(data, 2, SIZE);
        assert_true(zeros == ZEROS_SKIPPED ? ftruncate(fd, (off_t)offset + SIZE) == 0
                                           : io_write_at(fd, data, SIZE, offset));
        scatter_zeros(&dice);
        assert_true(content_write(fd, (struct span){data, SIZE}, offset, zeros));
        assert_int_equal(io_read_at(fd, read_back, SIZE, offset), SIZE);
        assert_memory_equal(read_back, data, SIZE);
        io_close(&fd);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(packed_runs_are_shorter_and_unpack_to_the_same_bytes),
        cmocka_unit_test(a_file_reads_the_same_whatever_becomes_of_its_zeros),
    };

    return cmocka_run_group_tests_name("zeros", tests, NULL, NULL);
}
