#include "transport/interfaces.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <stdio.h>
#include <string.h>

#include "base/io.h"
#include "base/memory.h"
#include "base/parse.h"

struct subnet {
    union ip_endpoint base; /* Its family is AF_UNSPEC if an interface was named instead. */
    uint64_t prefix_bits;
};

static struct span address_bytes(const union ip_endpoint *endpoint)
{
    if (endpoint->any.sa_family == AF_INET)
        return (struct span){(const uint8_t *)&endpoint->v4.sin_addr, sizeof(struct in_addr)};
    return (struct span){endpoint->v6.sin6_addr.s6_addr, sizeof(struct in6_addr)};
}

socklen_t ip_endpoint_size(const union ip_endpoint *endpoint)
{
    return endpoint->any.sa_family == AF_INET ? sizeof endpoint->v4 : sizeof endpoint->v6;
}

void ip_endpoint_set_port(union ip_endpoint *endpoint, uint16_t port)
{
    if (endpoint->any.sa_family == AF_INET)
        endpoint->v4.sin_port = htons(port);
    else
        endpoint->v6.sin6_port = htons(port);
}

uint16_t ip_endpoint_port(const union ip_endpoint *endpoint)
{
    return ntohs(endpoint->any.sa_family == AF_INET ? endpoint->v4.sin_port
                                                    : endpoint->v6.sin6_port);
}

bool ip_endpoint_same_host(const union ip_endpoint *left, const union ip_endpoint *right)
{
    return span_equal(address_bytes(left), address_bytes(right));
}

struct pair_address ip_endpoint_encode(const union ip_endpoint *endpoint)
{
    struct pair_address address = {.transport = TRANSPORT_TCP};
    struct buffer writer = buffer_over(address.bytes, sizeof address.bytes);
    struct span bytes = address_bytes(endpoint);

    wire_put_u16(&writer, ip_endpoint_port(endpoint));
    buffer_append(&writer, bytes.data, bytes.length);
    address.length = (uint8_t)writer.length;
    return address;
}

bool ip_endpoint_decode(const struct pair_address *address, union ip_endpoint *endpoint)
{
    struct reader reader = reader_over((struct span){address->bytes, address->length});
    uint16_t port = wire_get_u16(&reader);

    memset(endpoint, 0, sizeof *endpoint);
    if (reader.left == sizeof(struct in_addr)) {
        endpoint->v4.sin_family = AF_INET;
        wire_get_raw(&reader, &endpoint->v4.sin_addr, sizeof(struct in_addr));
    } else {
        endpoint->v6.sin6_family = AF_INET6;
        wire_get_raw(&reader, &endpoint->v6.sin6_addr, sizeof(struct in6_addr));
    }
    ip_endpoint_set_port(endpoint, port);
    return reader_finished(&reader);
}

void ip_endpoint_describe(const struct pair_address *address, struct buffer *text)
{
    union ip_endpoint endpoint;
    char digits[INET6_ADDRSTRLEN];

    if (ip_endpoint_decode(address, &endpoint) &&
        inet_ntop(endpoint.any.sa_family, address_bytes(&endpoint).data, digits, sizeof digits))
        buffer_printf(text, endpoint.any.sa_family == AF_INET ? "%s:%u" : "[%s]:%u", digits,
                      ip_endpoint_port(&endpoint));
    else
        buffer_printf(text, "a malformed address");
}

static bool parse_subnet(const char *wanted, struct subnet *subnet, struct error *error)
{
    char digits[INET6_ADDRSTRLEN];
    const char *slash = strchr(wanted, '/');

    memset(subnet, 0, sizeof *subnet);
    snprintf(digits, sizeof digits, "%.*s", (int)strcspn(wanted, "/"), wanted);
    if (inet_pton(AF_INET, digits, &subnet->base.v4.sin_addr) == 1)
        subnet->base.any.sa_family = AF_INET;
    else if (inet_pton(AF_INET6, digits, &subnet->base.v6.sin6_addr) == 1)
        subnet->base.any.sa_family = AF_INET6;
    else if (!slash)
        return true;

    subnet->prefix_bits = 8 * address_bytes(&subnet->base).length;
    if (subnet->base.any.sa_family == AF_UNSPEC ||
        (slash && !parse_number(slash + 1, subnet->prefix_bits, &subnet->prefix_bits, error)))
        return FAIL(error, "'%s' is neither an interface nor a network such as 10.1.0.0/16",
                    wanted);
    return true;
}

bool interfaces_next_name(const char **list, struct interface_name *name)
{
    if (!*list)
        return false;

    size_t length = strcspn(*list, ",");
    name->is_cut = length >= sizeof name->text;
    snprintf(name->text, sizeof name->text, "%.*s", (int)MIN(length, sizeof name->text), *list);
    *list = (*list)[length] ? *list + length + 1 : NULL;
    return true;
}

bool interfaces_check_wanted(const char *wanted, struct error *error)
{
    struct interface_name name;
    struct subnet subnet;

    for (const char *rest = *wanted ? wanted : NULL; interfaces_next_name(&rest, &name);) {
        if (name.is_cut || !*name.text)
            return FAIL(error, "'%s' is neither an interface nor a network such as 10.1.0.0/16",
                        wanted);
        if (!parse_subnet(name.text, &subnet, error))
            return false;
    }
    return true;
}

static bool subnet_holds(const struct subnet *subnet, const union ip_endpoint *endpoint)
{
    if (subnet->base.any.sa_family != endpoint->any.sa_family)
        return false;

    const uint8_t *left = address_bytes(&subnet->base).data, *right = address_bytes(endpoint).data;
    for (size_t bit = 0; bit < subnet->prefix_bits; bit++)
        if ((left[bit / 8] ^ right[bit / 8]) & (0x80 >> bit % 8))
            return false;
    return true;
}

/* Looks for a device through up to three layers of bonds, bridges and VLANs. */
static bool is_physical(const char *name)
{
    static const char *const layers[] = {"", "lower_*/", "lower_*/lower_*/",
                                         "lower_*/lower_*/lower_*/"};
    char pattern[96];
    bool found = false;

    for (size_t i = 0; !found && i < COUNT_OF(layers); i++) {
        snprintf(pattern, sizeof pattern, "/sys/class/net/%s/%sdevice", name, layers[i]);
        found = io_any_path_matches(pattern);
    }
    return found;
}

long interface_number(const char *name, const char *attribute, long absent)
{
    char path[64];
    struct buffer text = {0};
    struct error unknown;

    snprintf(path, sizeof path, "/sys/class/net/%s/%s", name, attribute);

    long number =
        io_read_file(path, KIB, &text, &unknown) ? strtol(buffer_text(&text), NULL, 0) : absent;
    buffer_free(&text);
    return number;
}

static bool is_better(const struct interface *left, const struct interface *right)
{
    if (left->physical != right->physical)
        return left->physical;
    return left->megabits > right->megabits;
}

bool interface_is_nearly_as_good(const struct interface *interface, const struct interface *best)
{
    return interface->physical == best->physical &&
           RAIL_SLOWNESS_MAX * interface->megabits >= best->megabits;
}

void interface_put_network(struct buffer *buffer, const struct interface *interface)
{
    struct span address = address_bytes(&interface->address);
    const uint8_t *mask = address_bytes(&interface->netmask).data;

    for (size_t i = 0; i < address.length; i++)
        wire_put_u8(buffer, address.data[i] & mask[i]);
}

static void insert_in_order(struct interfaces *found, const struct interface *interface)
{
    size_t at = found->count;

    for (; at > 0 && is_better(interface, &found->items[at - 1]); at--)
        if (at < INTERFACES_MAX)
            found->items[at] = found->items[at - 1];
    if (at < INTERFACES_MAX)
        found->items[at] = *interface;
    found->count = MIN(found->count + 1, INTERFACES_MAX);
}

/* A link-local IPv6 address means nothing to a peer, which cannot know the zone. */
static bool read_usable(const struct ifaddrs *entry, struct interface *interface)
{
    int family = entry->ifa_addr ? entry->ifa_addr->sa_family : AF_UNSPEC;

    if (!(entry->ifa_flags & IFF_RUNNING) || (family != AF_INET && family != AF_INET6))
        return false;
    memset(interface, 0, sizeof *interface);
    interface->address.any.sa_family = (sa_family_t)family;
    memcpy(&interface->address, entry->ifa_addr, ip_endpoint_size(&interface->address));
    if (entry->ifa_netmask)
        memcpy(&interface->netmask, entry->ifa_netmask, ip_endpoint_size(&interface->address));
    interface->netmask.any.sa_family = (sa_family_t)family;
    snprintf(interface->name, sizeof interface->name, "%s", entry->ifa_name);
    return family == AF_INET || !IN6_IS_ADDR_LINKLOCAL(&interface->address.v6.sin6_addr);
}

static bool is_named(const struct interface *interface, const char *wanted)
{
    struct interface_name name;
    struct subnet subnet;
    struct error checked_already;

    while (interfaces_next_name(&wanted, &name))
        if (strcmp(name.text, interface->name) == 0 ||
            (parse_subnet(name.text, &subnet, &checked_already) &&
             subnet_holds(&subnet, &interface->address)))
            return true;
    return false;
}

static void collect(const struct ifaddrs *all, const char *wanted, struct interfaces *found)
{
    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
        struct interface interface;

        if (!read_usable(entry, &interface))
            continue;
        if (*wanted ? !is_named(&interface, wanted) : (entry->ifa_flags & IFF_LOOPBACK) != 0)
            continue;

        long speed = interface_number(interface.name, "speed", 0);
        interface.megabits = MAX(speed, 0);
        interface.physical = is_physical(interface.name);
        insert_in_order(found, &interface);
    }
}

static void number_paths(struct interfaces *found)
{
    uint8_t paths = 0;

    for (size_t i = 0; i < found->count; i++) {
        size_t first = 0;

        while (strcmp(found->items[first].name, found->items[i].name) != 0)
            first++;
        found->items[i].path = first < i ? found->items[first].path : paths++;
    }
}

bool interfaces_list(const struct transport_options *options, struct interfaces *found,
                     struct error *error)
{
    const char *wanted = options->interface ? options->interface : "";
    struct ifaddrs *all;

    if (!*wanted && options->local)
        wanted = "127.0.0.1";
    if (!interfaces_check_wanted(wanted, error))
        return false;
    if (getifaddrs(&all) < 0)
        return FAIL_ERRNO(error, "cannot list the network interfaces");
    found->count = 0;
    collect(all, wanted, found);
    if (found->count == 0 && !*wanted)
        collect(all, "lo", found);
    freeifaddrs(all);
    number_paths(found);
    for (size_t i = 0; i < found->count; i++)
        found->items[i].is_rail =
            *wanted || interface_is_nearly_as_good(&found->items[i], &found->items[0]);
    return found->count > 0 || FAIL(error, "no running interface has an address%s%s",
                                    *wanted ? " that matches --interface " : "", wanted);
}
