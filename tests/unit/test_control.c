#include <string.h>

#include "job/control.h"
#include "tests/unit/support.h"

static void a_decoded_message_keeps_nothing_of_its_memory(void **state)
{
    const struct setup setup = {.self = 1,
                                .host_count = 2,
                                .timeout = SECOND,
                                .report_interval = SECOND,
                                .terms = {.block_size = BLOCK_SIZE_MIN, .window = 1, .slots = 2},
                                .request = {.destination = "", .holder = ""}};
    struct buffer bytes = {0};
    struct control clean, dirty;

    put_control(&bytes, &(struct control){CONTROL_SETUP, .setup = setup});
    memset(&clean, 0, sizeof clean);
    memset(&dirty, 1, sizeof dirty);
    assert_true(control_decode(buffer_span(&bytes), 1, &clean));
    assert_true(control_decode(buffer_span(&bytes), 1, &dirty));
    assert_memory_equal(&clean, &dirty, sizeof clean);
    buffer_free(&bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_decoded_message_keeps_nothing_of_its_memory)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
