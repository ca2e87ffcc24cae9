#include <string.h>

#include "control/control.h"
#include "tests/unit/support.h"

static void a_decoded_message_keeps_nothing_of_its_memory(void **state)
{
    const struct setup setup = {
        .self = 1,
        .host_count = 2,
        .timeout = SECOND,
        .report_interval = SECOND,
        .params = {.block_size = BLOCK_SIZE_MIN, .window = 1, .slots = 2, .slots_max = 2},
        .request = {.destination = "", .holder = ""}};
    struct buffer bytes = {0};
    struct control clean, dirty;

    control_put(&bytes, &(struct control){CONTROL_SETUP, .setup = setup});
    memset(&clean, 0, sizeof clean);
    memset(&dirty, 1, sizeof dirty);
    assert_true(control_decode(buffer_span(&bytes), 1, &clean));
    assert_true(control_decode(buffer_span(&bytes), 1, &dirty));
    assert_memory_equal(&clean, &dirty, sizeof clean);
    buffer_free(&bytes);
}

/* The result points into `bytes`. Encoding it again must give the same bytes. */
static struct control round_trip(const struct control *message, struct buffer *bytes)
{
    struct buffer again = {0};
    struct control decoded;

    bytes->length = 0;
    control_put(bytes, message);
    assert_true(control_decode(buffer_span(bytes), 9, &decoded));
    assert_int_equal(decoded.kind, message->kind);
    control_put(&again, &decoded);
    assert_true(span_equal(buffer_span(bytes), buffer_span(&again)));
    buffer_free(&again);
    return decoded;
}

static void assert_span(struct span span, const char *text)
{
    assert_true(span_equal(span, span_of(text)));
}

static void a_setup_comes_back_field_by_field(void **state)
{
    struct setup sent = {
        .self = 3,
        .host_count = 9,
        .key.bytes = {1, 2, 3},
        .timeout = 7 * SECOND,
        .report_interval = 200 * MILLISECOND,
        .params = {.block_size = BLOCK_SIZE_MIN, .window = 1, .slots = 2, .slots_max = 2},
        .preamble_length = 500,
        .request = {.kind = SINK_ARCHIVE,
                    .destination = "dest",
                    .holder = "holder",
                    .job = 0x123456789,
                    .words = span_of("words"),
                    .spared = span_of("spared"),
                    .manifest_length = 400,
                    .wait = 90 * SECOND,
                    .ranks = 4,
                    .program = PROGRAM_SENT}};
    bool *flags[] = {&sent.request.dry_run,      &sent.request.atomic, &sent.request.delete_extra,
                     &sent.request.quick,        &sent.request.sync,   &sent.request.fail_fast,
                     &sent.request.lists_removed};
    struct buffer bytes = {0};

    for (size_t set = 0; set < COUNT_OF(flags); set++) {
        for (size_t i = 0; i < COUNT_OF(flags); i++)
            *flags[i] = i == set;

        struct setup got =
            round_trip(&(struct control){CONTROL_SETUP, .setup = sent}, &bytes).setup;
        const bool got_flags[] = {
            got.request.dry_run, got.request.atomic,    got.request.delete_extra, got.request.quick,
            got.request.sync,    got.request.fail_fast, got.request.lists_removed};
        for (size_t i = 0; i < COUNT_OF(flags); i++)
            assert_int_equal(got_flags[i], i == set);
        assert_int_equal(got.self, 3);
        assert_int_equal(got.host_count, 9);
        assert_memory_equal(got.key.bytes, sent.key.bytes, KEY_SIZE);
        assert_int_equal(got.timeout, 7 * SECOND);
        assert_int_equal(got.report_interval, 200 * MILLISECOND);
        assert_int_equal(got.params.block_size, BLOCK_SIZE_MIN);
        assert_int_equal(got.preamble_length, 500);
        assert_int_equal(got.request.kind, SINK_ARCHIVE);
        assert_string_equal(got.request.destination, "dest");
        assert_string_equal(got.request.holder, "holder");
        assert_int_equal(got.request.job, 0x123456789);
        assert_span(got.request.words, "words");
        assert_span(got.request.spared, "spared");
        assert_int_equal(got.request.manifest_length, 400);
        assert_int_equal(got.request.wait, 90 * SECOND);
        assert_int_equal(got.request.ranks, 4);
        assert_int_equal(got.request.program, PROGRAM_SENT);
    }
    buffer_free(&bytes);
}

static void an_outcome_comes_back_field_by_field(void **state)
{
    const struct outcome sent = {.error = "error",
                                 .warnings = span_of("warnings"),
                                 .landed_as = "name",
                                 .receipt = span_of("receipt"),
                                 .exit_status = 137,
                                 .rank_statuses = span_of("statuses"),
                                 .switched = true,
                                 .new_bytes = 5000000000,
                                 .damaged = 6,
                                 .removals = {7, 8000000000, 9},
                                 .stats.spent[ACTIVITY_FLUSH] = 77};
    struct buffer bytes = {0};
    struct outcome got =
        round_trip(&(struct control){CONTROL_OUTCOME, .outcome = sent}, &bytes).outcome;

    assert_string_equal(got.error, "error");
    assert_span(got.warnings, "warnings");
    assert_string_equal(got.landed_as, "name");
    assert_span(got.receipt, "receipt");
    assert_int_equal(got.exit_status, 137);
    assert_span(got.rank_statuses, "statuses");
    assert_true(got.switched);
    assert_memory_equal(&got.removals, &sent.removals, sizeof got.removals);
    assert_int_equal(got.new_bytes, 5000000000);
    assert_int_equal(got.damaged, 6);
    assert_int_equal(got.stats.spent[ACTIVITY_FLUSH], 77);
    buffer_free(&bytes);
}

static void the_messages_that_lead_to_a_commit_come_back_field_by_field(void **state)
{
    struct buffer bytes = {0};
    struct control got =
        round_trip(&(struct control){CONTROL_STAGED, .totals = {1, 2, {3, 4}}}, &bytes);

    assert_int_equal(got.totals.blocks, 1);
    assert_int_equal(got.totals.bytes, 2);
    assert_true(checksum_equal(got.totals.digest, (struct checksum){3, 4}));

    got = round_trip(&(struct control){CONTROL_SHARING, .sharing = {8, span_of("mounts")}}, &bytes);
    assert_int_equal(got.sharing.writer, 8);
    assert_span(got.sharing.mounts, "mounts");

    got = round_trip(&(struct control){CONTROL_COMMIT, .order = {.first_rank = 5,
                                                                 .variables = span_of("variables"),
                                                                 .defaults = span_of("defaults"),
                                                                 .shared = span_of("shared")}},
                     &bytes);
    assert_int_equal(got.order.first_rank, 5);
    assert_span(got.order.variables, "variables");
    assert_span(got.order.defaults, "defaults");
    assert_span(got.order.shared, "shared");

    assert_int_equal(round_trip(&(struct control){CONTROL_TAKE_OVER, .host = 2}, &bytes).host, 2);
    assert_true(
        round_trip(&(struct control){CONTROL_LEAVE, .keep_partial = true}, &bytes).keep_partial);
    buffer_free(&bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_decoded_message_keeps_nothing_of_its_memory),
        cmocka_unit_test(a_setup_comes_back_field_by_field),
        cmocka_unit_test(an_outcome_comes_back_field_by_field),
        cmocka_unit_test(the_messages_that_lead_to_a_commit_come_back_field_by_field),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
