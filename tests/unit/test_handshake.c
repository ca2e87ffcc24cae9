#include "tests/unit/support.h"

#include "links/handshake.h"

static const struct key job_key = {{1}}, other_key = {{2}};

struct call {
    struct session dialer;
    struct session acceptor;
    struct buffer greeting;
    struct buffer answer;
};

static struct call begin_call(const struct key *dialer_key, host_id called)
{
    struct call call = {
        .dialer = {.job_key = dialer_key, .self = 3, .peer = called, .role = ROLE_CONSUMER},
        .acceptor = {.job_key = &job_key, .self = 5}};

    assert_ok(session_greet(&call.dialer, &call.greeting, &failure));
    return call;
}

static bool answer(struct call *call)
{
    return session_answer(&call->acceptor, buffer_span(&call->greeting), &call->answer, &failure);
}

static struct call connected_call(void)
{
    struct call call = begin_call(&job_key, 5);

    assert_ok(answer(&call));
    assert_ok(session_conclude(&call.dialer, buffer_span(&call.answer), &failure));
    return call;
}

static void end_call(struct call *call)
{
    session_free(&call->dialer);
    session_free(&call->acceptor);
    buffer_free(&call->greeting);
    buffer_free(&call->answer);
}

static bool opens(struct session *session, const struct buffer *sealed)
{
    uint8_t storage[64];
    struct buffer plain = buffer_over(storage, sizeof storage);

    return session_open(session, buffer_span(sealed), &plain, &failure) &&
           span_equal(buffer_span(&plain), span_of("ask"));
}

static void the_acceptor_learns_who_calls_and_in_which_role(void **state)
{
    struct call call = connected_call();

    assert_int_equal(call.acceptor.peer, 3);
    assert_int_equal(call.acceptor.role, ROLE_SUPPLIER);
    end_call(&call);
}

static void another_job_or_a_wrong_number_gets_no_answer(void **state)
{
    struct call foreign = begin_call(&other_key, 5), misdialled = begin_call(&job_key, 6);

    assert_fails_with(answer(&foreign), "not of this job");
    assert_fails_with(answer(&misdialled), "another host");
    assert_int_equal(foreign.answer.length + misdialled.answer.length, 0);
    end_call(&foreign);
    end_call(&misdialled);
}

static void an_unknown_role_gets_no_answer(void **state)
{
    struct call call = {.dialer = {.job_key = &job_key, .self = 3, .peer = 5, .role = LINK_ROLES},
                        .acceptor = {.job_key = &job_key, .self = 5}};

    assert_ok(session_greet(&call.dialer, &call.greeting, &failure));
    assert_fails_with(answer(&call), "unknown role");
    assert_int_equal(call.answer.length, 0);
    end_call(&call);
}

static void every_byte_of_both_messages_is_proven(void **state)
{
    for (size_t at = 0; at < HANDSHAKE_MESSAGE_MAX; at++) {
        struct call call = begin_call(&job_key, 5);

        call.greeting.data[at] ^= 1;
        assert_false(answer(&call));
        call.greeting.data[at] ^= 1;
        assert_ok(answer(&call));
        call.answer.data[at % call.answer.length] ^= 1;
        assert_false(session_conclude(&call.dialer, buffer_span(&call.answer), &failure));
        end_call(&call);
    }
}

static void a_recorded_call_cannot_be_replayed_to_either_end(void **state)
{
    struct call recorded = connected_call(), replay = begin_call(&job_key, 5);
    struct buffer sealed = {0};

    assert_ok(session_seal(&recorded.dialer, &(struct span){(const uint8_t *)"ask", 3}, 1, &sealed,
                           &failure));
    assert_ok(session_answer(&replay.acceptor, buffer_span(&recorded.greeting), &replay.answer,
                             &failure));
    assert_false(opens(&replay.acceptor, &sealed));
    assert_false(session_conclude(&replay.dialer, buffer_span(&recorded.answer), &failure));
    buffer_free(&sealed);
    end_call(&recorded);
    end_call(&replay);
}

static void a_message_opens_once_and_only_at_the_other_end(void **state)
{
    struct call call = connected_call();
    struct buffer sealed = {0};

    assert_ok(session_seal(&call.dialer, &(struct span){(const uint8_t *)"ask", 3}, 1, &sealed,
                           &failure));
    assert_false(opens(&call.dialer, &sealed));
    assert_true(opens(&call.acceptor, &sealed));
    assert_false(opens(&call.acceptor, &sealed));
    buffer_free(&sealed);
    end_call(&call);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_acceptor_learns_who_calls_and_in_which_role),
        cmocka_unit_test(another_job_or_a_wrong_number_gets_no_answer),
        cmocka_unit_test(an_unknown_role_gets_no_answer),
        cmocka_unit_test(every_byte_of_both_messages_is_proven),
        cmocka_unit_test(a_recorded_call_cannot_be_replayed_to_either_end),
        cmocka_unit_test(a_message_opens_once_and_only_at_the_other_end),
    };

    return cmocka_run_group_tests_name("handshake", tests, NULL, NULL);
}
