#include "tests/unit/support.h"

#include "hosts/rack.h"

static void set_variable(const char *name, const char *value)
{
    assert_int_equal(value ? setenv(name, value, 1) : unsetenv(name), 0);
}

static void a_name_is_plain_text(void **state)
{
    static const char *const cases[][2] = {
        {"a\x1b", "printable"},         {"a\xc2\x9b", "printable"}, {"a\xff", "printable"},
        {"a\xe2\x80\xae", "printable"}, {"a\tb", "cannot hold"},    {"a\"", "cannot hold"},
        {"a#", "cannot hold"},          {" a", "a space"},
    };
    char long_name[RACK_NAME_LENGTH_MAX + 2] = "";

    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_fails_with(rack_check_name(cases[i][0], &failure), cases[i][1]);
    memset(long_name, 'a', sizeof long_name - 1);
    assert_fails_with(rack_check_name(long_name, &failure), "at most");
    assert_ok(rack_check_name(long_name + 1, &failure));
}

static void the_environment_gives_the_rack(void **state)
{
    /* The product's variable, Slurm's address, its pattern, the node's name, and the rack. */
    static const char *const cases[][5] = {
        {NULL, NULL, NULL, NULL, NULL},
        {"Mine", "s.n1", "switch.node", "n1", "mine"},
        {"", "top.leaf.n1", "switch.switch.node", "n1", "top.leaf"},
        {NULL, "b8.n1", "block.node", NULL, "b8"},
        {NULL, "leaf.n1.example.org", "switch.node", NULL, "leaf"},
        {NULL, "sw.1.n1", "switch.node", "n1", "sw.1"},
        {NULL, "top.s[1-2].n1", "switch.switch.node", "n1", "top.s[1-2]"},
        {NULL, "n1.example.org", "node", "n1.example.org", NULL},
        {NULL, "..n1", "switch.switch.node", "n1", NULL},
        {NULL, "", "switch.switch.node", NULL, NULL},
    };
    uint64_t id;

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        set_variable(RACK_VARIABLE, cases[i][0]);
        set_variable("SLURM_TOPOLOGY_ADDR", cases[i][1]);
        set_variable("SLURM_TOPOLOGY_ADDR_PATTERN", cases[i][2]);
        set_variable("SLURMD_NODENAME", cases[i][3]);
        assert_ok(rack_read_environment(&id, &failure));
        assert_int_equal(id, rack_id(cases[i][4]));
    }
    set_variable(RACK_VARIABLE, "a;b");
    assert_fails_with(rack_read_environment(&id, &failure), "RELAYCP_RACK: a rack's name cannot");
}

static void the_sources_rack_comes_first_and_the_others_as_they_are_mentioned(void **state)
{
    uint64_t ids[] = {5, 9, RACK_UNKNOWN, 5, 3, 9, RACK_UNKNOWN};
    uint32_t numbers[COUNT_OF(ids)], receiving;

    assert_ok(rack_number(ids, COUNT_OF(ids), numbers, &receiving, &failure));
    assert_memory_equal(numbers, ((uint32_t[]){0, 1, 2, 0, 3, 1, 2}), sizeof numbers);
    assert_int_equal(receiving, 4);
    ids[0] = RACK_UNKNOWN;
    assert_ok(rack_number(ids, COUNT_OF(ids), numbers, &receiving, &failure));
    assert_memory_equal(numbers, ((uint32_t[]){0, 1, 2, 3, 4, 1, 2}), sizeof numbers);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_name_is_plain_text),
        cmocka_unit_test(the_environment_gives_the_rack),
        cmocka_unit_test(the_sources_rack_comes_first_and_the_others_as_they_are_mentioned),
    };

    return cmocka_run_group_tests_name("rack", tests, NULL, NULL);
}
