#include "tests/unit/support.h"

#include "launch/bootstrap.h"
#include "launch/ssh.h"

static void the_remote_shell_is_cut_as_rsync_cuts_it(void **state)
{
    static const char *const expected[] = {"/usr/bin/ssh", "-o", "A=b c", "it's", "$HOME;x"};
    struct remote_shell shell = {0}, open = {0};

    assert_ok(remote_shell_parse(&shell, " /usr/bin/ssh  -o A=\"b c\" 'it''s' $HOME;x", &failure));
    assert_true(shell.is_ssh);
    assert_int_equal(shell.words.count, COUNT_OF(expected));
    for (size_t i = 0; i < COUNT_OF(expected); i++)
        assert_string_equal(shell.words.items[i], expected[i]);
    assert_fails_with(remote_shell_parse(&open, "ssh 'x", &failure), "never closed");
    remote_shell_free(&shell);
    remote_shell_free(&open);
}

static void the_remote_command_is_safe_in_every_login_shell(void **state)
{
    const char *script = bootstrap_command + strlen("exec sh -c '");

    assert_string_equal(script + strcspn(script, "'!\\\n"), "'");
}

static void the_bootstrap_spells_its_lines_and_files_as_the_launcher_does(void **state)
{
    static const char *const expected[] = {"echo " BOOT_PROGRESS ";",
                                           "echo " BOOT_SEND ";",
                                           "echo " BOOT_SEND_LOADER ";",
                                           "echo " BOOT_RUN ";",
                                           "echo \"" AGENT_PREFIX "$agent_hash.",
                                           "mktemp " UPLOAD_PREFIX "X"};

    for (size_t i = 0; i < COUNT_OF(expected); i++)
        assert_non_null(strstr(bootstrap_command, expected[i]));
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
        {"first\nThis account is currently not available.\n\n",
         "This account is currently not available."},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_true(ssh_explain(cases[i][0], &failure));
        assert_string_equal(failure.text, cases[i][1]);
        assert_false(ssh_server_was_busy(cases[i][0]));
    }
    assert_false(ssh_explain(" \n", &failure));
    assert_true(
        ssh_server_was_busy("kex_exchange_identification: read: Connection reset by peer\n"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_remote_shell_is_cut_as_rsync_cuts_it),
        cmocka_unit_test(the_remote_command_is_safe_in_every_login_shell),
        cmocka_unit_test(the_bootstrap_spells_its_lines_and_files_as_the_launcher_does),
        cmocka_unit_test(the_reason_is_picked_from_what_ssh_says),
    };

    return cmocka_run_group_tests_name("ssh", tests, NULL, NULL);
}
