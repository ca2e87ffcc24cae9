#include "files/write/extras.h"
#include "tests/unit/push.h"

#define OLD_TREE                                                                        \
    "mkdir -p src/sub dest/sub/deep dest/gone && touch dest/extra dest/sub/deep/extra " \
    "dest/sub/deep/a.keep"

/* --delete has two implementations, since --atomic deletes by not carrying. */
static void push_both_ways(bool delete_extra, const char *pattern, void (*check)(void))
{
    for (int atomic = 0; atomic <= 1; atomic++) {
        assert_shell(OLD_TREE);
        if (pattern)
            assert_ok(ignore_put_rule(&push.patterns, VERDICT_IGNORE, pattern, &failure));
        assert_ok(
            push_prepare((struct sink_request){.delete_extra = delete_extra, .atomic = atomic}) &&
            push_finish());
        assert_shell("[ -e dest/extra ] && [ -e dest/sub/deep/extra ]");
        assert_ok(push_commit());
        push_end(false);
        check();
        assert_shell("[ \"$(ls -A | xargs)\" = 'dest src' ]");
    }
}

static void check_all_stay(void)
{
    assert_names("dest", "extra gone sub sub/deep sub/deep/a.keep sub/deep/extra");
}

static void extras_stay_without_delete(void **state)
{
    push_both_ways(false, NULL, check_all_stay);
}

static void check_none_stays(void)
{
    assert_names("dest", "sub");
}

static void delete_removes_extras_but_only_in_the_commit(void **state)
{
    push_both_ways(true, NULL, check_none_stays);
}

static void check_ignored_stays(void)
{
    assert_names("dest", "sub sub/deep sub/deep/a.keep");
}

static void delete_spares_what_is_ignored_and_the_folders_above_it(void **state)
{
    push_both_ways(true, "*.keep", check_ignored_stays);
}

static void nothing_is_deleted_in_a_folder_that_is_spared(void **state)
{
    assert_shell(OLD_TREE);
    STACK_BUFFER(spared, 16);
    assert_ok(
        ignore_put_rule(&spared, VERDICT_IGNORE, "sub", &failure) &&
        push_prepare((struct sink_request){.delete_extra = true, .spared = buffer_span(&spared)}) &&
        push_finish() && push_commit());
    assert_int_equal(state_of("sub")->marks, MARK_SPARED);
    assert_names("dest", "sub sub/deep sub/deep/a.keep sub/deep/extra");
}

static void delete_removes_a_link_and_not_what_it_leads_to(void **state)
{
    assert_shell("mkdir other && touch other/file && ln -s ../other dest/link");
    assert_ok(push_prepare((struct sink_request){.delete_extra = true}) && push_finish() &&
              push_commit());
    assert_names(".", "dest other other/file src");
}

static void delete_spares_the_source(void **state)
{
    assert_shell("mkdir extra && touch src/file");
    assert_ok(push_prepare((struct sink_request){.destination = ".", .delete_extra = true}) &&
              push_finish() && push_commit());
    assert_names(".", "file src src/file");
}

static void a_report_lists_the_extras_and_removes_none(void **state)
{
    bool found = false;

    assert_shell("mkdir dest/folder && touch dest/folder/file");
    assert_ok(push_prepare((struct sink_request){.delete_extra = true}));
    assert_ok(extras_handle(&push.placement, ROOT_ENTRY, EXTRAS_REPORT, &found, &failure));

    struct reader findings = reader_over(buffer_span(&push.sink.findings));
    assert_true(found);
    assert_string_equal(finding_get(&findings).path, "folder/file");
    assert_string_equal(finding_get(&findings).path, "folder");
    assert_int_equal(findings.left, 0);
    push_end(false);
    assert_names("dest", "folder folder/file");
}

static void a_full_folder_makes_way_for_a_file_only_if_delete_empties_it(void **state)
{
    assert_shell("touch src/name && mkdir dest/name && touch dest/name/a.keep");
    assert_fails_with(push_prepare((struct sink_request){0}), "--delete replaces it");
    push_end(false);
    assert_ok(ignore_put_rule(&push.patterns, VERDICT_IGNORE, "*.keep", &failure));
    assert_fails_with(push_prepare((struct sink_request){.delete_extra = true}),
                      "--delete must spare");
    push_end(false);
    assert_ok(push_prepare((struct sink_request){.delete_extra = true}) && push_finish() &&
              push_commit());
    assert_shell("diff -r src dest");
}

static void delete_spares_hidden_names_that_are_in_use_or_half_switched(void **state)
{
    struct lock lock;
    int folder = folder_open(AT_FDCWD, "dest");

    assert_shell(
        "cd dest && for name in 1-0123456789abcdef.part 2-0123456789abcdef.part "
        "3-0123456789abcdef.part 3-0123456789abcdef.old; do touch .relaycp-0000000$name; done");
    assert_ok(push_prepare((struct sink_request){.delete_extra = true}) && push_finish());
    assert_ok(lock_take(&lock, folder, 1, &(struct lock_record){.job = 2}, &failure));
    assert_ok(push_commit());
    lock_release(&lock);
    io_close(&folder);
    assert_names("dest",
                 ".relaycp-00000001-0123456789abcdef.part .relaycp-00000003-0123456789abcdef.old "
                 ".relaycp-00000003-0123456789abcdef.part");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        push_test(extras_stay_without_delete),
        push_test(delete_removes_extras_but_only_in_the_commit),
        push_test(delete_spares_what_is_ignored_and_the_folders_above_it),
        push_test(nothing_is_deleted_in_a_folder_that_is_spared),
        push_test(delete_removes_a_link_and_not_what_it_leads_to),
        push_test(delete_spares_the_source),
        push_test(a_report_lists_the_extras_and_removes_none),
        push_test(a_full_folder_makes_way_for_a_file_only_if_delete_empties_it),
        push_test(delete_spares_hidden_names_that_are_in_use_or_half_switched),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
