
#include "tests/unit/support.h"

#include "base/io.h"
#include "base/kernel.h"
#include "hosts/expression.h"
#include "hosts/fold.h"
#include "hosts/hostfile.h"

static void expect_labels(struct hostlist *list, const char *expected)
{
    struct buffer text = {0};

    for (size_t i = 0; i < list->hosts.count; i++)
        buffer_printf(&text, "%s%s", i ? " " : "", list->hosts.items[i].label);
    assert_string_equal(buffer_text(&text), expected);
    buffer_free(&text);
    hostlist_free(list);
}

/* Reads the bytes as a host file. */
static bool parse_file(const char *text, struct hostlist *list)
{
    struct buffer warnings = {0};
    int fd = kernel_memory_file("hosts");
    char path[32];

    assert_true(fd >= 0 && io_write_all(fd, text, strlen(text)));
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    bool ok = hostfile_read(path, list, &warnings, &failure);
    buffer_free(&warnings);
    io_close(&fd);
    return ok;
}

static void expressions_expand_in_order(void **state)
{
    static const char *const cases[][2] = {
        {"gpu[8-11]", "gpu8 gpu9 gpu10 gpu11"},
        {"gpu[098-101]", "gpu098 gpu099 gpu100 gpu101"},
        {"gpu[09-100/45]", "gpu09 gpu54 gpu99"},
        {"r[2,1]n[1-2].ib", "r2n1.ib r2n2.ib r1n1.ib r1n2.ib"},
        {" b ,a,, c[1, 3]\n", "b a c1 c3"},
        {"n[1-3],N2,n1", "n1 n2 n3"},
        {"ada@n[1-2]:2222,n1", "ada@n1:2222 ada@n2:2222 n1"},
        {"ada@corp.example@n1", "ada@corp.example@n1"},
        {"n1:[22-23]", "n1:22 n1:23"},
        {"192.0.2.[9-10]", "192.0.2.9 192.0.2.10"},
        {"2001:db8::[1-2],[2001:db8::1],fe80::1%eth0", "2001:db8::1 2001:db8::2 fe80::1%eth0"},
        {"ada@[2001:db8::[1-2]]:22", "ada@[2001:db8::1]:22 ada@[2001:db8::2]:22"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct hostlist list = {0};

        assert_ok(hostlist_add_expression(&list, cases[i][0], &failure));
        expect_labels(&list, cases[i][1]);
    }
}

static void bad_expressions_say_where_and_why(void **state)
{
    static const char *const cases[][2] = {
        {"a,n[1-", "column 7: '[' is never closed"},
        {"n[1-x]", "column 5: expected a number"},
        {"n[5-3]", "column 3: the range runs backwards"},
        {"n[1-08]", "zero padding"},
        {"n[1-4/0]", "a step cannot be 0"},
        {"n1]", "column 3: ']' closes nothing"},
        {"n[1-9999999999]", "limit of 65536"},
        {"r[1-300]n[1-300]", "limit of 65536"},
        {"a[1-40000],b[1-40000]", "limit of 65536"},
        {"-oProxyCommand=x", "cannot start with '-'"},
        {"-x@n1", "cannot start with '-'"},
        {"..", "cannot start with '.'"},
        {"n;reboot", "cannot hold ';'"},
        {"$(id)@n", "cannot hold '$'"},
        {"a/b", "cannot hold '/'"},
        {"n\xc2\xa0", "must be ASCII"},
        {"n:0", "not a port"},
        {"n:65536", "not a port"},
        {"n:1:2", "nor an IPv6 address"},
        {"ada@", "name is empty"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct hostlist list = {0};

        assert_fails_with(hostlist_add_expression(&list, cases[i][0], &failure), cases[i][1]);
        hostlist_free(&list);
    }
}

static void exactly_the_limit_is_allowed(void **state)
{
    struct hostlist list = {0};

    assert_ok(hostlist_add_expression(&list, "n[1-65536],n7", &failure));
    assert_int_equal(list.hosts.count, HOSTS_MAX);
    hostlist_free(&list);
}

static void a_bare_exclusion_matches_any_user_and_port(void **state)
{
    struct hostlist list = {0}, unwanted = {0};

    assert_ok(hostlist_add_expression(&list, "a,u@a:22,b:22,b:23,u@c,v@c", &failure));
    assert_ok(hostlist_add_expression(&unwanted, "A,b:22,u@c,absent", &failure));
    assert_ok(hostlist_exclude(&list, &unwanted, &failure));
    expect_labels(&list, "b:23 v@c");
    hostlist_free(&unwanted);
}

static void host_files_are_read_as_people_keep_them(void **state)
{
    static const char *const cases[][2] = {
        {"# rack 1\r\n\r\n a\tb, c # spare\r\nd", "a b c d"},
        {"a # old Mac\rb\r", "a b"},
        {"a [1-2]b [::1]\n", "a 1b 2b ::1"},
        {"a\na\nb\nb\n", "a b"},
        {"n1 n2 login\nn3,n4,store\n", "n1 n2 login n3 n4 store"},
        {"n[1-2],login,192.0.2.1\n", "n1 n2 login 192.0.2.1"},
        {"n1 n2\nn3 login\n", "n1 n2 n3 login"},
        {"cpu1 gpu1\ncpu1 gpu1\ncpu2 gpu2\n", "cpu1 gpu1 cpu2 gpu2"},
        {"192.0.2.1 192.0.2.2\n::1 ::2\n", "192.0.2.1 192.0.2.2 ::1 ::2"},
        {"u@n1:2222 N[2-3]\nn4 v@n5\n", "u@n1:2222 N2 N3 n4 v@n5"},
        {"1\n2 port=22\n", "1 2:22"},
        {"a slots=8 max-slots=16\nb slots = 4\n", "a b"},
        {"n[1-2] port=22 user=ada m\n", "ada@n1:22 ada@n2:22 m"},
        {"a:2222\nada@b:22\n[2001:db8::1]:22\n", "a:2222 ada@b:22 [2001:db8::1]:22"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct hostlist list = {0};

        assert_ok(parse_file(cases[i][0], &list));
        expect_labels(&list, cases[i][1]);
    }
}

static void ambiguous_host_lines_are_refused(void **state)
{
    static const char *const cases[][2] = {
        {"a\nb:8\n",
         "line 2: 'b:8' may give a port or a slot count; write 'b port=8' or 'b slots=8'"},
        {"a 8\n", "line 1: '8' is not a host"},
        {"gpu [01-03]\n", "line 1: '[01-03]' is not a host; a range follows its name"},
        {"a ansible_host=192.0.2.1\n", "'ansible_host=' is not known"},
        {"slots=2\n", "must follow a host"},
        {"a user=-x\n", "cannot start with '-'"},
        {"n1,4\n", "line 1: '4' is not a host"},
        {"n1 4 n2 4\n", "line 1: '4' is not a host"},
        {"n1 4 all.q@n1 UNDEFINED\n", "or port=4; if the file is a table"},
        {"      4 n1\n      4 n2\n", "line 1: '4' seems to be a count"},
        {"n1\n4\nn2\n4\n", "line 2: '4' seems to be a count"},
        {"gate1 front,queue\nn[1-3] worker\n", "line 1: 'front' seems to describe 'gate1'"},
        {"gate\nalpha worker\nbeta worker\n", "line 3: 'worker' seems to describe 'beta'"},
        {"host,rack\nn1,r1\nn2,r1\nn3,r2\n", "line 3: 'r1' seems to describe 'n2'"},
        {"192.0.2.1 n1\n192.0.2.2 n2\n", "line 1: 'n1' seems to describe '192.0.2.1'"},
        {"NAME STATUS AGE\nn1 Ready 5d\n", "line 2: 'Ready' seems to describe 'n1'"},
        {"NAME ROLES\nn1 <none>\n", "cannot hold '<'; if the file is a table"},
        {"n0\n[web]\nn1\n", "line 2: '[web]' is a heading, as in an Ansible inventory"},
        {"[web:vars]\n", "is a heading"},
        {"---\nall:\n", "line 1: '---' is a heading"},
        {"all:\n  hosts:\n", "line 1: 'all:' is a heading"},
        {"n[1-4] rack=a\nn4 rack=b\n", "line 2: 'n4' cannot be in rack 'a' and in rack 'b'"},
        {"n1 rack=a rack=b\n", "cannot be in rack 'a' and in rack 'b'"},
        {"n1 rack=row A\n", "'A' follows rack 'row', and has no rack itself"},
        {"n1 rack=a,b\n", "'b' follows rack 'a'"},
        {"rack=a\nn1\n", "line 1: rack 'a' has no hosts"},
        {"rack=a n1 rack=b\n", "rack 'b' has no hosts"},
        {"n1 rack=\n", "name is empty"},
        {"n1 rack= slots=4\n", "cannot hold '='"},
        {"n[1-2] rack=r[1-2]\n", "cannot hold '['"},
        {"n1 rack=\"a\n", "must enclose the whole name"},
        {"n1 rack='a'b\n", "must enclose the whole name"},
        {"n1 rack=\x1b[2J\n", "must be printable"},
        {"n[07:09]\n", "column 2: a range is written [1-4]"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct hostlist list = {0};

        assert_fails_with(parse_file(cases[i][0], &list), cases[i][1]);
        hostlist_free(&list);
    }
}

static void racks_are_read_as_people_type_them_and_written_back(void **state)
{
    static const char *const cases[][2] = {
        {"n[1-2] rack=a\nn3\n", "n1 rack=a\nn2 rack=a\nn3\n"},
        {"n1 RACK = 12 port=22 slots=8 # top\r\n", "n1 port=22 rack=12\n"},
        {"n1,n2 n3 rack=a n4,rack=b", "n1 rack=a\nn2 rack=a\nn3 rack=a\nn4 rack=b\n"},
        {"rack=a n1 n2 rack=b n3 user=u", "n1 rack=a\nn2 rack=a\nu@n3 rack=b\n"},
        {"n1 rack=\"Row 1\"\nn2 rack='b' port=2", "n1 rack=\"Row 1\"\nn2 port=2 rack=b\n"},
        {"n1 rack=/dc1/r:7\nn2 rack=S\xc3\xbc"
         "d",
         "n1 rack=/dc1/r:7\nn2 rack=S\xc3\xbc"
         "d\n"},
        {"n1\nn2\nn1 rack=a\nN1 rack=A rack=a\nn1\n", "n1 rack=a\nn2\n"},
        {"n:2001 rack=a\nn:2002 rack=b\n", "n port=2001 rack=a\nn port=2002 rack=b\n"},
        {"rack rack1 rack=rack\n", "rack rack=rack\nrack1 rack=rack\n"},
    };

    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
        struct hostlist list = {0};
        struct buffer text = {0};

        assert_ok(parse_file(cases[i / 2][i % 2], &list));
        for (size_t host = 0; host < list.hosts.count; host++)
            host_put_line(&text, &list.hosts.items[host]);
        assert_string_equal(buffer_text(&text), cases[i / 2][1]);
        buffer_free(&text);
        hostlist_free(&list);
    }
}

static void a_written_host_line_reads_back(void **state)
{
    struct hostlist list = {0}, again = {0};
    struct buffer text = {0};

    assert_ok(hostlist_add_expression(&list, "a:22,u@b,[::1]:8,::2,07,4:22", &failure));
    for (size_t i = 0; i < list.hosts.count; i++)
        host_put_line(&text, &list.hosts.items[i]);
    assert_ok(parse_file(buffer_text(&text), &again));
    expect_labels(&again, "a:22 u@b [::1]:8 ::2 07 4:22");
    hostlist_free(&list);
    buffer_free(&text);
}

static void fold(const struct hostlist *list, struct buffer *text)
{
    const char *names[64];

    for (size_t i = 0; i < list->hosts.count; i++)
        names[i] = list->hosts.items[i].label;
    fold_names(text, names, list->hosts.count);
}

static void names_fold_into_short_expressions(void **state)
{
    static const char *const cases[][2] = {
        {"gpu[018,001-003],login", "gpu[001-003,018],login"},
        {"n[9-11],n09", "n[9,09-11]"},
        {"n[1-4]-ib0:22", "n[1-4]-ib0:22"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct hostlist list = {0};
        struct buffer text = {0};

        assert_ok(hostlist_add_expression(&list, cases[i][0], &failure));
        fold(&list, &text);
        assert_string_equal(buffer_text(&text), cases[i][1]);
        buffer_free(&text);
        hostlist_free(&list);
    }
}

static void folding_then_expanding_gives_the_same_set(void **state)
{
    static const char *const forms[] = {"n%d",     "n%02d",    "n%03d", "r1n%d",
                                        "n%d-ib0", "u@n%d:22", "::%d",  "[::%d]:22"};

    for (uint64_t seed = 0; seed < 500; seed++) {
        struct dice dice = {.seed = seed};
        struct hostlist list = {0}, again = {0};
        struct buffer text = {0};
        char name[32];

        for (uint64_t count = 1 + roll(&dice, 60); count > 0; count--) {
            const char *form = forms[roll(&dice, 1 + seed % COUNT_OF(forms))];

            snprintf(name, sizeof name, form, (int)(roll(&dice, 12) + 93 * roll(&dice, 2)));
            assert_ok(hostlist_add_expression(&list, name, &failure));
        }
        fold(&list, &text);
        assert_ok(hostlist_add_expression(&again, buffer_text(&text), &failure));
        assert_int_equal(again.hosts.count, list.hosts.count);
        assert_ok(hostlist_add_expression(&list, buffer_text(&text), &failure));
        assert_int_equal(again.hosts.count, list.hosts.count);
        buffer_free(&text);
        hostlist_free(&list);
        hostlist_free(&again);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(expressions_expand_in_order),
        cmocka_unit_test(bad_expressions_say_where_and_why),
        cmocka_unit_test(exactly_the_limit_is_allowed),
        cmocka_unit_test(a_bare_exclusion_matches_any_user_and_port),
        cmocka_unit_test(host_files_are_read_as_people_keep_them),
        cmocka_unit_test(ambiguous_host_lines_are_refused),
        cmocka_unit_test(racks_are_read_as_people_type_them_and_written_back),
        cmocka_unit_test(a_written_host_line_reads_back),
        cmocka_unit_test(names_fold_into_short_expressions),
        cmocka_unit_test(folding_then_expanding_gives_the_same_set),
    };

    return cmocka_run_group_tests_name("hosts", tests, NULL, NULL);
}
