#include "tests/unit/push.h"

static void assert_state(const char *path, enum found found, enum copy copy, unsigned marks)
{
    assert_int_equal(state_of(path)->found, found);
    assert_int_equal(state_of(path)->copy, copy);
    assert_int_equal(state_of(path)->marks, marks);
}

static void a_new_folder_is_staged_whole_and_has_no_final_name_before_the_commit(void **state)
{
    assert_shell(
        "mkdir -p src/new/deep && echo data >src/new/deep/file && ln -s deep src/new/link");
    assert_ok(push_prepare((struct sink_request){.sync = true}));
    assert_state("new", FOUND_NOTHING, COPY_STARTED, 0);
    assert_state("new/deep/file", FOUND_NOTHING, COPY_NONE, MARK_INSIDE);
    assert_ok(push_finish());
    assert_state("new", FOUND_NOTHING, COPY_COMPLETE, 0);
    assert_state("new/link", FOUND_NOTHING, COPY_COMPLETE, MARK_INSIDE);
    assert_shell("[ ! -e dest/new ]");
    assert_ok(push_commit());
    assert_shell("diff -r src dest");
}

static void an_old_file_is_kept_mended_or_replaced_by_what_differs(void **state)
{
    assert_shell(
        "for name in same mode bytes size; do echo data >src/$name; done; cp -p src/* dest\n"
        "chmod 600 dest/mode && echo DATA >dest/bytes && echo >dest/size && ls -i dest/same "
        "dest/mode >before");
    assert_ok(push_prepare((struct sink_request){0}) && push_finish());
    assert_state("same", FOUND_SAME_SIZE, COPY_UNNEEDED, 0);
    assert_state("mode", FOUND_SAME_SIZE, COPY_NONE, 0);
    assert_state("bytes", FOUND_SAME_SIZE, COPY_COMPLETE, 0);
    assert_state("size", FOUND_SAME_KIND, COPY_COMPLETE, 0);
    assert_ok(push_commit());
    assert_shell("diff -r src dest && ls -i dest/same dest/mode | cmp - before && [ $(stat -c %a "
                 "dest/mode) = 644 ]");
}

static void quick_trusts_only_a_file_of_the_same_size_and_time(void **state)
{
    assert_shell("echo data | tee src/same >src/older && cp -p src/* dest && touch -d 2001-01-01 "
                 "dest/older");
    assert_ok(push_prepare((struct sink_request){.quick = true}));
    assert_state("same", FOUND_TRUSTED, COPY_NONE, 0);
    assert_state("older", FOUND_SAME_SIZE, COPY_NONE, 0);
}

static void metadata_is_not_mended_through_a_hard_link(void **state)
{
    assert_shell(
        "echo data >src/file && cp -p src/file other && chmod 600 other && ln other dest/file");
    assert_ok(push_prepare((struct sink_request){0}) && push_finish() && push_commit());
    assert_state("file", FOUND_SAME_SIZE, COPY_COMPLETE, 0);
    assert_shell("[ \"$(stat -c %a other dest/file | xargs)\" = '600 644' ]");
}

static void a_file_and_a_folder_replace_each_other(void **state)
{
    assert_shell("mkdir src/folder dest/file && echo data | tee src/file >dest/folder");
    assert_ok(push_prepare((struct sink_request){0}));
    assert_state("file", FOUND_CLASH, COPY_NONE, 0);
    assert_state("folder", FOUND_CLASH, COPY_STARTED, 0);
    assert_ok(push_finish() && push_commit());
    assert_shell("diff -r src dest");
}

static void atomic_stages_old_folders_and_links_what_is_unchanged(void **state)
{
    assert_shell("echo data >src/file && cp -p src/file dest && touch dest/extra && ls -i "
                 "dest/file >before");
    assert_ok(push_prepare((struct sink_request){.atomic = true}) && push_finish());
    assert_state("", FOUND_SAME_KIND, COPY_STARTED, MARK_CARRIED);
    assert_state("file", FOUND_SAME_SIZE, COPY_COMPLETE, MARK_INSIDE);
    assert_ok(push_commit());
    assert_state("", FOUND_SAME_KIND, COPY_COMPLETE, MARK_CARRIED);
    assert_shell("ls -i dest/file | cmp - before");
    assert_names(".", "before dest dest/extra dest/file src src/file");
}

static void an_abandoned_job_leaves_dest_as_it_was(void **state)
{
    assert_shell("mkdir -p src/closed/new dest/closed && echo data >src/closed/file && chmod 555 "
                 "dest/closed");
    assert_ok(push_prepare((struct sink_request){0}) && push_finish());
    assert_state("closed", FOUND_SAME_KIND, COPY_NONE, MARK_OPENED_UP);
    push_end(false);
    assert_names("dest", "closed");
    assert_shell("[ $(stat -c %a dest/closed) = 555 ]");
}

static void a_partial_copy_is_resumed_unless_it_has_a_second_name(void **state)
{
    assert_shell("echo one >src/own && echo two >src/linked");
    assert_ok(push_prepare((struct sink_request){0}) && push_finish());
    push_end(true);
    assert_shell("ln $(grep -l two dest/.relaycp-*.part) other");
    assert_ok(push_prepare((struct sink_request){0}));
    assert_state("own", FOUND_NOTHING, COPY_RESUMED, 0);
    assert_state("linked", FOUND_NOTHING, COPY_NONE, 0);
    assert_ok(push_finish() && push_commit());
    assert_shell("diff -r src dest");
}

static void a_hard_link_that_takes_the_name_of_a_partial_copy_is_not_written(void **state)
{
    assert_shell("echo data >src/file && echo precious >other");
    assert_ok(push_prepare((struct sink_request){0}) && push_finish());
    push_end(true);
    assert_ok(push_prepare((struct sink_request){0}));
    assert_shell("ln -f other dest/.relaycp-*.part");
    assert_fails_with(push_finish(), "dest/file: something else changed it");
    assert_shell("[ $(cat other) = precious ]");
}

static void a_staged_file_that_changes_fails_the_commit_before_any_switch(void **state)
{
    assert_shell("echo one >src/a && echo two >src/b");
    assert_ok(push_prepare((struct sink_request){0}) && push_finish());
    assert_shell("echo more >>$(grep -l two dest/.relaycp-*.part)");
    assert_fails_with(push_commit(), "dest/b: something else changed it");
    push_end(false);
    assert_names("dest", "");
}

static void a_source_that_is_pushed_onto_itself_is_only_read(void **state)
{
    assert_shell("mkdir src/sub && echo data >src/sub/file");
    assert_ok(push_prepare(
        (struct sink_request){.destination = "src", .delete_extra = true, .atomic = true}));
    assert_shell("touch src/sub/late");
    assert_ok(push_finish() && push_commit());
    assert_state("sub", FOUND_SAME_KIND, COPY_NONE, MARK_SOURCE);
    assert_state("sub/file", FOUND_SAME_SIZE, COPY_UNNEEDED, MARK_SOURCE);
    assert_names("src", "sub sub/file sub/late");
}

static void states_that_would_harm_something_are_illegal(void **state)
{
    const struct entry file = {.mode = S_IFREG, .same_as = NO_ENTRY}, folder = {.mode = S_IFDIR};
    const struct entry_state old = {.found = FOUND_SAME_KIND}, staged = {.copy = COPY_STARTED};
    const struct entry_state spared = {.found = FOUND_SAME_KIND, .marks = MARK_SPARED};
    const struct {
        const struct entry *entry;
        const struct entry_state *parent;
        struct entry_state state;
    } cases[] = {
        {&folder, &spared, {.found = FOUND_SAME_KIND}},
        {&folder, &old, {.found = FOUND_SAME_KIND, .copy = COPY_STARTED, .marks = MARK_SOURCE}},
        {&folder, &old, {.marks = MARK_OPENED_UP}},
        {&folder, &old, {.found = FOUND_SAME_KIND, .marks = MARK_CARRIED}},
        {&folder, NULL, {.marks = MARK_INSIDE}},
        {&file, &old, {.found = FOUND_SAME_SIZE, .copy = COPY_COMPLETE, .marks = MARK_SOURCE}},
        {&file, &old, {.found = FOUND_TRUSTED, .copy = COPY_RESUMED}},
        {&file, &old, {.copy = COPY_UNNEEDED}},
        {&file, &old, {.copy = COPY_OMITTED}},
        {&file, &staged, {.copy = COPY_STARTED}},
        {&file, &staged, {.found = FOUND_CLASH, .marks = MARK_INSIDE}},
    };

    assert_true(entry_state_is_legal(&staged, &old, &file));
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_false(entry_state_is_legal(&cases[i].state, cases[i].parent, cases[i].entry));
}

static void no_path_below_the_base_leads_through_a_link(void **state)
{
    struct beneath base;
    struct stat status;

    assert_shell("mkdir -p dest/real/sub && touch src/file dest/real/sub/file && ln -s ../../src "
                 "dest/real/link");
    beneath_init(&base, folder_open(AT_FDCWD, "dest"), &push.sink.progress_count);
    assert_true(beneath_stat(&base, "real/link", &status) && S_ISLNK(status.st_mode));
    assert_true(!beneath_stat(&base, "real/link/file", &status) && errno == ENOTDIR);
    assert_false(beneath_set_folder_mode(&base, "real/link", 0700));
    assert_fails_with(beneath_make_folders(&base, "real/link/new", 13, &failure),
                      "Not a directory");

    /* A folder that is open stays in use when a link takes its name, and is then forgotten. */
    assert_true(beneath_stat(&base, "real/sub/file", &status));
    assert_shell("mv dest/real/sub moved && ln -s ../../src dest/real/sub");
    assert_true(beneath_unlink(&base, "real/sub/file", 0));
    beneath_forget(&base, "real");
    assert_true(!beneath_unlink(&base, "real/sub/file", 0) && errno == ENOTDIR);
    beneath_free(&base);
    assert_names("src", "file");
    assert_names("moved", "");
}

static void a_folder_that_is_renamed_or_removed_is_not_found_under_its_old_path(void **state)
{
    struct beneath base;
    struct stat status;

    assert_shell("mkdir -p dest/a/sub dest/b/sub && touch dest/a/sub/first");
    beneath_init(&base, folder_open(AT_FDCWD, "dest"), &push.sink.progress_count);
    assert_true(beneath_stat(&base, "a/sub/first", &status) &&
                !beneath_stat(&base, "b/sub/first", &status));
    assert_ok(beneath_remove(&base, "b", &failure));
    assert_true(beneath_rename(&base, "a", "b", 0));
    assert_true(!beneath_stat(&base, "a/sub/first", &status) &&
                beneath_stat(&base, "b/sub/first", &status));
    beneath_free(&base);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        push_test(a_new_folder_is_staged_whole_and_has_no_final_name_before_the_commit),
        push_test(an_old_file_is_kept_mended_or_replaced_by_what_differs),
        push_test(quick_trusts_only_a_file_of_the_same_size_and_time),
        push_test(metadata_is_not_mended_through_a_hard_link),
        push_test(a_file_and_a_folder_replace_each_other),
        push_test(atomic_stages_old_folders_and_links_what_is_unchanged),
        push_test(an_abandoned_job_leaves_dest_as_it_was),
        push_test(a_partial_copy_is_resumed_unless_it_has_a_second_name),
        push_test(a_hard_link_that_takes_the_name_of_a_partial_copy_is_not_written),
        push_test(a_staged_file_that_changes_fails_the_commit_before_any_switch),
        push_test(a_source_that_is_pushed_onto_itself_is_only_read),
        push_test(states_that_would_harm_something_are_illegal),
        push_test(no_path_below_the_base_leads_through_a_link),
        push_test(a_folder_that_is_renamed_or_removed_is_not_found_under_its_old_path),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
