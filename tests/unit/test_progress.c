#include "tests/unit/support.h"

#include "base/text.h"
#include "cmd/progress.h"

static const char *line_after_one_second(struct buffer *line, struct job_progress progress,
                                         size_t width)
{
    struct progress_meter meter = {.at = SECOND};

    line->length = 0;
    progress_measure(&meter, &progress, "node7", 2 * SECOND);
    progress_put_line(line, &meter, &progress, width);
    return buffer_text(line);
}

static void the_line_tells_share_rate_time_and_the_slowest_host(void **state)
{
    struct job_progress file = {.working = 3,
                                .failed = 1,
                                .started = true,
                                .total_known = true,
                                .total = 100000000,
                                .done = 25000000};
    struct job_progress pipe = {.working = 2, .started = true, .done = 2048, .others_wait = true};
    struct buffer line = {0};

    assert_string_equal(line_after_one_second(&line, file, 79),
                        "[####...............] 25%  25.0 MB/s  3 s left  slowest node7  1 failed");
    assert_string_equal(line_after_one_second(&line, file, 39),
                        "25%  25.0 MB/s  3 s left  1 failed");
    assert_string_equal(line_after_one_second(&line, pipe, 79),
                        "2.0 KiB  2.0 kB/s  slowest reader node7");
    for (size_t width = 1; width < 250; width++)
        assert_true(strlen(line_after_one_second(&line, file, width)) <= width);
    buffer_free(&line);
}

static void the_line_tells_what_is_awaited_while_no_host_receives(void **state)
{
    struct job_progress early = {.connecting = 4, .working = 3, .failed = 1};
    struct job_progress staged = {
        .connecting = 1, .working = 7, .started = true, .total_known = true};
    struct job_progress late = {.started = true, .succeeded = 1};
    struct buffer line = {0};

    assert_string_equal(line_after_one_second(&line, early, 79), "logging in: 3 of 8  1 failed");
    assert_string_equal(line_after_one_second(&line, staged, 79), "logging in: 7 of 8");
    assert_string_equal(line_after_one_second(&line, late, 79), "finishing  1 done");
    buffer_free(&line);
}

static void hosts_that_have_yet_to_join_are_counted_beside_the_share(void **state)
{
    struct job_progress progress = {.connecting = 2,
                                    .working = 3,
                                    .started = true,
                                    .total_known = true,
                                    .total = 100000000,
                                    .done = 25000000};
    struct buffer line = {0};

    assert_string_equal(line_after_one_second(&line, progress, 39),
                        "25%  25.0 MB/s  3 s left  2 logging in");
    buffer_free(&line);
}

static void the_slowest_host_stays_long_enough_to_be_read(void **state)
{
    static const char *const names[] = {"a", "b", "c", "a", "b", "c"};
    struct job_progress progress = {.working = 3, .started = true};
    struct progress_meter meter = {0};

    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct buffer line = {0};

        progress_measure(&meter, &progress, names[i], SECOND + (micros)i * SECOND / 2);
        progress_put_line(&line, &meter, &progress, 79);
        assert_true(text_has_suffix(buffer_text(&line), i < 4 ? "slowest a" : "slowest b"));
        buffer_free(&line);
    }
}

static void a_line_for_a_log_has_every_part_and_no_bar(void **state)
{
    struct job_progress progress = {.working = 3,
                                    .succeeded = 2,
                                    .started = true,
                                    .total_known = true,
                                    .total = 4 * MIB,
                                    .done = MIB};
    struct progress_meter meter = {.at = SECOND};
    struct buffer line = {0};

    progress_measure(&meter, &progress, "node7", 2 * SECOND);
    progress_put_log_line(&line, &meter, &progress);
    assert_string_equal(buffer_text(&line),
                        "25%  1.0 MiB  1.0 MB/s  3 s left  slowest node7  2 done");
    buffer_free(&line);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_line_tells_share_rate_time_and_the_slowest_host),
        cmocka_unit_test(the_line_tells_what_is_awaited_while_no_host_receives),
        cmocka_unit_test(hosts_that_have_yet_to_join_are_counted_beside_the_share),
        cmocka_unit_test(the_slowest_host_stays_long_enough_to_be_read),
        cmocka_unit_test(a_line_for_a_log_has_every_part_and_no_bar),
    };

    return cmocka_run_group_tests_name("progress", tests, NULL, NULL);
}
