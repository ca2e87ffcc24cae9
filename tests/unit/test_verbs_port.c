/* The choice of ports, and of their GIDs and partitions, among made-up devices. */
#include "tests/unit/support.h"

#include <arpa/inet.h>
#include <ftw.h>
#include <glob.h>

#include "base/io.h"
#include "base/text.h"
#include "tests/faults/wrap.h"
#include "transport/devices.h"
#include "transport/verbs_port.h"

enum {
    TABLE_SIZE = 4
};

static struct device {
    struct ibv_device device;
    struct ibv_context context;
    struct ibv_port_attr attributes;
    union ibv_gid gids[TABLE_SIZE];
    uint16_t keys[TABLE_SIZE];
    int events;
    uint8_t ports;
    int open; /* The contexts that have not been closed. */
} devices[3];

static char sysfs[32];

static struct device *device_of(struct ibv_context *context)
{
    return CONTAINER_OF(context, struct device, context);
}

static struct ibv_device **list_devices(int *count)
{
    static struct ibv_device *list[] = {&devices[2].device, &devices[0].device, &devices[1].device,
                                        NULL};

    return list;
}

static void free_list(struct ibv_device **list)
{
}

static struct ibv_context *open_device(struct ibv_device *device)
{
    struct device *self = CONTAINER_OF(device, struct device, device);

    self->open++;
    return &self->context;
}

static int close_device(struct ibv_context *context)
{
    assert_true(device_of(context)->open-- > 0);
    return 0;
}

static int query_device(struct ibv_context *context, struct ibv_device_attr *attributes)
{
    attributes->phys_port_cnt = device_of(context)->ports;
    return 0;
}

static int query_port(struct ibv_context *context, uint8_t port, void *attributes)
{
    *(struct ibv_port_attr *)attributes = device_of(context)->attributes;
    return 0;
}

static int query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
    *gid = device_of(context)->gids[index];
    return 0;
}

static int query_key(struct ibv_context *context, uint8_t port, int index, __be16 *key)
{
    *key = htobe16(device_of(context)->keys[index]);
    return 0;
}

static int get_event(struct ibv_context *context, struct ibv_async_event *event)
{
    return device_of(context)->events > 0 ? 0 : -1;
}

static void acknowledge_event(struct ibv_async_event *event)
{
    devices[0].events--;
}

static const struct verbs_library library = {.ibv_get_device_list = list_devices,
                                             .ibv_free_device_list = free_list,
                                             .ibv_open_device = open_device,
                                             .ibv_close_device = close_device,
                                             .ibv_query_device = query_device,
                                             .ibv_query_port = (void *)query_port,
                                             .ibv_query_gid = query_gid,
                                             .ibv_query_pkey = query_key,
                                             .ibv_get_async_event = get_event,
                                             .ibv_ack_async_event = acknowledge_event};

/* The host's one interface is that of partition 5 on the first device. */
WRAP(bool, interfaces_list, const struct transport_options *options, struct interfaces *found,
     struct error *error)
{
    *found = (struct interfaces){1, {{.name = "ib0.8005"}}};
    return !options->interface || strstr(options->interface, "ib0.8005") ||
           FAIL(error, "no such interface");
}

WRAP(long, interface_number, const char *name, const char *attribute, long absent)
{
    return strcmp(attribute, "pkey") == 0 ? 0x8005 : absent;
}

WRAP(bool, io_any_path_matches, const char *pattern)
{
    return strcmp(pattern, "/sys/class/net/ib0/device/infiniband/mlx5_0") == 0 ||
           text_has_prefix(pattern, "/sys/class/infiniband/mlx5_");
}

WRAP(int, glob64, const char *pattern, int flags, int (*failed)(const char *, int), glob64_t *found)
{
    char moved[PATH_MAX];

    snprintf(moved, sizeof moved, "%s%s", sysfs, pattern + strlen("/sys/class/infiniband"));
    return REAL(glob64)(moved, flags, failed, found);
}

static void write_attribute(const struct device *device, const char *name, const char *text)
{
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%s/ports/1/gid_attrs/types", device->device.ibdev_path);
    assert_ok(io_make_folders(path, &failure));
    snprintf(path, sizeof path, "%s/ports/1/%s", device->device.ibdev_path, name);
    assert_ok(io_write_file(path, span_of(text), &failure));
}

/* All are InfiniBand, with only the default partition. */
static int make_devices(void **state)
{
    strcpy(sysfs, "/tmp/sysfs.XXXXXX");
    assert_non_null(mkdtemp(sysfs));
    for (int i = 0; i < (int)COUNT_OF(devices); i++) {
        struct ibv_device *device = &devices[i].device;

        devices[i] = (struct device){.device.transport_type = IBV_TRANSPORT_IB,
                                     .context.device = device,
                                     .attributes = {.state = IBV_PORT_ACTIVE,
                                                    .link_layer = IBV_LINK_LAYER_INFINIBAND,
                                                    .gid_tbl_len = TABLE_SIZE,
                                                    .pkey_tbl_len = TABLE_SIZE},
                                     .gids = {{.raw = {0xfe, 0x80}}},
                                     .keys = {0xffff},
                                     .ports = 1};
        snprintf(device->name, sizeof device->name, "mlx5_%d", i);
        snprintf(device->ibdev_path, sizeof device->ibdev_path, "%s/mlx5_%d", sysfs, i);
    }
    return 0;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    return remove(path);
}

static int remove_devices(void **state)
{
    return nftw(sysfs, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static struct verbs_port choose(const char *interface)
{
    struct verbs_ports ports;

    assert_ok(verbs_choose_ports(&library, &(struct transport_options){.interface = interface},
                                 &ports, &failure));
    assert_int_equal(ports.count, 1);
    return ports.items[0];
}

static void the_faster_port_wins(void **state)
{
    static const char *const rising[] = {"2.5 Gb/sec (1X SDR)\n", "25 Gb/sec (1X EDR)\n",
                                         "40 Gb/sec (4X QDR)\n",  "56 Gb/sec (4X FDR)\n",
                                         "400 Gb/sec (4X NDR)\n", "800 Gb/sec (4X XDR)\n"};

    for (size_t i = 1; i < COUNT_OF(rising); i++) {
        for (int faster = 0; faster < 2; faster++) {
            write_attribute(&devices[faster], "rate", rising[i]);
            write_attribute(&devices[!faster], "rate", rising[i - 1]);
            assert_ptr_equal(choose(NULL).context, &devices[faster].context);
        }
    }
}

static void set_rates(const char *first, const char *second, const char *third)
{
    write_attribute(&devices[0], "rate", first);
    write_attribute(&devices[1], "rate", second);
    write_attribute(&devices[2], "rate", third);
}

/*
 * Checks the rails, as in "0:1 2:1" for the first ports of two devices, and that no other is open.
 */
static void assert_rails(const char *interface, const char *expected)
{
    const struct transport_options options = {.interface = interface, .all_rails = true};
    struct verbs_ports ports;
    STACK_BUFFER(text, 64);

    assert_ok(verbs_choose_ports(&library, &options, &ports, &failure));
    for (size_t i = 0; i < ports.count; i++) {
        buffer_printf(&text, "%s%td:%u", i > 0 ? " " : "",
                      device_of(ports.items[i].context) - devices, ports.items[i].number);
        close_device(ports.items[i].context);
    }
    assert_string_equal(buffer_text(&text), expected);
    for (size_t i = 0; i < COUNT_OF(devices); i++)
        assert_int_equal(devices[i].open, 0);
}

static void rails_are_the_active_ports_that_are_nearly_as_fast_as_the_best(void **state)
{
    assert_rails(NULL, "0:1 1:1 2:1");
    devices[1].ports = 2;
    assert_rails(NULL, "0:1 1:1 1:2 2:1");
    devices[1].ports = 1;
    set_rates("100 Gb/sec", "56 Gb/sec", "400 Gb/sec");
    assert_rails(NULL, "2:1 0:1");
    devices[2].attributes.state = IBV_PORT_DOWN;
    assert_rails(NULL, "0:1 1:1");
}

static void roce_is_no_rail_beside_infiniband(void **state)
{
    devices[1].attributes.link_layer = IBV_LINK_LAYER_ETHERNET;
    assert_int_equal(inet_pton(AF_INET6, "::ffff:192.0.2.1", devices[1].gids[0].raw), 1);
    write_attribute(&devices[1], "gid_attrs/types/0", "RoCE v2\n");
    assert_rails(NULL, "0:1 2:1");
    assert_rails("mlx5_0,mlx5_1", "0:1 1:1");
}

static void all_that_is_named_is_a_rail_however_slow(void **state)
{
    set_rates("10 Gb/sec", "400 Gb/sec", "400 Gb/sec");
    devices[0].keys[1] = 0x8005;
    devices[2].ports = 2;
    assert_rails("mlx5_0,mlx5_1,absent", "1:1 0:1");
    assert_rails("mlx5_2:2", "2:2");
    assert_rails("mlx5_2", "2:1 2:2");
    assert_rails("ib0.8005,mlx5_1", "1:1 0:1");
}

static void a_small_job_keeps_only_the_best_device_open(void **state)
{
    assert_ptr_equal(choose(NULL).context, &devices[0].context);
    assert_int_equal(devices[0].open, 1);
    assert_int_equal(devices[1].open + devices[2].open, 0);
}

static void the_speeds_of_the_rails_add_up(void **state)
{
    set_rates("100 Gb/sec", "56 Gb/sec", "400 Gb/sec");
    for (size_t i = 0; i < COUNT_OF(devices); i++)
        write_attribute(&devices[i], "state", "4: ACTIVE\n");
    assert_int_equal(devices_megabits(NULL), 500000);
    assert_int_equal(devices_megabits("mlx5_1:1,mlx5_2,mlx5_0:2"), 456000);
    write_attribute(&devices[2], "state", "1: DOWN\n");
    assert_int_equal(devices_megabits(NULL), 156000);
    write_attribute(&devices[0], "link_layer", "Ethernet\n");
    assert_int_equal(devices_megabits(NULL), 56000);
}

static void roce_takes_its_ipv4_gid_of_version_2(void **state)
{
    devices[0].attributes.link_layer = IBV_LINK_LAYER_ETHERNET;
    devices[0].gids[1] = devices[0].gids[0];
    assert_int_equal(inet_pton(AF_INET6, "::ffff:192.0.2.1", devices[0].gids[2].raw), 1);
    devices[0].gids[3] = devices[0].gids[2];
    write_attribute(devices, "gid_attrs/types/0", "IB/RoCE v1\n");
    write_attribute(devices, "gid_attrs/types/1", "RoCE v2\n");
    write_attribute(devices, "gid_attrs/types/2", "IB/RoCE v1\n");
    write_attribute(devices, "gid_attrs/types/3", "RoCE v2\n");
    assert_int_equal(choose(NULL).gid_index, 3);
}

#define KEYS(...) ((const uint16_t[TABLE_SIZE]){__VA_ARGS__})

/* Returns the index that a port with `ours` takes to talk to one with `theirs`, or -1. */
static int agree(const uint16_t *ours, const uint16_t *theirs, const char *interface)
{
    STACK_BUFFER(hello, 64);

    memcpy(devices[0].keys, theirs, sizeof devices[0].keys);

    struct verbs_port port = choose(interface);
    verbs_put_partitions(&hello, &port);
    memcpy(devices[0].keys, ours, sizeof devices[0].keys);
    port = choose(interface);

    struct reader reader = reader_over(buffer_span(&hello));
    const struct partition *partition = verbs_agree_on_partition(&reader, &port);
    assert_true(reader_finished(&reader));
    return partition ? partition->index : -1;
}

static void two_ends_take_the_same_partition_in_which_one_is_a_full_member(void **state)
{
    assert_int_equal(agree(KEYS(0x8001, 0xffff), KEYS(0xffff, 0x8001), NULL), 1);
    assert_int_equal(agree(KEYS(0x7fff, 0x8001), KEYS(0x7fff, 0x8002, 0x8001), NULL), 1);
    assert_int_equal(agree(KEYS(0x7fff, 0x8002, 0x8001), KEYS(0x7fff, 0x8001), NULL), 2);
    assert_int_equal(agree(KEYS(0x7fff, 0x8001), KEYS(0xffff), NULL), 0);
    assert_int_equal(agree(KEYS(0x0001, 0x8001), KEYS(0x8001), NULL), 1);
    assert_int_equal(agree(KEYS(0x7fff, 0x8001), KEYS(0x7fff, 0x8002), NULL), -1);
}

static void an_interface_selects_its_partition_also_for_a_limited_member(void **state)
{
    assert_int_equal(agree(KEYS(0xffff, 0x0005), KEYS(0xffff, 0x8005), "ib0.8005"), 1);
    devices[0].keys[1] = 0;
    assert_fails_with(verbs_choose_ports(&library,
                                         &(struct transport_options){.interface = "ib0.8005"},
                                         &(struct verbs_ports){0}, &failure),
                      "mlx5_0 is in no partition of that --interface");
}

static void a_port_is_read_again_after_an_event_until_that_works(void **state)
{
    struct verbs_port port = choose(NULL);

    devices[0].attributes.state = IBV_PORT_INIT;
    devices[0].events = 2;
    assert_fails_with(verbs_refresh_port(&library, &port, &failure), "not active");
    assert_int_equal(devices[0].events, 0);
    devices[0].attributes.state = IBV_PORT_ACTIVE;
    devices[0].attributes.lid = 9;
    assert_ok(verbs_refresh_port(&library, &port, &failure));
    assert_int_equal(port.attributes.lid, 9);
}

int main(void)
{
#define TEST(function) cmocka_unit_test_setup_teardown(function, make_devices, remove_devices)
    const struct CMUnitTest tests[] = {
        TEST(the_faster_port_wins),
        TEST(rails_are_the_active_ports_that_are_nearly_as_fast_as_the_best),
        TEST(roce_is_no_rail_beside_infiniband),
        TEST(all_that_is_named_is_a_rail_however_slow),
        TEST(a_small_job_keeps_only_the_best_device_open),
        TEST(the_speeds_of_the_rails_add_up),
        TEST(roce_takes_its_ipv4_gid_of_version_2),
        TEST(two_ends_take_the_same_partition_in_which_one_is_a_full_member),
        TEST(an_interface_selects_its_partition_also_for_a_limited_member),
        TEST(a_port_is_read_again_after_an_event_until_that_works),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
