#include "tests/unit/support.h"

#include <sys/socket.h>
#include <unistd.h>

#include "transport/mover.h"

#define LARGE (4 * MIB)

struct end {
    struct mover *mover;
    struct movement movement;
    uint8_t *memory;
};

static struct loop *loop;
static struct workers *workers;
static struct abandoned_movers abandoned;
static struct end sender, receiver;
static unsigned batches_left;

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
    end->mover =
        mover_create(&(struct mover_config){workers, fd, direction, take_movement, end}, &failure);
    assert_ok(end->mover && end->memory);
}

static void close_mover(struct end *end)
{
    if (end->mover)
        mover_close(end->mover, &abandoned);
    end->mover = NULL;
}

static int connect_ends(void **state)
{
    int ends[2];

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
    mover_free_abandoned(&abandoned);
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
        TEST(the_end_of_the_other_side_is_a_fault),
        TEST(closing_in_the_middle_of_a_batch_lets_go_of_its_memory_at_once),
    };

    return cmocka_run_group_tests_name("mover", tests, NULL, NULL);
}
