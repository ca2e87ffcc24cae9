#include "tests/unit/support.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/faults/wrap.h"
#include "transport/mover.h"

#define LARGE (4 * MIB)

struct end {
    struct mover *mover;
    struct movement movement;
    uint8_t *memory;
};

static struct loop *loop;
static struct workers *workers;
static struct movers movers;
static struct end sender, receiver;
static unsigned batches_left;

static int vmsplice_refusal, splice_refusal; /* Each is an errno, or 0. */

WRAP(ssize_t, vmsplice, int fd, const struct iovec *vectors, size_t count, unsigned flags)
{
    errno = vmsplice_refusal;
    return errno ? -1 : REAL(vmsplice)(fd, vectors, count, flags);
}

WRAP(ssize_t, splice, int from, loff_t *from_at, int to, loff_t *to_at, size_t length,
     unsigned flags)
{
    errno = splice_refusal;
    return errno ? -1 : REAL(splice)(from, from_at, to, to_at, length, flags);
}

static void take_movement(void *context, struct movement movement)
{
    ((struct end *)context)->movement = movement;
    if (--batches_left == 0)
        loop_quit(loop);
}

static void await_batches(unsigned count)
{
    batches_left = count;
    assert_ok(loop_run(loop, &failure));
}

static void open_end(struct end *end, int fd, enum pair_direction direction)
{
    *end = (struct end){.memory = calloc(1, LARGE)};
    end->mover = mover_create(
        &(struct mover_config){&movers, workers, fd, direction, take_movement, end}, &failure);
    assert_ok(end->mover && end->memory);
}

static void close_mover(struct end *end)
{
    if (end->mover)
        mover_close(end->mover);
    end->mover = NULL;
}

static int connect_ends(void **state)
{
    int ends[2];

    vmsplice_refusal = splice_refusal = 0;
    assert_ok((loop = loop_create(&failure)));
    assert_ok((workers = workers_create_for_blocks(loop, 2, &failure)));
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    open_end(&sender, ends[0], PAIR_SENDING);
    open_end(&receiver, ends[1], PAIR_RECEIVING);
    fill_randomly(&(struct dice){.seed = 1}, sender.memory, LARGE);
    return 0;
}

static int close_ends(void **state)
{
    assert_true(workers_destroy(workers, 60 * SECOND));
    close_mover(&sender);
    close_mover(&receiver);
    movers_free(&movers);
    assert_int_equal(movers.splicers.count, 0);
    movers = (struct movers){0};
    loop_destroy(loop);
    free(sender.memory);
    free(receiver.memory);
    return 0;
}

static void start(const struct end *end, size_t split, enum mover_start when)
{
    const struct iovec vectors[] = {{end->memory, split}, {end->memory + split, LARGE - split}};

    mover_start(end->mover, vectors, COUNT_OF(vectors), LARGE, when);
}

static void a_batch_larger_than_the_socket_holds_arrives_whole(void **state)
{
    start(&receiver, 0, MOVE_WHEN_READY);
    start(&sender, 70001, MOVE_NOW);
    assert_true(mover_is_busy(sender.mover));
    await_batches(2);
    assert_false(mover_is_busy(sender.mover));
    assert_int_equal(sender.movement.bytes, LARGE);
    assert_int_equal(receiver.movement.bytes, LARGE);
    assert_null(receiver.movement.fault);
    assert_memory_equal(receiver.memory, sender.memory, LARGE);
}

/* The third vector is beyond the batch, and must stay behind. */
static void start_splicing(size_t length)
{
    const struct iovec vectors[] = {
        {sender.memory, 25}, {sender.memory + 25, length - 25}, {sender.memory, 1}};

    mover_start_splicing(sender.mover, vectors, length, MOVE_NOW);
}

static void splice_all(void)
{
    memset(receiver.memory, 0, LARGE);
    start(&receiver, 0, MOVE_WHEN_READY);
    start_splicing(LARGE);
    await_batches(2);
    assert_null(sender.movement.fault);
    assert_int_equal(sender.movement.bytes, LARGE);
    assert_memory_equal(receiver.memory, sender.memory, LARGE);
}

static void spliced_batches_arrive_whole_and_reuse_one_pipe(void **state)
{
    splice_all();
    splice_all();
    assert_int_equal(movers.splicers.count, 1);
}

/* A change that is made between the send and the read shows that no copy lay between them. */
static void spliced_bytes_are_not_copied(void **state)
{
    const size_t length = 32 * KIB;

    start_splicing(length);
    await_batches(1);
    if (movers.splicers.is_refused)
        skip();
    sender.memory[length - 1] ^= 1;
    mover_start(receiver.mover, &(struct iovec){receiver.memory, LARGE}, 1, length, MOVE_NOW);
    await_batches(1);
    assert_int_equal(receiver.movement.bytes, length);
    assert_memory_equal(receiver.memory, sender.memory, length);
}

static void bytes_are_copied_where_vmsplice_is_forbidden(void **state)
{
    vmsplice_refusal = EPERM;
    splice_all();
    splice_all();
    assert_true(movers.splicers.is_refused);
}

static void bytes_are_sent_once_where_splice_is_missing(void **state)
{
    splice_refusal = ENOSYS;
    splice_all();
    splice_all();
    assert_true(movers.splicers.is_refused);
}

static void a_pipe_with_the_rest_of_a_broken_batch_is_not_used_again(void **state)
{
    start_splicing(LARGE);
    mover_start(receiver.mover, &(struct iovec){receiver.memory, 100}, 1, 100, MOVE_WHEN_READY);
    await_batches(1);
    close_mover(&receiver);
    await_batches(1);
    assert_non_null(sender.movement.fault);
    assert_int_equal(movers.splicers.count, 0);
}

/* Offers 1,000 sends at even intervals. Returns how many of them would be spliced. */
static unsigned count_spliced(micros *now, size_t bytes, micros interval)
{
    unsigned count = 0;

    for (unsigned i = 0; i < 1000; i++, *now += interval)
        count += splicers_would_pay(&movers.splicers, bytes, *now);
    return count;
}

static void only_large_sends_are_spliced_and_only_while_they_go_fast(void **state)
{
    const micros below_a_gigabit = 4300, ten_gigabits = 420; /* These are for 512 KiB. */
    micros now = SECOND;

    assert_int_equal(count_spliced(&now, 32 * KIB, 1), 0);
    assert_int_equal(count_spliced(&now, 512 * KIB, below_a_gigabit), 0);
    assert_in_range(count_spliced(&now, 512 * KIB, ten_gigabits), 990, 999);
    assert_in_range(count_spliced(&now, 512 * KIB, 5 * below_a_gigabit), 1, 10);
}

static void the_end_of_the_other_side_is_a_fault(void **state)
{
    start(&receiver, 1, MOVE_WHEN_READY);
    close_mover(&sender);
    await_batches(1);
    assert_string_equal(receiver.movement.fault, PAIR_CLOSED_TEXT);
}

/* The memory is freed, so that a sanitizer sees any later use. */
static void closing_in_the_middle_of_a_batch_lets_go_of_its_memory_at_once(void **state)
{
    mover_start(receiver.mover, &(struct iovec){receiver.memory, LARGE}, 1, LARGE, MOVE_WHEN_READY);
    mover_start(sender.mover, &(struct iovec){sender.memory, LARGE / 2}, 1, LARGE / 2, MOVE_NOW);
    await_batches(1);
    start(&sender, 1, MOVE_NOW);
    close_mover(&receiver);
    free(receiver.memory);
    receiver.memory = NULL;
    await_batches(1);
    assert_non_null(sender.movement.fault);
    assert_int_equal(receiver.movement.bytes, 0);
}

int main(void)
{
#define TEST(function) cmocka_unit_test_setup_teardown(function, connect_ends, close_ends)
    const struct CMUnitTest tests[] = {
        TEST(a_batch_larger_than_the_socket_holds_arrives_whole),
        TEST(spliced_batches_arrive_whole_and_reuse_one_pipe),
        TEST(spliced_bytes_are_not_copied),
        TEST(bytes_are_copied_where_vmsplice_is_forbidden),
        TEST(bytes_are_sent_once_where_splice_is_missing),
        TEST(a_pipe_with_the_rest_of_a_broken_batch_is_not_used_again),
        TEST(only_large_sends_are_spliced_and_only_while_they_go_fast),
        TEST(the_end_of_the_other_side_is_a_fault),
        TEST(closing_in_the_middle_of_a_batch_lets_go_of_its_memory_at_once),
    };

    return cmocka_run_group_tests_name("mover", tests, NULL, NULL);
}
