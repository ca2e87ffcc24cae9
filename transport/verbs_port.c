#include "transport/verbs_port.h"

#include <stdio.h>
#include <string.h>

#include "base/dynamic.h"
#include "base/format.h"
#include "base/io.h"
#include "base/memory.h"
#include "base/text.h"
#include "transport/devices.h"

enum {
    FULL_MEMBER = 0x8000,
    PARTITION_NUMBER = 0x7fff, /* The mask, and also the number of the default partition. */
    GID_INDEXES = 256,         /* A queue pair names its GID in one byte. */
};

struct search {
    const struct verbs_library *library;
    const char *wanted;           /* The values of --interface, or NULL. */
    struct interfaces interfaces; /* The IP interfaces that --interface names, if any. */
    struct verbs_ports *found;
    size_t limit;         /* The most ports that are kept. */
    struct error refusal; /* Why a port was passed over. */
    bool refused_late;    /* That port had a usable GID, so no other port's reason is as good. */
};

bool verbs_load(struct verbs_library *library, struct error *error)
{
#define VERBS_SYMBOL(name) {#name, &library->name},
    const struct dynamic_symbol symbols[] = {VERBS_FUNCTIONS(VERBS_SYMBOL)};

    if (dynamic_load("libibverbs.so.1", symbols, COUNT_OF(symbols), error))
        return true;
    error_advise(error, "install rdma-core (Debian: libibverbs1, ibverbs-providers)");
    return false;
}

static struct phrase read_attribute(const struct verbs_port *port, const char *name)
{
    char folder[IBV_SYSFS_PATH_MAX + 16];

    snprintf(folder, sizeof folder, "%s/ports/%u", port->context->device->ibdev_path, port->number);
    return devices_read_attribute(folder, name);
}

static union ip_endpoint address_of(const union ibv_gid *gid)
{
    union ip_endpoint address = {0};

    if (IN6_IS_ADDR_V4MAPPED(gid->raw)) {
        address.v4.sin_family = AF_INET;
        memcpy(&address.v4.sin_addr, gid->raw + 12, sizeof address.v4.sin_addr);
    } else {
        address.v6.sin6_family = AF_INET6;
        memcpy(&address.v6.sin6_addr, gid->raw, sizeof address.v6.sin6_addr);
    }
    return address;
}

union ip_endpoint verbs_port_address(const struct verbs_port *port)
{
    return address_of(&port->gid);
}

static bool is_address_of(const union ibv_gid *gid, const union ip_endpoint *address)
{
    union ip_endpoint own = address_of(gid);

    return ip_endpoint_same_host(&own, address);
}

/* On InfiniBand an IP interface belongs to a port. On RoCE its addresses are GIDs. */
static bool carries(const struct verbs_port *port, const union ibv_gid *gid,
                    const struct interface *interface)
{
    char parent[IF_NAMESIZE], path[160];

    if (verbs_is_roce(port))
        return is_address_of(gid, &interface->address);
    /* A partition's interface, such as ib0.8001, has no device of its own. */
    snprintf(parent, sizeof parent, "%.*s", (int)strcspn(interface->name, "."), interface->name);
    snprintf(path, sizeof path, "/sys/class/net/%s/device/infiniband/%s", parent,
             port->context->device->name);
    return io_any_path_matches(path) &&
           interface_number(parent, "dev_port", port->number - 1) + 1 == port->number;
}

/* Returns the partition number of the InfiniBand interface that was named, or else 0. */
static long named_partition(const struct verbs_port *port)
{
    for (size_t i = 0; i < port->interfaces.count; i++)
        if (carries(port, &port->gid, &port->interfaces.items[i]))
            return interface_number(port->interfaces.items[i].name, "pkey", 0) & PARTITION_NUMBER;
    return 0;
}

/* An interface's key always has the bit of a full member, whatever the port's table says. */
static bool list_partitions(const struct verbs_library *library, struct verbs_port *port,
                            struct error *error)
{
    long named = named_partition(port);
    size_t count = 0;

    for (uint16_t index = 0; index < port->attributes.pkey_tbl_len && count < PARTITIONS_MAX;
         index++) {
        uint16_t key;

        if (library->ibv_query_pkey(port->context, port->number, index, &key) != 0)
            continue;

        long number = be16toh(key) & PARTITION_NUMBER;
        if (number != 0 && (named == 0 || number == named))
            port->partitions[count++] = (struct partition){be16toh(key), index};
    }
    port->partition_count = count;
    return count > 0 ||
           FAIL(error, "port %u of %s is in no partition%s; see the subnet manager", port->number,
                port->context->device->name, named != 0 ? " of that --interface" : "");
}

void verbs_put_partitions(struct buffer *hello, const struct verbs_port *port)
{
    wire_put_u32(hello, (uint32_t)port->partition_count);
    for (size_t i = 0; i < port->partition_count; i++)
        wire_put_u16(hello, port->partitions[i].key);
}

/*
 * The highest number wins, so the default partition does if it can. A table may list a partition
 * twice, and then the full membership wins.
 */
static int rank_partition(const struct partition *partition)
{
    return partition ? 2 * (partition->key & PARTITION_NUMBER) + (partition->key >= FULL_MEMBER)
                     : 0;
}

/* Two limited members of a partition cannot talk. */
const struct partition *verbs_agree_on_partition(struct reader *hello,
                                                 const struct verbs_port *port)
{
    const struct partition *best = NULL;

    for (uint32_t left = wire_get_bounded(hello, 0, PARTITIONS_MAX); left > 0; left--) {
        uint16_t theirs = wire_get_u16(hello);

        for (size_t i = 0; i < port->partition_count; i++) {
            const struct partition *ours = &port->partitions[i];

            if (((ours->key ^ theirs) & PARTITION_NUMBER) == 0 &&
                ((ours->key | theirs) & FULL_MEMBER) && rank_partition(ours) > rank_partition(best))
                best = ours;
        }
    }
    return best;
}

static bool is_roce_v2(const struct verbs_port *port, int gid_index)
{
    char name[32];

    snprintf(name, sizeof name, "gid_attrs/types/%d", gid_index);
    return text_has_prefix(read_attribute(port, name).text, "RoCE v2");
}

/*
 * Higher is better, and 0 is unusable. Only RoCE v2 crosses routers, and IPv4 is what most sites
 * route.
 */
static unsigned rate_gid(const struct verbs_port *port, const union ibv_gid *gid, int index)
{
    bool allowed = port->interfaces.count == 0;

    for (size_t i = 0; !allowed && i < port->interfaces.count; i++)
        allowed = carries(port, gid, &port->interfaces.items[i]);
    if (!allowed || IN6_IS_ADDR_UNSPECIFIED(gid->raw) ||
        (verbs_is_roce(port) && !is_roce_v2(port, index)))
        return 0;
    return IN6_IS_ADDR_V4MAPPED(gid->raw) ? 3 : IN6_IS_ADDR_LINKLOCAL(gid->raw) ? 1 : 2;
}

static bool choose_gid(const struct verbs_library *library, struct verbs_port *port,
                       struct error *error)
{
    const char *device = port->context->device->name;
    int count = verbs_is_roce(port) ? MIN(port->attributes.gid_tbl_len, GID_INDEXES) : 1;
    unsigned best = 0;

    for (int index = 0; index < count; index++) {
        union ibv_gid gid;
        unsigned rating = library->ibv_query_gid(port->context, port->number, index, &gid) == 0
                              ? rate_gid(port, &gid, index)
                              : 0;

        if (rating > best) {
            best = rating;
            port->gid = gid;
            port->gid_index = (uint8_t)index;
        }
    }
    if (best > 0)
        return true;
    if (port->interfaces.count > 0)
        return FAIL(error,
                    "no RDMA port carries --interface %s; name another, or a device such as %s",
                    port->interfaces.items[0].name, device);
    return FAIL(error, "port %u of %s has no RoCE v2 GID; give its interface an IP address",
                port->number, device);
}

/* Fails unless the port can be used. */
static bool read_port(const struct verbs_library *library, struct verbs_port *port,
                      struct error *error)
{
    const char *device = port->context->device->name;

    /* The library fills in only as much of the attributes as its version knows. */
    if (library->ibv_query_port(port->context, port->number, (void *)&port->attributes))
        return FAIL(error, "cannot query port %u of %s", port->number, device);
    if (port->attributes.state != IBV_PORT_ACTIVE)
        return FAIL(error, "port %u of %s is %s", port->number, device,
                    port->attributes.state == IBV_PORT_DOWN
                        ? "down; check its cable, and that its interface is up"
                        : "not active; check that a subnet manager runs");
    /* It reads "400 Gb/sec (4X NDR)". The attributes have no code for XDR and later speeds. */
    port->gigabits = strtol(read_attribute(port, "rate").text, NULL, 10);
    return choose_gid(library, port, error) && list_partitions(library, port, error);
}

bool verbs_refresh_port(const struct verbs_library *library, struct verbs_port *port,
                        struct error *error)
{
    struct ibv_async_event event;

    while (library->ibv_get_async_event(port->context, &event) == 0) {
        library->ibv_ack_async_event(&event);
        port->stale = true;
    }
    port->stale = port->stale && !read_port(library, port, error);
    return !port->stale;
}

/* A RoCE port with only a link-local GID has probably not been set up for use. */
static bool is_configured(const struct verbs_port *port)
{
    return !verbs_is_roce(port) || !IN6_IS_ADDR_LINKLOCAL(port->gid.raw);
}

static bool is_better(const struct verbs_port *port, const struct verbs_port *best)
{
    if (is_configured(port) != is_configured(best))
        return is_configured(port);
    if (port->gigabits != best->gigabits)
        return port->gigabits > best->gigabits;
    return strverscmp(port->context->device->name, best->context->device->name) < 0;
}

static bool is_usable(struct search *search, struct verbs_port *port)
{
    struct error reason;

    if (read_port(search->library, port, &reason))
        return true;
    if (!search->refused_late)
        search->refusal = reason;
    search->refused_late |= !IN6_IS_ADDR_UNSPECIFIED(port->gid.raw);
    return false;
}

/* A named interface decides the GID and the partition, also where the device is named as well. */
static bool is_wanted(struct search *search, struct verbs_port *port)
{
    port->interfaces = search->interfaces;
    if ((!search->wanted || port->interfaces.count > 0) && is_usable(search, port))
        return true;
    port->interfaces.count = 0;
    return devices_is_named(search->wanted, span_of(port->context->device->name), port->number) &&
           is_usable(search, port);
}

/* Nothing has been made on the context, so closing it cannot fail. */
static void close_port(const struct search *search, const struct verbs_port *port)
{
    (void)search->library->ibv_close_device(port->context);
}

/* Takes the port's context over. Only the best ports so far stay open. */
static void keep_port(struct search *search, const struct verbs_port *port)
{
    struct verbs_ports *found = search->found;

    if (found->count == search->limit) {
        bool displaces = is_better(port, &found->items[found->count - 1]);

        close_port(search, displaces ? &found->items[--found->count] : port);
        if (!displaces)
            return;
    }

    size_t at = found->count++;
    for (; at > 0 && is_better(port, &found->items[at - 1]); at--)
        found->items[at] = found->items[at - 1];
    found->items[at] = *port;
}

static struct ibv_context *open_device(struct search *search, struct ibv_device *device)
{
    struct ibv_context *context = search->library->ibv_open_device(device);

    if (!context) {
        error_set_errno(&search->refusal, "cannot open %s", device->name);
        error_advise(&search->refusal, "check the access to /dev/infiniband");
    }
    return context;
}

/* Each port gets a context of its own, since an event of the device is told to a context once. */
static void search_device(struct search *search, struct ibv_device *device)
{
    struct ibv_device_attr attributes = {0};
    struct verbs_port port = {0};

    if (device->transport_type != IBV_TRANSPORT_IB) {
        error_set(&search->refusal, "%s is neither InfiniBand nor RoCE; try --transport fabric",
                  device->name);
        return;
    }
    if (!(port.context = open_device(search, device)))
        return;
    if (search->library->ibv_query_device(port.context, &attributes) != 0)
        error_set(&search->refusal, "cannot query %s", device->name);
    for (unsigned number = 1; number <= attributes.phys_port_cnt; number++) {
        port = (struct verbs_port){.context =
                                       port.context ? port.context : open_device(search, device),
                                   .number = (uint8_t)number};
        if (port.context && is_wanted(search, &port)) {
            keep_port(search, &port);
            port.context = NULL;
        }
    }
    if (port.context)
        close_port(search, &port);
}

static bool is_nearly_as_good(const struct verbs_port *port, const struct verbs_port *best)
{
    return verbs_is_roce(port) == verbs_is_roce(best) &&
           is_configured(port) == is_configured(best) &&
           RAIL_SLOWNESS_MAX * port->gigabits >= best->gigabits;
}

static void drop_lesser_ports(struct search *search)
{
    struct verbs_ports *found = search->found;
    size_t kept = 0;

    for (size_t i = 0; i < found->count; i++) {
        if (is_nearly_as_good(&found->items[i], &found->items[0]))
            found->items[kept++] = found->items[i];
        else
            close_port(search, &found->items[i]);
    }
    found->count = kept;
}

bool verbs_choose_ports(const struct verbs_library *library,
                        const struct transport_options *options, struct verbs_ports *ports,
                        struct error *error)
{
    struct transport_options on_ip = devices_set_aside(options);
    struct search search = {.library = library,
                            .wanted = text_is_given(options->interface) ? options->interface : NULL,
                            .found = ports,
                            .limit = options->all_rails ? RAILS_MAX : 1};

    ports->count = 0;
    if (text_is_given(on_ip.interface) && !interfaces_list(&on_ip, &search.interfaces, error))
        return false;
    if (devices_include(search.wanted))
        error_set(&search.refusal, "there is no usable port %s", search.wanted);
    else if (devices_present() == DEVICES_NONE)
        error_set(&search.refusal, "there is no RDMA device; load its driver, or use --transport "
                                   "auto");
    else
        error_set(&search.refusal, "libibverbs cannot use the RDMA devices; install their provider "
                                   "(Debian: ibverbs-providers), and load ib_uverbs");

    struct ibv_device **devices = library->ibv_get_device_list(NULL);
    for (size_t i = 0; devices && devices[i]; i++)
        search_device(&search, devices[i]);
    if (devices)
        library->ibv_free_device_list(devices);
    if (!search.wanted)
        drop_lesser_ports(&search);
    if (ports->count == 0)
        *error = search.refusal;
    return ports->count > 0;
}
