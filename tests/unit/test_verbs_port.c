/* The choice of a port, its GID and its partition, among made-up devices. */
#include "tests/unit/support.h"

#include <arpa/inet.h>
#include <ftw.h>

#include "base/io.h"
#include "tests/faults/wrap.h"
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
} devices[2];

static char sysfs[32];

static struct device *device_of(struct ibv_context *context)
{
    return CONTAINER_OF(context, struct device, context);
}

static struct ibv_device **list_devices(int *count)
{
    static struct ibv_device *list[] = {&devices[0].device, &devices[1].device, NULL};

    return list;
}

static void free_list(struct ibv_device **list)
{
}

static struct ibv_context *open_device(struct ibv_device *device)
{
    return &CONTAINER_OF(device, struct device, device)->context;
}

static int close_device(struct ibv_context *context)
{
    return 0;
}

static int query_device(struct ibv_context *context, struct ibv_device_attr *attributes)
{
    attributes->phys_port_cnt = 1;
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
    return true;
}

WRAP(long, interface_number, const char *name, const char *attribute, long absent)
{
    return strcmp(attribute, "pkey") == 0 ? 0x8005 : absent;
}

WRAP(bool, io_any_path_matches, const char *pattern)
{
    return strcmp(pattern, "/sys/class/net/ib0/device/infiniband/mlx5_0") == 0;
}

static void write_attribute(const struct device *device, const char *name, const char *text)
{
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%s/ports/1/gid_attrs/types", device->device.ibdev_path);
    assert_ok(io_make_folders(path, &failure));
    snprintf(path, sizeof path, "%s/ports/1/%s", device->device.ibdev_path, name);
    assert_ok(io_write_file(path, span_of(text), &failure));
}

/* Both are InfiniBand, with only the default partition. */
static int make_devices(void **state)
{
    strcpy(sysfs, "/tmp/sysfs.XXXXXX");
    assert_non_null(mkdtemp(sysfs));
    for (int i = 0; i < 2; i++) {
        struct ibv_device *device = &devices[i].device;

        devices[i] = (struct device){.device.transport_type = IBV_TRANSPORT_IB,
                                     .context.device = device,
                                     .attributes = {.state = IBV_PORT_ACTIVE,
                                                    .link_layer = IBV_LINK_LAYER_INFINIBAND,
                                                    .gid_tbl_len = TABLE_SIZE,
                                                    .pkey_tbl_len = TABLE_SIZE},
                                     .gids = {{.raw = {0xfe, 0x80}}},
                                     .keys = {0xffff}};
        snprintf(device->name, sizeof device->name, "mlx5_%d", i);
        snprintf(device->ibdev_path, sizeof device->ibdev_path, "%s/%d", sysfs, i);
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
    struct verbs_port port;

    assert_ok(verbs_choose_port(&library, &(struct transport_options){.interface = interface},
                                &port, &failure));
    return port;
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
    assert_fails_with(verbs_choose_port(&library,
                                        &(struct transport_options){.interface = "ib0.8005"},
                                        &(struct verbs_port){0}, &failure),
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
        TEST(roce_takes_its_ipv4_gid_of_version_2),
        TEST(two_ends_take_the_same_partition_in_which_one_is_a_full_member),
        TEST(an_interface_selects_its_partition_also_for_a_limited_member),
        TEST(a_port_is_read_again_after_an_event_until_that_works),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
