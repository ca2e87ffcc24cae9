#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/io.h"
#include "files/hidden.h"
#include "files/write/lock.h"
#include "tests/unit/support.h"

enum {
    DOMAIN = 0x1234abcd
};
#define LOCK_NAME ".relaycp-1234abcd.lock"

static char folder[] = "/tmp/relaycp-test-XXXXXX";

static int enter_folder(void **state)
{
    return mkdtemp(folder) ? chdir(folder) : -1;
}

static int remove_folder(void **state)
{
    return rmdir(folder);
}

static struct scope scope_of(const char *first, const char *second)
{
    struct scope scope = {0};

    assert_ok(scope_add(&scope, first, &failure) && scope_add(&scope, second, &failure));
    scope_sort(&scope);
    return scope;
}

/* Partial copies resume only for as long as these stay as version 1 of the format had them. */
static void hidden_names_are_those_of_version_1(void **state)
{
    char expected[64];

    assert_int_equal(folder_domain(4711, 0), 0x7c366ce5);
    assert_int_equal(domain_of(4711, "model.bin"), 0xe0a9677b);
    snprintf(expected, sizeof expected, ".relaycp-1234abcd-%016llx.part",
             (unsigned long long)XXH3_64bits_withSeed("model.bin", 9, geteuid()));
    assert_string_equal(hidden_name(DOMAIN, "model.bin", HIDDEN_PART).text, expected);
    assert_string_equal(hidden_name(DOMAIN, "", HIDDEN_LOCK).text, LOCK_NAME);
}

static void a_lock_of_version_1_claims_every_name_and_is_taken_over(void **state)
{
    struct lock_record record;
    struct lock lock;

    assert_ok(
        io_write_file(LOCK_NAME, span_of("00000000000000ff 00000002 head, process 7\n"), &failure));
    assert_true(lock_record_read(AT_FDCWD, LOCK_NAME, true, &record));
    assert_int_equal(record.job, 255);
    assert_int_equal(record.host, 2);
    assert_string_equal(record.name, "head, process 7");
    assert_true(record.scope.whole && !record.brief);
    assert_ok(lock_take(&lock, AT_FDCWD, ".", DOMAIN, &(struct lock_record){.job = 1}, &failure));
    lock_release(&lock);
    assert_int_equal(access(LOCK_NAME, F_OK), -1);
}

static void a_held_lock_names_its_holder_and_its_scope(void **state)
{
    struct lock_record own = {.job = 1, .name = "the first", .scope = scope_of("a", "b")}, seen;
    struct scope disjoint = scope_of("c", "d"), overlapping = scope_of("c", "b");
    struct lock first, second;

    assert_ok(lock_take(&first, AT_FDCWD, ".", DOMAIN, &own, &failure));
    assert_fails_with(
        lock_take(&second, AT_FDCWD, ".", DOMAIN, &(struct lock_record){.job = 2}, &failure),
        "another push is writing there: the first");
    assert_true(lock_record_read(AT_FDCWD, LOCK_NAME, true, &seen));
    assert_false(scopes_overlap(&seen.scope, &disjoint));
    assert_true(scopes_overlap(&seen.scope, &overlapping));
    assert_true(scopes_overlap(&disjoint, &(struct scope){.whole = true}));
    assert_ok(lock_check_kept(&first, &failure));
    lock_release(&first);
    assert_false(lock_has_holder(AT_FDCWD, DOMAIN));
    free(own.scope.hashes.items);
    free(seen.scope.hashes.items);
    free(disjoint.hashes.items);
    free(overlapping.hashes.items);
}

static void a_lock_that_another_has_signed_is_lost_and_left_alone(void **state)
{
    struct lock lock;

    assert_ok(lock_take(&lock, AT_FDCWD, ".", DOMAIN, &(struct lock_record){.job = 1}, &failure));
    assert_true(lock_record_write(lock.fd, &(struct lock_record){.job = 2}));
    assert_fails_with(lock_check_kept(&lock, &failure), "taken over");
    lock_release(&lock);
    assert_int_equal(unlink(LOCK_NAME), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(hidden_names_are_those_of_version_1),
        cmocka_unit_test(a_lock_of_version_1_claims_every_name_and_is_taken_over),
        cmocka_unit_test(a_held_lock_names_its_holder_and_its_scope),
        cmocka_unit_test(a_lock_that_another_has_signed_is_lost_and_left_alone),
    };

    return cmocka_run_group_tests(tests, enter_folder, remove_folder);
}
