/* What starting libfabric does to the process, by provider, in the command and the library. */
#include "tests/unit/support.h"

#include <rdma/fabric.h>
#include <unistd.h>

#include "base/dynamic.h"
#include "tests/faults/wrap.h"
#include "transport/devices.h"
#include "transport/fabric_process.h"

#define CURRENT FI_VERSION(2, 1)

static enum device_family family;
static int fork_inits;
static int fork_status; /* What libibverbs says, or -1 if it is too old to be asked. */

static int count_fork_init(void)
{
    fork_inits++;
    return 0;
}

static int give_fork_status(void)
{
    return fork_status;
}

WRAP(enum device_family, devices_present, void)
{
    return family;
}

WRAP(bool, dynamic_load, const char *library, const struct dynamic_symbol *symbols, size_t count,
     struct error *error)
{
    bool inits = strcmp(symbols->name, "ibv_fork_init") == 0;

    *(int (**)(void))symbols->pointer = inits ? count_fork_init : give_fork_status;
    return inits || fork_status >= 0;
}

/* cmocka reads its own variables again after each test. */
static int restore_environment(void **state)
{
    environ = *state;
    return 0;
}

static int start_afresh(void **state)
{
    family = DEVICES_NONE;
    fork_inits = 0;
    *state = environ;
    environ = NULL;
    return 0;
}

/* Returns the variable's value while libfabric starts, and checks that none is left afterwards. */
static const char *seen(const char *name, struct transport_options options, uint32_t version)
{
    static char value[16];
    struct fabric_process process;

    assert_ok(fabric_prepare_process(&process, &options, &failure));
    assert_ok(fabric_set_variables(&process, &options, version, &failure));
    assert_true(!options.in_library || !environ || !*environ);

    const char *set = getenv(name);
    snprintf(value, sizeof value, "%s", set ? set : "unset");
    fabric_restore_process(&process);
    assert_true(!environ || !*environ);
    return value;
}

static const char *seen_by(const char *provider, const char *name)
{
    return seen(name, (struct transport_options){.provider = provider}, CURRENT);
}

static void only_verbs_loses_its_registration_cache(void **state)
{
    static const char *const others[] = {"cxi", "efa", "opx", "psm3", "tcp"};

    family = DEVICES_VERBS;
    assert_string_equal(seen_by("verbs", "FI_MR_CACHE_MAX_COUNT"), "0");
    assert_string_equal(seen_by("ofi_rxm", "FI_MR_CACHE_MAX_COUNT"), "0");
    assert_string_equal(seen_by(NULL, "FI_MR_CACHE_MAX_COUNT"), "0");
    for (size_t i = 0; i < COUNT_OF(others); i++)
        assert_string_equal(seen_by(others[i], "FI_MR_CACHE_MAX_COUNT"), "unset");
    family = DEVICES_SLINGSHOT;
    assert_string_equal(seen_by(NULL, "FI_MR_CACHE_MAX_COUNT"), "unset");
}

static void efa_moves_blocks_by_rdma(void **state)
{
    assert_string_equal(seen_by("efa", "FI_EFA_INTER_MIN_READ_MESSAGE_SIZE"), "65536");
    family = DEVICES_EFA;
    assert_string_equal(seen_by(NULL, "FI_EFA_INTER_MIN_READ_MESSAGE_SIZE"), "65536");
}

static void old_and_new_buffers_have_the_same_room(void **state)
{
    const struct transport_options verbs = {.provider = "verbs"};

    assert_string_equal(seen("FI_OFI_RXM_BUFFER_SIZE", verbs, FI_VERSION(1, 11)), "576");
    assert_string_equal(seen("FI_OFI_RXM_BUFFER_SIZE", verbs, CURRENT), "512");
}

static void the_users_setting_wins_and_stays(void **state)
{
    const struct transport_options verbs = {.provider = "verbs"};
    struct fabric_process process;

    assert_int_equal(setenv("FI_UNIVERSE_SIZE", "7", 1), 0);
    assert_ok(fabric_prepare_process(&process, &verbs, &failure));
    assert_ok(fabric_set_variables(&process, &verbs, CURRENT, &failure));
    fabric_restore_process(&process);
    assert_string_equal(getenv("FI_UNIVERSE_SIZE"), "7");
}

static void the_library_sets_nothing_and_prepares_only_verbs_for_forks(void **state)
{
    struct transport_options options = {.provider = "efa", .in_library = true};

    assert_string_equal(seen("IPATH_NO_BACKTRACE", options, CURRENT), "unset");
    assert_int_equal(fork_inits, 0);
    options.provider = "verbs";
    assert_string_equal(seen("FI_MR_CACHE_MAX_COUNT", options, CURRENT), "unset");
    assert_int_equal(fork_inits, 1);
}

static void the_library_refuses_an_efa_that_would_abort_at_a_fork(void **state)
{
    const struct transport_options library = {.in_library = true}, command = {0};

    fork_status = 2;
    assert_ok(fabric_check_fork("efa", &library, &failure));
    for (fork_status = 0; fork_status >= -1; fork_status--)
        assert_fails_with(fabric_check_fork("efa", &library, &failure), "FI_EFA_FORK_SAFE=1");
    assert_ok(fabric_check_fork("efa", &command, &failure));
    assert_ok(fabric_check_fork("cxi", &library, &failure));
    assert_int_equal(setenv("FI_EFA_FORK_SAFE", "0", 1), 0);
    assert_fails_with(fabric_check_fork("efa", &library, &failure), "FI_EFA_FORK_SAFE=1");
    assert_int_equal(setenv("FI_EFA_FORK_SAFE", "1", 1), 0);
    assert_ok(fabric_check_fork("efa", &library, &failure));
}

int main(void)
{
#define TEST(function) cmocka_unit_test_setup_teardown(function, start_afresh, restore_environment)
    const struct CMUnitTest tests[] = {
        TEST(only_verbs_loses_its_registration_cache),
        TEST(efa_moves_blocks_by_rdma),
        TEST(old_and_new_buffers_have_the_same_room),
        TEST(the_users_setting_wins_and_stays),
        TEST(the_library_sets_nothing_and_prepares_only_verbs_for_forks),
        TEST(the_library_refuses_an_efa_that_would_abort_at_a_fork),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
