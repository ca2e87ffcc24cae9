#include "tests/unit/support.h"

#include "base/memory.h"
#include "launch/bootstrap.h"

static void the_remote_command_is_safe_in_every_login_shell(void **state)
{
    for (int sudo = 0; sudo <= 1; sudo++) {
        struct buffer command = {0};

        bootstrap_put_command(&command, sudo);

        const char *script = strstr(buffer_text(&command), " sh -c '") + strlen(" sh -c '");
        assert_null(strpbrk(buffer_text(&command), "!\\\n"));
        assert_string_equal(strchr(script, '\''), "'");
        buffer_free(&command);
    }
}

static void the_bootstrap_spells_its_lines_and_files_as_the_launcher_does(void **state)
{
    static const char *const expected[] = {"echo \"" BOOT_HOST "$(uname -m)\";",
                                           "echo " BOOT_ANOTHER ";",
                                           "echo " BOOT_PROGRESS ";",
                                           "echo " BOOT_SEND ";",
                                           "echo " BOOT_SEND_LOADER ";",
                                           "echo " BOOT_RUN ";",
                                           "echo \"" AGENT_PREFIX "$agent_hash.",
                                           "mktemp " UPLOAD_PREFIX "X"};

    for (size_t i = 0; i < COUNT_OF(expected); i++)
        assert_non_null(strstr(bootstrap_command, expected[i]));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_remote_command_is_safe_in_every_login_shell),
        cmocka_unit_test(the_bootstrap_spells_its_lines_and_files_as_the_launcher_does),
    };

    return cmocka_run_group_tests_name("bootstrap", tests, NULL, NULL);
}
