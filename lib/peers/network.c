#include "peers/network.h"

#include <string.h>

static const char *const names[TRANSPORT_KINDS] = {
    [TRANSPORT_TCP] = "tcp",
    [TRANSPORT_TUNNEL] = "tunnel",
};

const char *network_transport_name(enum transport_kind kind)
{
    return names[kind];
}

bool network_parse_transport(const char *name, struct network_options *options, struct error *error)
{
    options->forced = strcmp(name, "auto") != 0;
    for (options->kind = 0; options->forced && options->kind < TRANSPORT_KINDS; options->kind++)
        if (strcmp(name, names[options->kind]) == 0)
            return true;
    return !options->forced || FAIL(error, "'%s' is not auto, tcp or tunnel", name);
}

void put_network_options(struct buffer *buffer, const struct network_options *options)
{
    put_u8(buffer, options->forced);
    put_u32(buffer, options->kind);
    put_string(buffer, options->transport.interface ? options->transport.interface : "");
    put_u8(buffer, options->transport.local);
    put_u16(buffer, options->transport.lowest_port);
    put_u16(buffer, options->transport.highest_port);
    put_u64(buffer, options->send_limit);
    put_u8(buffer, options->compare_paths);
}

void get_network_options(struct reader *reader, struct network_options *options)
{
    options->forced = get_u8(reader);
    options->kind = get_bounded(reader, 0, TRANSPORT_KINDS - 1);
    options->transport.interface = get_string(reader);
    options->transport.local = get_u8(reader);
    options->transport.lowest_port = get_u16(reader);
    options->transport.highest_port = get_u16(reader);
    options->send_limit = get_u64(reader);
    options->compare_paths = get_u8(reader);
}

static bool adopt(struct network *network, struct transport *transport)
{
    struct pair_addresses *all = &network->addresses;

    if (!transport)
        return false;
    network->transports[transport->ops->kind] = transport;
    for (size_t i = 0; i < transport->addresses.count && all->count < PAIR_ADDRESSES_MAX; i++)
        all->items[all->count++] = transport->addresses.items[i];
    return true;
}

static bool is_wanted(const struct network_options *options, enum transport_kind kind)
{
    return !options->forced || options->kind == kind;
}

bool network_open(struct network *network, const struct network_options *options,
                  const struct tunnel_carrier *carrier, struct error *error)
{
    if (options->forced && options->kind == TRANSPORT_TUNNEL && !carrier)
        return FAIL(error, "there is no control channel for a tunnel to run in");
    return (!carrier || !is_wanted(options, TRANSPORT_TUNNEL) ||
            adopt(network, tunnel_create(carrier, error))) &&
           (!is_wanted(options, TRANSPORT_TCP) ||
            adopt(network, tcp_create(&options->transport, error)));
}

void network_close(struct network *network)
{
    for (size_t kind = 0; kind < TRANSPORT_KINDS; kind++)
        transport_destroy(network->transports[kind]);
    *network = (struct network){0};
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

bool network_deregister(const struct network *network, struct memory *memory)
{
    bool released = true;

    for (size_t kind = 0; kind < TRANSPORT_KINDS; kind++) {
        struct transport *transport = network->transports[kind];

        if (memory->regions[kind])
            released &= transport->ops->deregister_memory(transport, memory->regions[kind]);
        memory->regions[kind] = NULL;
    }
    return released;
}
