#include "transport/verbs_port.h"

#include <stdio.h>
#include <string.h>

#include "base/dynamic.h"
#include "base/io.h"
#include "base/memory.h"
#include "base/text.h"
#include "transport/devices.h"
#include "transport/interfaces.h"

struct search {
    const struct verbs_library *library;
    const char *wanted;           /* The value of --interface, or NULL. */
    bool by_device;               /* --interface names an RDMA device. */
    struct interfaces interfaces; /* The IP interfaces that --interface names, if any. */
    struct verbs_port best;
    struct error refusal; /* Why the last port was passed over. */
};

bool verbs_load(struct verbs_library *library, struct error *error)
{
#define VERBS_SYMBOL(name) {#name, &library->name},
    const struct dynamic_symbol symbols[] = {VERBS_FUNCTIONS(VERBS_SYMBOL)};

    if (dynamic_load("libibverbs.so.1", symbols, COUNT_OF(symbols), error))
        return true;
    error_advise(error, "install rdma-core 32 or later (Debian: libibverbs1, ibverbs-providers)");
    return false;
}

/*
 * The result serves only to compare ports. Widths and speeds are single bits, and each speed is
 * about twice the one before.
 */
static unsigned speed_of(const struct verbs_port *port)
{
    static const unsigned lanes[] = {[1] = 1, [2] = 4, [4] = 8, [8] = 12, [16] = 2};
    uint8_t width = port->attributes.active_width;

    return (width < COUNT_OF(lanes) ? lanes[width] : 1) * port->attributes.active_speed;
}

static bool is_address_of(const union ibv_gid *gid, const union ip_endpoint *address)
{
    if (address->any.sa_family == AF_INET6)
        return memcmp(gid->raw, &address->v6.sin6_addr, sizeof gid->raw) == 0;
    return IN6_IS_ADDR_V4MAPPED(gid->raw) && memcmp(gid->raw + 12, &address->v4.sin_addr, 4) == 0;
}

/* On InfiniBand an IP interface belongs to a port. On RoCE its addresses are GIDs. */
static bool carries(const struct verbs_port *port, const struct ibv_gid_entry *gid,
                    const struct interface *interface)
{
    char parent[IF_NAMESIZE], path[160];

    if (port->attributes.link_layer == IBV_LINK_LAYER_ETHERNET)
        return is_address_of(&gid->gid, &interface->address);
    /* A partition's interface, such as ib0.8001, has no device of its own. */
    snprintf(parent, sizeof parent, "%.*s", (int)strcspn(interface->name, "."), interface->name);
    snprintf(path, sizeof path, "/sys/class/net/%s/device/infiniband/%s", parent,
             port->context->device->name);
    return io_any_path_matches(path) &&
           interface_number(parent, "dev_port", port->number - 1) + 1 == port->number;
}

/* Returns the partition of the InfiniBand interface that was named, or else the port's first. */
static uint16_t choose_partition(const struct search *search, const struct verbs_port *port)
{
    for (size_t i = 0; i < search->interfaces.count; i++) {
        const struct interface *interface = &search->interfaces.items[i];
        long key = interface_number(interface->name, "pkey", 0);

        if (key != 0 && carries(port, &port->gid, interface))
            return (uint16_t)MAX(search->library->ibv_get_pkey_index(port->context, port->number,
                                                                     htobe16((uint16_t)key)),
                                 0);
    }
    return 0;
}

/*
 * Higher is better, and 0 is unusable. Only RoCE v2 crosses routers, and IPv4 is what most sites
 * route.
 */
static unsigned rate_gid(const struct search *search, const struct verbs_port *port,
                         const struct ibv_gid_entry *gid)
{
    bool allowed = !search->wanted || search->by_device;

    for (size_t i = 0; !allowed && i < search->interfaces.count; i++)
        allowed = carries(port, gid, &search->interfaces.items[i]);
    if (!allowed || gid->gid_type == IBV_GID_TYPE_ROCE_V1)
        return 0;
    return IN6_IS_ADDR_V4MAPPED(gid->gid.raw) ? 3 : IN6_IS_ADDR_LINKLOCAL(gid->gid.raw) ? 1 : 2;
}

/* Sets the GID of the port. Returns false if it has no usable one. */
static bool choose_gid(const struct search *search, struct verbs_port *port)
{
    bool roce = port->attributes.link_layer == IBV_LINK_LAYER_ETHERNET;
    unsigned best = 0;

    for (int index = 0; index < (roce ? port->attributes.gid_tbl_len : 1); index++) {
        struct ibv_gid_entry gid;

        if (search->library->_ibv_query_gid_ex(port->context, port->number, (uint32_t)index, &gid,
                                               0, sizeof gid) == 0 &&
            rate_gid(search, port, &gid) > best) {
            best = rate_gid(search, port, &gid);
            port->gid = gid;
        }
    }
    return best > 0;
}

static bool is_named(const struct search *search, const char *device, unsigned port)
{
    char full[IBV_SYSFS_NAME_MAX + 8];

    snprintf(full, sizeof full, "%s:%u", device, port);
    return !search->by_device || strcmp(search->wanted, device) == 0 ||
           strcmp(search->wanted, full) == 0;
}

static bool is_usable(struct search *search, struct verbs_port *port)
{
    const char *device = port->context->device->name;
    struct error *refusal = &search->refusal;

    /* The library fills in only as much of the attributes as its version knows. */
    if (search->library->ibv_query_port(port->context, port->number, (void *)&port->attributes))
        return FAIL(refusal, "cannot query port %u of %s", port->number, device);
    if (port->attributes.state != IBV_PORT_ACTIVE)
        return FAIL(refusal, "port %u of %s is %s", port->number, device,
                    port->attributes.state == IBV_PORT_DOWN
                        ? "down; check its cable, and that its interface is up"
                        : "not active; check that a subnet manager runs");
    if (choose_gid(search, port)) {
        port->partition = choose_partition(search, port);
        return true;
    }
    if (search->wanted && !search->by_device)
        return FAIL(refusal,
                    "no RDMA port carries --interface %s; name another, or a device such "
                    "as %s",
                    search->wanted, device);
    return FAIL(refusal, "port %u of %s has no RoCE v2 GID; give its interface an IP address",
                port->number, device);
}

/* A RoCE port with only a link-local GID has probably not been set up for use. */
static bool is_configured(const struct verbs_port *port)
{
    return port->gid.gid_type == IBV_GID_TYPE_IB || !IN6_IS_ADDR_LINKLOCAL(port->gid.gid.raw);
}

static bool is_better(const struct verbs_port *port, const struct verbs_port *best)
{
    if (!best->context)
        return true;
    if (is_configured(port) != is_configured(best))
        return is_configured(port);
    if (speed_of(port) != speed_of(best))
        return speed_of(port) > speed_of(best);
    return strverscmp(port->context->device->name, best->context->device->name) < 0;
}

static void search_device(struct search *search, struct ibv_device *device)
{
    const struct verbs_library *library = search->library;
    struct ibv_context *earlier = search->best.context, *context;
    struct ibv_device_attr attributes = {0};

    if (device->transport_type != IBV_TRANSPORT_IB) {
        error_set(&search->refusal, "%s is neither InfiniBand nor RoCE; try --transport fabric",
                  device->name);
        return;
    }
    if (!(context = library->ibv_open_device(device))) {
        error_set_errno(&search->refusal, "cannot open %s", device->name);
        error_advise(&search->refusal, "check the access to /dev/infiniband");
        return;
    }
    if (library->ibv_query_device(context, &attributes) != 0)
        error_set(&search->refusal, "cannot query %s", device->name);
    for (unsigned number = 1; number <= attributes.phys_port_cnt; number++) {
        struct verbs_port port = {.context = context, .number = (uint8_t)number};

        if (is_named(search, device->name, number) && is_usable(search, &port) &&
            is_better(&port, &search->best))
            search->best = port;
    }

    /* Only the device with the best port so far stays open. */
    struct ibv_context *unused = search->best.context == context ? earlier : context;
    if (unused)
        (void)library->ibv_close_device(unused);
}

bool verbs_choose_port(const struct verbs_library *library, const struct transport_options *options,
                       struct verbs_port *port, struct error *error)
{
    struct search search = {.library = library, .by_device = devices_include(options->interface)};

    search.wanted = text_is_given(options->interface) ? options->interface : NULL;
    if (search.wanted && !search.by_device && !interfaces_list(options, &search.interfaces, error))
        return false;
    if (search.by_device)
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
    *port = search.best;
    if (!port->context)
        *error = search.refusal;
    return port->context != NULL;
}
