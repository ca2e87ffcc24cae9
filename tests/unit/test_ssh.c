#include "tests/unit/support.h"

#include "base/text.h"
#include "launch/ssh.h"

static const struct remote_shell through_gate = {.command = "ssh -J gate"};
static const struct ssh_client old_ssh = {.shell = &through_gate},
                               new_ssh = {.shell = &through_gate, .new_options = 2};

static void the_remote_shell_is_cut_as_rsync_cuts_it(void **state)
{
    static const char *const expected[] = {"/usr/bin/ssh", "-o", "A=b c", "it's", "$HOME;x"};
    struct remote_shell shell = {0}, open = {0};
    struct ssh_client client;

    assert_ok(remote_shell_parse(&shell, " /usr/bin/ssh  -o A=\"b c\" 'it''s' $HOME;x", &failure));
    ssh_client_init(&client, &shell, NULL);
    assert_true(client.is_ssh);
    assert_int_equal(shell.words.count, COUNT_OF(expected));
    for (size_t i = 0; i < COUNT_OF(expected); i++)
        assert_string_equal(shell.words.items[i], expected[i]);
    assert_fails_with(remote_shell_parse(&open, "ssh 'x", &failure), "never closed");
    remote_shell_free(&shell);
    remote_shell_free(&open);
}

static void the_reason_is_picked_from_what_ssh_says(void **state)
{
    static const char *const cases[][2] = {
        {"Welcome!\r\nssh: connect to host a port 22: No route to host\r\n",
         "ssh: connect to host a port 22: No route to host"},
        {"channel 0: open failed: connect failed: Connection refused\nstdio forwarding failed\n"
         "kex_exchange_identification: Connection closed by remote host\n",
         "channel 0: open failed: connect failed: Connection refused"},
        {"u@a: Permission denied (publickey).\r\n",
         "u@a: Permission denied (publickey); logins must need no prompt: see ssh-copy-id and "
         "ssh-add"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_true(ssh_explain(&new_ssh, cases[i][0], &failure));
        assert_string_equal(failure.text, cases[i][1]);
        assert_false(ssh_server_was_busy(cases[i][0], &(struct ssh_trace){0}));
    }
    assert_false(ssh_explain(&new_ssh, "This account is currently not available.\n", &failure));
    assert_true(span_equal(text_last_line("first\nlast one\r\n \n"), span_of("last one")));
    assert_int_equal(text_last_line(" \n").length, 0);
}

#define OLD_CUT_OFF "ssh_exchange_identification: Connection closed by remote host\r\n"
#define NEW_CUT_OFF "Connection closed by UNKNOWN port 65535\r\n"

static void a_busy_server_and_a_refusing_jump_host_are_told_from_other_failures(void **state)
{
    static const struct {
        const char *text;
        bool was_busy;
        bool jump_was_refused;
    } cases[] = {
        {OLD_CUT_OFF, true, false},
        {NEW_CUT_OFF, true, false},
        {"kex_exchange_identification: read: Connection reset by peer\n", true, false},
        {"Connection reset by 192.0.2.1 port 22\r\n" NEW_CUT_OFF, true, false},
        {"Permission denied (publickey).\r\n" OLD_CUT_OFF, false, true},
        {"u@gate: Permission denied (publickey).\r\n" NEW_CUT_OFF, false, true},
        {"Host key verification failed.\r\n" NEW_CUT_OFF, false, true},
        {"u@a: Permission denied (publickey).\r\n", false, false},
        {"channel 0: open failed: connect failed: No route to host\r\n" NEW_CUT_OFF, false, false},
        {"Access denied by pam_slurm_adopt: you have no active jobs on this node\n" NEW_CUT_OFF,
         false, false},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(ssh_server_was_busy(cases[i].text, &(struct ssh_trace){0}),
                         cases[i].was_busy);
        assert_int_equal(ssh_jump_was_refused(cases[i].text), cases[i].jump_was_refused);
    }
    assert_true(ssh_server_was_busy(NEW_CUT_OFF, &(struct ssh_trace){1, 1}));
    assert_false(ssh_server_was_busy(NEW_CUT_OFF, &(struct ssh_trace){2, 1}));
}

static void the_cure_for_an_unknown_key_suits_whose_key_it_is(void **state)
{
    assert_true(ssh_explain(&new_ssh, "Host key verification failed.\r\n", &failure));
    assert_non_null(strstr(failure.text, "-e 'ssh -J gate -oStrictHostKeyChecking=accept-new'"));
    assert_true(ssh_explain(&old_ssh, "Host key verification failed.\r\n", &failure));
    assert_non_null(strstr(failure.text, "-e 'ssh -J gate -oStrictHostKeyChecking=no'"));
    assert_true(ssh_explain(&new_ssh, "Host key verification failed.\r\n" NEW_CUT_OFF, &failure));
    assert_string_equal(failure.text, "Host key verification failed; log in to it once with ssh");
}

static void chatter_is_dropped_once_its_line_is_whole(void **state)
{
    struct buffer text = {0};
    struct ssh_trace trace = {0};

    buffer_printf(&text, "OpenSSH_9.2p1\r\ndebug1: Remote protocol version 2.0, ssh: x\r\nthe "
                         "cause\r\ndebug1: Exit");
    ssh_drop_chatter(&text, &trace);
    assert_string_equal(buffer_text(&text), "the cause\r\ndebug1: Exit");
    buffer_printf(&text,
                  " status 1\r\nAuthenticated to a\r\nTransferred: sent 1, received 2 bytes\r\n");
    ssh_drop_chatter(&text, &trace);
    assert_string_equal(buffer_text(&text), "the cause\r\n");
    assert_true(trace.greetings == 1 && trace.acceptances == 1);
    buffer_free(&text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_remote_shell_is_cut_as_rsync_cuts_it),
        cmocka_unit_test(a_busy_server_and_a_refusing_jump_host_are_told_from_other_failures),
        cmocka_unit_test(the_cure_for_an_unknown_key_suits_whose_key_it_is),
        cmocka_unit_test(chatter_is_dropped_once_its_line_is_whole),
        cmocka_unit_test(the_reason_is_picked_from_what_ssh_says),
    };

    return cmocka_run_group_tests_name("ssh", tests, NULL, NULL);
}
