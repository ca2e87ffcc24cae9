/*
 * Two ranks in one process, through the library's public calls, with a spy on libibverbs.
 *
 *   test_library_rdma [INTERFACE TRANSPORT]
 *
 * Without arguments it uses TCP. Over verbs it changes the interface's addresses, so that is only
 * for tests/tools/rdma-vm.
 */
#include "tests/unit/support.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/process.h"
#include "links/network.h"
#include "relaycp.h"
#include "tests/faults/wrap.h"
#include "transport/verbs_port.h"

#define SIZE MIB

static relaycp_options options = {
    .size = 2, .transport = "tcp", .interface = "lo", .no_encrypt = 1, .timeout_ms = 120000};

static struct rank {
    relaycp_context *context;
    uint8_t *memory;
    relaycp_region *region;
    relaycp_slot *slot;
} ranks[2];

static struct verbs_library real;
static _Atomic int fork_inits, service_level, traffic_class, gid_index;

static int spy_on_fork_init(void)
{
    fork_inits++;
    return real.ibv_fork_init();
}

static int spy_on_modify(struct ibv_qp *queues, struct ibv_qp_attr *attributes, int mask)
{
    if (mask & IBV_QP_AV) {
        service_level = attributes->ah_attr.sl;
        traffic_class = attributes->ah_attr.grh.traffic_class;
        gid_index = attributes->ah_attr.grh.sgid_index;
    }
    return real.ibv_modify_qp(queues, attributes, mask);
}

WRAP(bool, verbs_load, struct verbs_library *library, struct error *error)
{
    *library = real;
    library->ibv_fork_init = spy_on_fork_init;
    library->ibv_modify_qp = spy_on_modify;
    return true;
}

/* Ranks of one machine would share memory, and leave the device alone. */
WRAP(uint64_t, network_machine, void)
{
    static _Atomic uint64_t last;

    return ++last;
}

#define assert_done(call) check_done(call, __LINE__)

static void check_done(relaycp_status status, int line)
{
    if (status != RELAYCP_OK)
        fail_msg("line %d: %s", line, relaycp_error());
}

static void *join(void *rank)
{
    relaycp_options own = options;

    own.rank = rank == &ranks[1];
    if (relaycp_join(&own, &((struct rank *)rank)->context) != RELAYCP_OK)
        print_error("%s\n", relaycp_error());
    return NULL;
}

static int join_both(void **state)
{
    char folder[] = "/tmp/store.XXXXXX";
    pthread_t other;

    options.folder = mkdtemp(folder);
    assert_int_equal(pthread_create(&other, NULL, join, &ranks[1]), 0);
    join(&ranks[0]);
    assert_int_equal(pthread_join(other, NULL), 0);
    assert_int_equal(rmdir(folder), 0);
    options.folder = NULL;
    for (int i = 0; i < 2; i++) {
        struct rank *rank = &ranks[i];

        assert_non_null(rank->context);
        rank->memory = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        assert_done(relaycp_register(rank->context, rank->memory, SIZE, &rank->region));
    }
    return 0;
}

static int leave_both(void **state)
{
    for (int i = 0; i < 2; i++) {
        relaycp_leave(ranks[i].context);
        munmap(ranks[i].memory, SIZE);
        ranks[i] = (struct rank){0};
    }
    return 0;
}

/* It writes to every page at both ends first, which is what parts them from a child's. */
static void send_slot(uint64_t seed)
{
    relaycp_request *sending, *receiving;

    for (int i = 0; i < 2; i++)
        if (!ranks[i].slot)
            assert_done(relaycp_bind(ranks[i].region, !i, 0, &ranks[i].slot));
    fill_randomly(&(struct dice){.seed = seed}, ranks[0].memory, SIZE);
    memset(ranks[1].memory, 0, SIZE);
    assert_done(relaycp_slot_receive(ranks[1].slot, 0, SIZE, &receiving));
    assert_done(relaycp_slot_send(ranks[0].slot, 0, SIZE, &sending));
    assert_done(relaycp_wait(&receiving, 0, NULL));
    assert_done(relaycp_wait(&sending, 0, NULL));
    assert_memory_equal(ranks[0].memory, ranks[1].memory, SIZE);
}

static void messages_arrive_while_a_child_lives_and_after_it_has_ended(void **state)
{
    int hold[2], status;

    send_slot(1);
    assert_int_equal(pipe(hold), 0);

    pid_t child = fork();
    if (child == 0) {
        close(hold[1]);
        _exit((int)read(hold[0], &status, 1));
    }
    close(hold[0]);
    send_slot(2);
    close(hold[1]);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    send_slot(3);
}

/* Since Linux 5.12 a fork is safe anyway, so only the spy can show the call. */
static void queue_pairs_are_safe_across_forks_and_have_the_class_and_the_level(void **state)
{
    send_slot(1);
    assert_true(fork_inits > 0);
    assert_int_equal(traffic_class, 106);
    assert_int_equal(service_level, 5);
}

/* Another address takes the place of ours in the table, which the kernel changes a little later. */
static void move_gid(void)
{
    static const char script[] =
        "has() { grep -qs \"ffff:$1\" /sys/class/infiniband/rxe0/ports/1/gids/?; }\n"
        "ours=$(printf '%02x%02x:%02x%02x' $(echo $RDMA_VM_ADDR | tr . ' '))\n"
        "ip address delete $RDMA_VM_ADDR/24 dev $0; while has $ours; do :; done\n"
        "ip address add 203.0.113.9/24 dev $0; ip address add $RDMA_VM_ADDR/24 dev $0\n"
        "until has $ours; do :; done; ip address delete 203.0.113.9/24 dev $0\n";
    const char *const arguments[] = {"sh", "-ec", script, options.interface, NULL};
    int status;
    pid_t child =
        process_spawn(&(struct spawn){.arguments = arguments, .streams = {-1, -1, -1}}, &failure);

    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

/* The ranks connect only when they bind their slots. */
static void a_later_pair_finds_a_gid_that_has_moved(void **state)
{
    int before = gid_index;

    move_gid();
    send_slot(1);
    assert_int_not_equal(gid_index, before);
}

int main(int count, char **arguments)
{
#define TEST(function) cmocka_unit_test_setup_teardown(function, join_both, leave_both)
    const struct CMUnitTest for_all[] = {
        TEST(messages_arrive_while_a_child_lives_and_after_it_has_ended),
    };
    const struct CMUnitTest for_verbs[] = {
        TEST(queue_pairs_are_safe_across_forks_and_have_the_class_and_the_level),
        TEST(a_later_pair_finds_a_gid_that_has_moved),
    };

    if (count == 3) {
        options.interface = arguments[1];
        options.transport = arguments[2];
    }
    if (strcmp(options.transport, "verbs") != 0)
        return cmocka_run_group_tests(for_all, NULL, NULL);
    if (!getenv("RDMA_VM_ADDR") || !REAL(verbs_load)(&real, &failure) ||
        setenv("RELAYCP_TRAFFIC_CLASS", "106", 1) < 0 ||
        setenv("RELAYCP_SERVICE_LEVEL", "5", 1) < 0)
        return 1;
    return cmocka_run_group_tests(for_all, NULL, NULL) +
           cmocka_run_group_tests(for_verbs, NULL, NULL);
}
