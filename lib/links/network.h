/* This host's transports, opened as `--transport` says, and memory that is registered with all. */
#pragma once

#include "transport/tunnel.h"

/* The kinds from this one on lead to other machines, and can be named by --transport. */
#define NETWORK_FIRST_KIND TRANSPORT_VERBS

struct network_options {
    bool shares_memory; /* TRANSPORT_SHM is opened too, if it works. This does not travel. */
    bool forced;        /* Only `kind` leads to other machines. Otherwise all that work here do. */
    enum transport_kind kind;
    struct transport_options transport;
    uint64_t send_limit; /* The bytes a second that this host may send, or 0 for no limit. */
    /* Enough will be sent to pay for finding the fastest path, and for opening every RDMA rail. */
    bool compare_paths;
};

/* All zeros is a network with no transports. */
struct network {
    struct transport *transports[TRANSPORT_KINDS]; /* An entry is NULL if that kind is not open. */
    /* The addresses of all transports, in the order of their kinds. */
    struct pair_addresses addresses;
    size_t pool_max;     /* The most bytes that can be registered, or 0 for no limit. */
    bool leaves_strays;  /* Bytes may still land in the buffers of a closed pair. */
    struct error remark; /* Which RDMA devices are used, or why none is. It may be empty. */
};

/* Memory that is registered with each open transport. */
struct memory {
    uint8_t *base;
    struct region *regions[TRANSPORT_KINDS];
    struct region *on_later_rails[RAILS_MAX]; /* By rail. Only one transport can have several. */
};

/* A part of registered memory. */
struct slice {
    const struct memory *memory;
    size_t offset;
    size_t length;
    bool is_lent;       /* See struct pair_buffer, for this and the next. */
    struct iovec apart; /* If that is all, `memory` may be NULL. */
};

/* Returns where the slice begins in its registered memory, or apart if it has none. */
static inline uint8_t *slice_address(struct slice slice)
{
    return slice.memory ? slice.memory->base + slice.offset : slice.apart.iov_base;
}

const char *network_transport_name(enum transport_kind kind);
/* Says whether this build has the transport. */
bool network_has_transport(enum transport_kind kind);

/* Reads "auto", "tcp", "fabric:efa" and so on. `name` must outlast the options. */
bool network_parse_transport(const char *name, struct network_options *options,
                             struct error *error);

/* Reads "LO-HI", or one port. */
bool network_parse_ports(const char *range, struct transport_options *options, struct error *error);

/* Each reads a decimal number: up to 255 for the class, and up to 15 for the level. */
bool network_parse_traffic_class(const char *text, struct transport_options *options,
                                 struct error *error);
bool network_parse_service_level(const char *text, struct transport_options *options,
                                 struct error *error);

void network_options_put(struct buffer *buffer, const struct network_options *options);
void network_options_get(struct reader *reader, struct network_options *options);

/* Returns the nominal speed of all rails together in bytes a second, or 0. */
uint64_t network_link_rate(const struct network_options *options);

/*
 * A number that processes have in common if they share a kernel and its network, so that traffic
 * between them crosses no link. It is 0, with errno set, if /proc does not tell.
 */
uint64_t network_machine(void);

/* Declares that this process's ranks are relaycp's own, so the library has no caller to spare. */
void network_own_process(void);
bool network_owns_process(void);

/* Without a `carrier` there is no tunnel. Call network_close even if this fails. */
bool network_open(struct network *network, const struct network_options *options,
                  const struct tunnel_carrier *carrier, struct error *error);
void network_close(struct network *network);

/* Whether every link can take a slice that has bytes apart. */
bool network_allows_apart(const struct network *network);

/* Closes TRANSPORT_SHM, which would only cost time. Nothing may have used the network yet. */
void network_stop_sharing_memory(struct network *network);

/* Registers with the first rail of each transport. Call network_deregister even if this fails. */
bool network_register(const struct network *network, struct memory *memory, void *base,
                      size_t length, enum region_access access, struct error *error);

/* Does the same with all rails, for memory that is used on other links than duplex ones. */
bool network_register_on_all_rails(const struct network *network, struct memory *memory, void *base,
                                   size_t length, struct error *error);

/* Returns false if the memory must stay mapped, because a closed pair may still use it. */
bool network_deregister(const struct network *network, struct memory *memory);

/* Returns the slice as the pair's transport knows it. */
static inline struct pair_buffer slice_for_pair(const struct pair *pair, struct slice slice)
{
    if (!slice.memory)
        return (struct pair_buffer){.length = slice.length, .apart = slice.apart};

    const struct transport *transport = pair->transport;
    struct region *region = transport->rail > 0 ? slice.memory->on_later_rails[transport->rail]
                                                : slice.memory->regions[transport->ops->kind];

    return (struct pair_buffer){region, slice.offset, slice.length, slice.is_lent, slice.apart};
}
