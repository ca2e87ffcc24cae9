#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/io.h"
#include "files/hidden.h"
#include "files/write/claim.h"
#include "tests/unit/support.h"

enum {
    LOCK_ID = 0x1234abcd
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

    assert_int_equal(hidden_folder_lock_id(4711, 0), 0x7c366ce5);
    assert_int_equal(hidden_lock_id(4711, "model.bin"), 0xe0a9677b);
    snprintf(expected, sizeof expected, ".relaycp-1234abcd-%016llx.part",
             (unsigned long long)XXH3_64bits_withSeed("model.bin", 9, geteuid()));
    assert_string_equal(hidden_name(LOCK_ID, "model.bin", HIDDEN_PART).text, expected);
    assert_string_equal(hidden_name(LOCK_ID, "", HIDDEN_LOCK).text, LOCK_NAME);
}

static void a_lock_of_version_1_claims_every_name_and_is_taken_over(void **state)
{
    struct lock_record record;
    struct lock lock;

    assert_ok(
        io_write_file(LOCK_NAME, span_of("00000000000000ff 00000002 head, process 7\n"), &failure));
    assert_true(lock_record_read(AT_FDCWD, LOCK_ID, true, &record));
    assert_int_equal(record.job, 255);
    assert_int_equal(record.host, 2);
    assert_string_equal(record.name, "head, process 7");
    assert_true(record.scope.whole && !record.brief);
    assert_ok(lock_take(&lock, AT_FDCWD, LOCK_ID, &(struct lock_record){.job = 1}, &failure));
    lock_release(&lock);
    assert_int_equal(access(LOCK_NAME, F_OK), -1);
}

static void a_held_lock_names_its_holder_and_its_scope(void **state)
{
    struct lock_record own = {.job = 1, .name = "the first", .scope = scope_of("a", "b")}, seen;
    struct scope disjoint = scope_of("c", "d"), overlapping = scope_of("c", "b");
    struct lock first, second;

    assert_ok(lock_take(&first, AT_FDCWD, LOCK_ID, &own, &failure));
    assert_fails_with(
        lock_take(&second, AT_FDCWD, LOCK_ID, &(struct lock_record){.job = 2}, &failure),
        "another push is writing there: the first");
    assert_true(lock_record_read(AT_FDCWD, LOCK_ID, true, &seen));
    assert_false(scope_overlaps(&seen.scope, &disjoint));
    assert_true(scope_overlaps(&seen.scope, &overlapping));
    assert_true(scope_overlaps(&disjoint, &(struct scope){.whole = true}));
    assert_ok(lock_check_kept(&first, &failure));
    lock_release(&first);
    assert_false(lock_has_holder(AT_FDCWD, LOCK_ID));
    free(own.scope.hashes.items);
    free(seen.scope.hashes.items);
    free(disjoint.hashes.items);
    free(overlapping.hashes.items);
}

static void a_lock_that_another_has_signed_is_lost_and_left_alone(void **state)
{
    struct lock lock;

    assert_ok(lock_take(&lock, AT_FDCWD, LOCK_ID, &(struct lock_record){.job = 1}, &failure));
    assert_true(lock_record_write(lock.fd, &(struct lock_record){.job = 2}));
    assert_fails_with(lock_check_kept(&lock, &failure), "taken over");
    lock_release(&lock);
    assert_int_equal(unlink(LOCK_NAME), 0);
}

enum {
    FOLDER_INODE = 4711
};

/* A host of a job that writes two names in the working folder. */
struct writer {
    struct claimant claimant;
    struct lock lock;
};

static bool claim(struct writer *writer, uint64_t job, uint32_t host, const char *first,
                  const char *second)
{
    static atomic_uint_least64_t progress_count;
    static atomic_bool cancelled;

    *writer = (struct writer){.claimant = {.name = "a job",
                                           .job = job,
                                           .host = host,
                                           .scope = scope_of(first, second),
                                           .cancelled = &cancelled,
                                           .progress_count = &progress_count}};
    return claim_folder(&writer->lock, AT_FDCWD, FOLDER_INODE, &writer->claimant, &failure);
}

static void leave(struct writer *writer)
{
    lock_release(&writer->lock);
    free(writer->claimant.scope.hashes.items);
}

static void jobs_with_different_names_each_get_a_lock_of_the_folder(void **state)
{
    struct writer first, second;

    assert_ok(claim(&first, 1, 1, "a", "b"));
    assert_ok(claim(&second, 2, 1, "c", "d"));
    assert_int_equal(first.lock.id, hidden_folder_lock_id(FOLDER_INODE, 0));
    assert_int_equal(second.lock.id, hidden_folder_lock_id(FOLDER_INODE, 1));
    assert_int_equal(second.claimant.obstacle, OBSTACLE_NONE);
    leave(&first);
    leave(&second);
}

static void a_job_with_a_name_in_common_is_in_the_way_under_any_lock(void **state)
{
    struct writer first, second, third;

    assert_ok(claim(&first, 1, 1, "a", "b"));
    assert_ok(claim(&second, 2, 1, "c", "d"));
    leave(&first);
    assert_fails_with(claim(&third, 3, 1, "d", "e"), "another push is writing there: a job");
    assert_int_equal(third.claimant.obstacle, OBSTACLE_OTHER_JOB);
    assert_false(lock_has_holder(AT_FDCWD, hidden_folder_lock_id(FOLDER_INODE, 0)));
    leave(&second);
    leave(&third);
}

static void a_scope_that_grows_into_another_is_refused_and_withdrawn(void **state)
{
    struct writer first, second;

    assert_ok(claim(&first, 1, 1, "a", "b"));
    assert_ok(claim(&second, 2, 1, "c", "d"));
    second.claimant.scope.whole = true;
    assert_fails_with(claim_again(&second.lock, FOLDER_INODE, &second.claimant, &failure),
                      "another push");
    assert_ok(claim_again(&first.lock, FOLDER_INODE, &first.claimant, &failure));
    leave(&first);
    leave(&second);
}

static void a_host_that_meets_its_own_job_learns_the_writer_and_does_not_wait(void **state)
{
    struct writer first, second;

    assert_ok(claim(&first, 1, 7, "a", "b"));
    assert_fails_with(claim(&second, 1, 8, "a", "b"), "another host of this job");
    assert_int_equal(second.claimant.obstacle, OBSTACLE_WRITER);
    assert_int_equal(second.claimant.writer, 7);
    assert_false(claim_retry(&(struct claim_retry){0}, &second.claimant));
    leave(&first);
    leave(&second);
}

static void only_the_wait_for_another_job_has_a_limit(void **state)
{
    struct writer own;
    struct lock held, wanted;
    struct claimant other;

    assert_ok(claim(&own, 1, 1, "a", "b"));
    lock_release(&own.lock);
    other = own.claimant;
    other.host = 2;
    for (other.job = 1; other.job <= 2; other.job++) {
        assert_ok(claim_turn(&held, AT_FDCWD, LOCK_ID, &other, &failure));
        assert_false(claim_turn(&wanted, AT_FDCWD, LOCK_ID, &own.claimant, &failure));
        assert_int_equal(claim_retry(&(struct claim_retry){.deadline = 1}, &own.claimant),
                         other.job == 1);
        lock_release(&held);
    }
    assert_ok(claim_briefly(&held, AT_FDCWD, LOCK_ID, &other, &failure));
    assert_false(
        claim_lock(&wanted, AT_FDCWD, LOCK_ID, &own.claimant.scope, &own.claimant, &failure));
    assert_true(claim_retry(&(struct claim_retry){.deadline = 1}, &own.claimant));
    lock_release(&held);

    /* A try that then fails for any other reason is not repeated. */
    assert_fails_with(claim_turn(&wanted, -1, LOCK_ID, &own.claimant, &failure), "cannot open it");
    assert_false(claim_retry(&(struct claim_retry){0}, &own.claimant));
    leave(&own);
}

static void a_link_under_the_name_of_a_lock_is_never_written(void **state)
{
    struct buffer contents = {0};
    struct lock lock;

    assert_ok(io_write_file("other", span_of("precious"), &failure));
    assert_int_equal(symlink("other", LOCK_NAME), 0);
    assert_false(lock_take(&lock, AT_FDCWD, LOCK_ID, &(struct lock_record){.job = 1}, &failure));
    assert_true(unlink(LOCK_NAME) == 0 && link("other", LOCK_NAME) == 0);
    assert_false(lock_take(&lock, AT_FDCWD, LOCK_ID, &(struct lock_record){.job = 1}, &failure));
    assert_true(lock.is_busy);
    assert_ok(lock_take(&lock, AT_FDCWD, LOCK_ID, &(struct lock_record){.job = 1}, &failure));
    lock_release(&lock);
    assert_ok(io_read_file("other", 100, &contents, &failure));
    assert_string_equal(buffer_text(&contents), "precious");
    buffer_free(&contents);
    assert_int_equal(unlink("other"), 0);
}

/* Root can read any file, so the lock is taken as another user. */
static void a_closed_file_under_the_name_of_a_lock_keeps_its_mode(void **state)
{
    uid_t user = geteuid(), owner = user == 0 ? 2001 : user;
    struct stat status = {0};
    struct lock lock;

    assert_ok(io_write_file("other", span_of("precious"), &failure));
    assert_true(chown("other", owner, (gid_t)-1) == 0 && chmod("other", 0) == 0 &&
                link("other", LOCK_NAME) == 0 && chmod(".", 0777) == 0 && seteuid(owner) == 0);
    bool taken = lock_take(&lock, AT_FDCWD, LOCK_ID, &(struct lock_record){.job = 1}, &failure);
    assert_true(seteuid(user) == 0 && stat("other", &status) == 0);
    assert_false(taken);
    assert_int_equal(status.st_mode & ALLPERMS, 0);
    assert_true(unlink("other") == 0 && unlink(LOCK_NAME) == 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(hidden_names_are_those_of_version_1),
        cmocka_unit_test(a_lock_of_version_1_claims_every_name_and_is_taken_over),
        cmocka_unit_test(a_held_lock_names_its_holder_and_its_scope),
        cmocka_unit_test(a_lock_that_another_has_signed_is_lost_and_left_alone),
        cmocka_unit_test(jobs_with_different_names_each_get_a_lock_of_the_folder),
        cmocka_unit_test(a_job_with_a_name_in_common_is_in_the_way_under_any_lock),
        cmocka_unit_test(a_scope_that_grows_into_another_is_refused_and_withdrawn),
        cmocka_unit_test(a_host_that_meets_its_own_job_learns_the_writer_and_does_not_wait),
        cmocka_unit_test(only_the_wait_for_another_job_has_a_limit),
        cmocka_unit_test(a_link_under_the_name_of_a_lock_is_never_written),
        cmocka_unit_test(a_closed_file_under_the_name_of_a_lock_keeps_its_mode),
    };

    return cmocka_run_group_tests(tests, enter_folder, remove_folder);
}
