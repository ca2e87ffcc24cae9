/* This host's IP addresses, and which of them `--interface` means. */
#pragma once

#include <net/if.h>
#include <netinet/in.h>

#include "transport/pair.h"

enum {
    INTERFACES_MAX = 16
};

union ip_endpoint {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

struct interface {
    char name[IF_NAMESIZE];
    union ip_endpoint address;
    union ip_endpoint netmask;
    long megabits; /* The interface's speed, or 0 if the driver does not say. */
    bool physical; /* It is a device, or a bond, bridge or VLAN on one. */
    bool is_rail;  /* It was named, or is of the same kind as the best and not far slower. */
    uint8_t path;  /* Addresses on the same interface have the same path. */
};

struct interfaces {
    size_t count;
    struct interface items[INTERFACES_MAX]; /* The most promising come first. */
};

/*
 * Lists the addresses on the interfaces or in the networks that the options name. Otherwise it
 * lists all but loopback, or loopback if there is nothing else. Fails if the list would be empty.
 */
bool interfaces_list(const struct transport_options *options, struct interfaces *found,
                     struct error *error);

/* Says whether the interface is of the same kind as `best`, and not far slower. */
bool interface_is_nearly_as_good(const struct interface *interface, const struct interface *best);

/* Appends the interface's address without the bits of the host. */
void interface_put_network(struct buffer *buffer, const struct interface *interface);

/* Checks only the spelling of the values of `--interface`, not that this host has them. */
bool interfaces_check_wanted(const char *wanted, struct error *error);

/* The values of `--interface` are kept as one list, with commas between them. */
struct interface_name {
    char text[64]; /* The longest name is that of an RDMA device. */
    bool is_cut;
};

/* Takes the first name off `*list`. Returns false at the end, when `*list` is NULL. */
bool interfaces_next_name(const char **list, struct interface_name *name);

/* Reads a number, such as "speed", from /sys/class/net. Returns `absent` if it cannot. */
long interface_number(const char *name, const char *attribute, long absent);

socklen_t ip_endpoint_size(const union ip_endpoint *endpoint);
void ip_endpoint_set_port(union ip_endpoint *endpoint, uint16_t port);
uint16_t ip_endpoint_port(const union ip_endpoint *endpoint);
bool ip_endpoint_same_host(const union ip_endpoint *left, const union ip_endpoint *right);

/* A TCP address is the port followed by the 4 or 16 bytes of the IP address. */
struct pair_address ip_endpoint_encode(const union ip_endpoint *endpoint);
bool ip_endpoint_decode(const struct pair_address *address, union ip_endpoint *endpoint);
void ip_endpoint_describe(const struct pair_address *address, struct buffer *text);
