#include "tests/unit/support.h"

#include "base/memory.h"
#include "base/text.h"
#include "launch/delivery.h"

enum {
    HOSTS = 3
};

static const struct transport_options listening = {.lowest_port = 7000, .highest_port = 7009};
static struct delivery_context context;
static struct delivery hosts[HOSTS];

static struct agent_image image(const char *name, const char *machine, const char *linker)
{
    struct agent_image made = {span_of(name), span_of("loader"), machine, linker, {{0}}};

    snprintf(made.hash.text, sizeof made.hash.text, "%s", name);
    return made;
}

static int set_up(void **state)
{
    const struct agent_image images[] = {
        image("native", "x86_64", "/ld.so"), image("arm", "aarch64", "/ld-arm.so"),
        image("old", "x86_64", "/ld.so"), image("static", "x86_64", NULL)};

    context = (struct delivery_context){.agents.count = COUNT_OF(images), .listening = &listening};
    assert_ok(
        (context.agents.items = memory_allocate(1, sizeof images, &failure)) &&
        (context.chains = memory_allocate(COUNT_OF(images), sizeof *context.chains, &failure)));
    memcpy(context.agents.items, images, sizeof images);
    for (size_t i = 0; i < COUNT_OF(images); i++)
        context.chains[i].undecided = HOSTS;
    for (size_t i = 0; i < HOSTS; i++)
        hosts[i] = (struct delivery){.context = &context};
    return 0;
}

static int tear_down(void **state)
{
    for (size_t i = 0; i < HOSTS; i++)
        delivery_free(&hosts[i]);
    delivery_context_free(&context);
    return 0;
}

/* Returns the launcher's answer to a line from the host. */
static const char *say(size_t host, const char *line)
{
    static char answer[256];
    struct span *output = &hosts[host].output;

    assert_ok(delivery_take_line(&hosts[host], line, &failure));
    snprintf(answer, sizeof answer, "%.*s", (int)output->length,
             output->length > 0 ? (const char *)output->data : "");
    *output = (struct span){0};
    return answer;
}

static void a_host_is_offered_the_agents_of_its_architecture_in_turn(void **state)
{
    assert_string_equal(say(0, "Welcome!"), "");
    assert_string_equal(say(0, BOOT_SEND), "");
    assert_string_equal(say(0, BOOT_HOST "x86_64"), "native 6 6 more /ld.so \n");
    assert_string_equal(say(0, BOOT_ANOTHER), "old 3 6 more /ld.so \n");
    assert_string_equal(say(0, BOOT_SEND), "old");
    assert_string_equal(say(0, BOOT_ANOTHER), "static 6 6 last / \n");
    assert_string_equal(say(1, BOOT_HOST "aarch64"), "arm 3 6 last / \n");
    assert_fails_with(delivery_take_line(&hosts[2], BOOT_HOST "ppc64le", &failure),
                      "another architecture, ppc64le");
}

static void a_host_that_cannot_name_its_architecture_is_offered_all(void **state)
{
    assert_true(text_has_prefix(say(0, BOOT_HOST), "native "));
    assert_true(text_has_prefix(say(0, BOOT_ANOTHER), "arm "));
}

static void each_agent_has_a_chain_whose_last_loader_waits_for_nobody(void **state)
{
    for (size_t i = 0; i < HOSTS; i++)
        say(i, BOOT_HOST "x86_64");
    assert_string_equal(say(0, BOOT_SEND_LOADER), "loader");
    assert_string_equal(say(0, LOADER_HELLO), "6 7000 7009 \n");
    assert_string_equal(say(0, LOADER_CONTACT "a"), "1 \n");
    say(1, BOOT_ANOTHER);
    assert_string_equal(say(1, LOADER_CONTACT "b"), "1 \n");
    assert_string_equal(say(2, LOADER_CONTACT "c"), "0 a\n");
    say(0, BOOT_RUN);
    say(2, BOOT_ANOTHER);
    assert_string_equal(say(2, LOADER_CONTACT "d"), "0 b\n");
}

static void an_agent_of_another_version_is_refused(void **state)
{
    assert_fails_with(delivery_take_line(&hosts[0], BOOT_READY_ANY "3", &failure), "version");
    say(1, BOOT_READY);
    assert_int_equal(hosts[1].stage, DELIVERY_DONE);
}

int main(void)
{
#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(a_host_is_offered_the_agents_of_its_architecture_in_turn),
        TEST(a_host_that_cannot_name_its_architecture_is_offered_all),
        TEST(each_agent_has_a_chain_whose_last_loader_waits_for_nobody),
        TEST(an_agent_of_another_version_is_refused),
    };

    return cmocka_run_group_tests_name("delivery", tests, NULL, NULL);
}
