#include "links/network.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/checksum.h"
#include "base/io.h"
#include "base/memory.h"
#include "base/parse.h"
#include "base/text.h"
#include "transport/devices.h"
#include "transport/interfaces.h"

static const char *const names[TRANSPORT_KINDS] = {
    [TRANSPORT_SHM] = "shm", [TRANSPORT_VERBS] = "verbs",   [TRANSPORT_FABRIC] = "fabric",
    [TRANSPORT_TCP] = "tcp", [TRANSPORT_TUNNEL] = "tunnel",
};

const char *network_transport_name(enum transport_kind kind)
{
    return names[kind];
}

bool network_has_transport(enum transport_kind kind)
{
    return kind == TRANSPORT_TUNNEL || builtin_factory_for(kind);
}

bool network_parse_transport(const char *name, struct network_options *options, struct error *error)
{
    const char *provider = text_has_prefix(name, "fabric:") ? name + strlen("fabric:") : NULL;

    options->forced = strcmp(name, "auto") != 0;
    options->transport.provider = provider;
    if (provider && (!*provider || strlen(provider) > PROVIDER_NAME_MAX))
        return FAIL(error, "'%s' needs a provider's name after the colon, such as efa or tcp",
                    name);
    for (options->kind = NETWORK_FIRST_KIND; options->forced && options->kind < TRANSPORT_KINDS;
         options->kind++)
        if (strcmp(provider ? "fabric" : name, names[options->kind]) == 0)
            return true;
    return !options->forced ||
           FAIL(error, "'%s' is not auto, tcp, tunnel, verbs or fabric[:PROVIDER]", name);
}

bool network_parse_ports(const char *range, struct transport_options *options, struct error *error)
{
    const char *dash = strchr(range, '-');
    char lowest[16];

    snprintf(lowest, sizeof lowest, "%.*s", (int)strcspn(range, "-"), range);
    return parse_port(lowest, &options->lowest_port, error) &&
           parse_port(dash ? dash + 1 : lowest, &options->highest_port, error) &&
           (options->lowest_port <= options->highest_port ||
            FAIL(error, "the range runs backwards"));
}

static bool parse_byte(const char *text, uint8_t highest, uint8_t *value, struct error *error)
{
    uint64_t number;

    if (!parse_number(text, highest, &number, error))
        return false;
    *value = (uint8_t)number;
    return true;
}

bool network_parse_traffic_class(const char *text, struct transport_options *options,
                                 struct error *error)
{
    return parse_byte(text, UINT8_MAX, &options->traffic_class, error);
}

bool network_parse_service_level(const char *text, struct transport_options *options,
                                 struct error *error)
{
    return parse_byte(text, SERVICE_LEVEL_MAX, &options->service_level, error);
}

void network_options_put(struct buffer *buffer, const struct network_options *options)
{
    wire_put_u8(buffer, options->forced);
    wire_put_u32(buffer, options->kind);
    wire_put_string(buffer, options->transport.interface ? options->transport.interface : "");
    wire_put_u8(buffer, options->transport.local);
    wire_put_string(buffer, options->transport.provider ? options->transport.provider : "");
    wire_put_u64(buffer, options->transport.pool_min);
    wire_put_u16(buffer, options->transport.lowest_port);
    wire_put_u16(buffer, options->transport.highest_port);
    wire_put_u8(buffer, options->transport.traffic_class);
    wire_put_u32(buffer, options->transport.service_level);
    wire_put_u64(buffer, options->send_limit);
    wire_put_u8(buffer, options->compare_paths);
}

void network_options_get(struct reader *reader, struct network_options *options)
{
    options->forced = wire_get_u8(reader);
    options->kind = wire_get_bounded(reader, 0, TRANSPORT_KINDS - 1);
    options->transport.interface = wire_get_string(reader);
    options->transport.local = wire_get_u8(reader);
    options->transport.provider = wire_get_string(reader);
    options->transport.pool_min = wire_get_u64(reader);
    options->transport.lowest_port = wire_get_u16(reader);
    options->transport.highest_port = wire_get_u16(reader);
    options->transport.traffic_class = wire_get_u8(reader);
    options->transport.service_level = (uint8_t)wire_get_bounded(reader, 0, SERVICE_LEVEL_MAX);
    options->send_limit = wire_get_u64(reader);
    options->compare_paths = wire_get_u8(reader);
}

static uint64_t megabits_of_interfaces(const struct network_options *options)
{
    struct transport_options on_ip = devices_set_aside(&options->transport);
    struct interfaces found;
    struct error unknown;
    uint64_t megabits = 0;
    uint32_t counted = 0; /* Each path has a bit. */

    if (!interfaces_list(&on_ip, &found, &unknown))
        return 0;
    for (const struct interface *each = found.items; each < found.items + found.count; each++) {
        megabits += each->is_rail && !(counted >> each->path & 1) ? (uint64_t)each->megabits : 0;
        counted |= UINT32_C(1) << each->path;
    }
    return megabits;
}

/* No library is loaded for a job that stays on loopback, unless it names the transport. */
static bool may_use_rdma(const struct network_options *options)
{
    if (options->forced)
        return transport_is_rdma(options->kind);
    return !options->transport.local || text_is_given(options->transport.interface);
}

/* An InfiniBand or EFA port may have no IP interface to tell its speed. */
uint64_t network_link_rate(const struct network_options *options)
{
    bool has_rdma =
        network_has_transport(TRANSPORT_VERBS) || network_has_transport(TRANSPORT_FABRIC);
    uint64_t on_ip = megabits_of_interfaces(options);
    uint64_t on_rdma =
        has_rdma && may_use_rdma(options) ? devices_megabits(options->transport.interface) : 0;

    return MAX(on_ip, on_rdma) * 1000 * 1000 / 8;
}

uint64_t network_machine(void)
{
    char boot[64] = "", identity[128];
    struct stat network;
    int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    bool known = fd >= 0 && io_read_at(fd, boot, sizeof boot - 1, 0) > 0 &&
                 stat("/proc/self/ns/net", &network) == 0;

    io_close(&fd);
    if (!known)
        return 0;
    snprintf(identity, sizeof identity, "%s%ju", boot, (uintmax_t)network.st_ino);
    return checksum_of(identity, strlen(identity)).low;
}

static bool owns_process;

void network_own_process(void)
{
    owns_process = true;
}

bool network_owns_process(void)
{
    return owns_process;
}

static bool open_transport(struct network *network, enum transport_kind kind,
                           const struct transport_options *options, struct error *error)
{
    transport_factory *create = builtin_factory_for(kind);

    if (!create)
        return FAIL(error, "this build of relaycp lacks it; build with the headers of %s",
                    kind == TRANSPORT_VERBS ? "rdma-core" : "libfabric");
    network->transports[kind] = create(options, error);
    return network->transports[kind] != NULL;
}

static void describe_rails(const struct transport *first, struct error *remark)
{
    error_set(remark, "%s uses %s", first->name, first->device);
    for (const struct transport *rail = first->next_rail; rail; rail = rail->next_rail)
        error_advise(remark, "and %s", rail->device);
    if (*first->shortfall.text)
        error_advise(remark, "a rail is left out: %s", first->shortfall.text);
}

static bool open_rdma(struct network *network, enum transport_kind kind,
                      const struct network_options *options, struct error *error)
{
    struct transport_options on_device = options->transport;

    on_device.all_rails = options->compare_paths;
    if (!open_transport(network, kind, &on_device, error))
        return FAIL_WITHIN(error, "%s", names[kind]);
    describe_rails(network->transports[kind], &network->remark);
    return true;
}

/* No library is loaded on a host without a device. */
static void try_rdma(struct network *network, const struct network_options *options)
{
    enum device_family family = devices_present();
    struct network_options on_device = *options;

    if (family == DEVICES_NONE || !may_use_rdma(options))
        return;
    on_device.transport.provider = family == DEVICES_EFA ? "efa" : "cxi";
    if (!open_rdma(network, family == DEVICES_VERBS ? TRANSPORT_VERBS : TRANSPORT_FABRIC,
                   &on_device, &network->remark))
        error_prefix(&network->remark, "passes over RDMA");
}

static bool open_transports(struct network *network, const struct network_options *options,
                            const struct tunnel_carrier *carrier, struct error *error)
{
    struct transport_options on_ip = devices_set_aside(&options->transport);

    if (options->forced && options->kind == TRANSPORT_FABRIC &&
        (on_ip.traffic_class != 0 || on_ip.service_level != 0))
        return FAIL(error, "fabric: a traffic class or service level needs --transport verbs");
    if (options->forced && transport_is_rdma(options->kind))
        return open_rdma(network, options->kind, options, error);
    if (options->forced && options->kind == TRANSPORT_TCP)
        return open_transport(network, TRANSPORT_TCP, &on_ip, error);
    if (carrier && !(network->transports[TRANSPORT_TUNNEL] = tunnel_create(carrier, error)))
        return false;
    if (options->forced)
        return carrier || FAIL(error, "there is no control channel for a tunnel to run in");
    /* TCP is opened before RDMA, so that it gets the port if --ports has only one. */
    if (!open_transport(network, TRANSPORT_TCP, &on_ip, error))
        return false;
    try_rdma(network, options);
    return true;
}

bool network_open(struct network *network, const struct network_options *options,
                  const struct tunnel_carrier *carrier, struct error *error)
{
    struct pair_addresses *all = &network->addresses;
    struct error ignored; /* The network also joins processes that cannot share memory. */

    if (!open_transports(network, options, carrier, error))
        return false;
    if (options->shares_memory)
        (void)open_transport(network, TRANSPORT_SHM, &options->transport, &ignored);
    for (size_t kind = 0; kind < TRANSPORT_KINDS; kind++) {
        const struct transport *transport = network->transports[kind];

        if (!transport)
            continue;
        for (size_t i = 0; i < transport->addresses.count && all->count < PAIR_ADDRESSES_MAX; i++)
            all->items[all->count++] = transport->addresses.items[i];
        network->pool_max = MAX(network->pool_max, transport->pool_max);
        network->leaves_strays |= transport->ops->leaves_strays;
    }
    return true;
}

void network_close(struct network *network)
{
    for (size_t kind = 0; kind < TRANSPORT_KINDS; kind++)
        transport_destroy(network->transports[kind]);
    *network = (struct network){0};
}

bool network_allows_apart(const struct network *network)
{
    return !network->transports[TRANSPORT_VERBS] && !network->transports[TRANSPORT_FABRIC];
}

void network_stop_sharing_memory(struct network *network)
{
    transport_destroy(network->transports[TRANSPORT_SHM]);
    network->transports[TRANSPORT_SHM] = NULL;
}

bool network_register(const struct network *network, struct memory *memory, void *base,
                      size_t length, enum region_access access, struct error *error)
{
    *memory = (struct memory){.base = base};
    for (size_t kind = 0; kind < TRANSPORT_KINDS; kind++) {
        struct transport *transport = network->transports[kind];

        if (transport && !(memory->regions[kind] = transport->ops->register_memory(
                               transport, base, length, access, error)))
            return false;
    }
    return true;
}

/* Returns the second rail of the transport that has several, or NULL. */
static struct transport *later_rails(const struct network *network)
{
    for (size_t kind = 0; kind < TRANSPORT_KINDS; kind++)
        if (network->transports[kind] && network->transports[kind]->next_rail)
            return network->transports[kind]->next_rail;
    return NULL;
}

bool network_register_on_all_rails(const struct network *network, struct memory *memory, void *base,
                                   size_t length, struct error *error)
{
    if (!network_register(network, memory, base, length, REGION_LOCAL, error))
        return false;
    for (struct transport *rail = later_rails(network); rail; rail = rail->next_rail)
        if (!(memory->on_later_rails[rail->rail] =
                  rail->ops->register_memory(rail, base, length, REGION_LOCAL, error)))
            return false;
    return true;
}

static bool deregister(struct transport *transport, struct region **region)
{
    bool released = !*region || transport->ops->deregister_memory(transport, *region);

    *region = NULL;
    return released;
}

bool network_deregister(const struct network *network, struct memory *memory)
{
    bool released = true;

    for (size_t kind = 0; kind < TRANSPORT_KINDS; kind++)
        released &= deregister(network->transports[kind], &memory->regions[kind]);
    for (struct transport *rail = later_rails(network); rail; rail = rail->next_rail)
        released &= deregister(rail, &memory->on_later_rails[rail->rail]);
    return released;
}
