/*
 * The only interface to the network. A transport makes pairs: reliable connections
 * between two processes, which may break at any time. A pair carries
 *
 *   - messages: small, copied, always accepted, and delivered in order;
 *   - tagged sends: from registered memory into the receive that the other end has posted under
 *     the same tag. The receive must be there first, so the receiver asks by message. Sends
 *     need not arrive in order, among themselves or with messages;
 *   - remote writes, where the transport offers them.
 *
 * No call blocks, and no call on a pair fails: trouble shows as PAIR_BROKEN. Work may wait for the
 * next transport_poll. Nothing here is authenticated or checked; the layers above do that.
 * One thread at a time uses a transport.
 *
 * A transport on several RDMA devices is a list of transports, one for each rail. Each has its own
 * pairs and regions. The first stands for all in `addresses`, `descriptor`, `pool_max`, `poll` and
 * `destroy`.
 */
#pragma once

#include <sys/uio.h>

#include "base/wire.h"

#define PAIR_CLOSED_TEXT "closed by the other end"

struct timer;
struct workers;

enum {
    PAIR_ADDRESS_MAX = 32,
    PAIR_ADDRESSES_MAX = 37, /* There is room for 1 of shared memory, 20 of RDMA and 16 of TCP. */
    PAIR_MESSAGE_MAX = 8192,
    PAIR_RECEIVES_MAX = 4096, /* The most that may be posted on one pair. */
    PROVIDER_NAME_MAX = 24,
    SERVICE_LEVEL_MAX = 15,
    RAILS_MAX = 16,
    RAIL_SLOWNESS_MAX = 4, /* A path that is slower than the best by more is not worth using. */
};

/* The better transports come first. The values are fixed, because they travel in addresses. */
enum transport_kind {
    TRANSPORT_SHM, /* Shared memory, which only the user's own processes can read or write. */
    TRANSPORT_VERBS,
    TRANSPORT_FABRIC,
    TRANSPORT_TCP,
    TRANSPORT_TUNNEL,
    TRANSPORT_KINDS,
};

static inline bool transport_is_rdma(enum transport_kind kind)
{
    return kind == TRANSPORT_VERBS || kind == TRANSPORT_FABRIC;
}

/* Only the transport that made an address can read its bytes. */
struct pair_address {
    enum transport_kind transport;
    uint8_t path; /* It counts from 0. Addresses with the same path lead over the same cable. */
    bool is_rail; /* The path is among the host's fastest, and worth using beside the others. */
    bool is_one_of_several; /* A dialer sets it if it wants flows on different routes. */
    bool is_for_blocks;     /* A dialer sets it if the pair is to carry more than messages. */
    uint8_t length;
    uint8_t bytes[PAIR_ADDRESS_MAX];
};

struct pair_addresses {
    size_t count;
    struct pair_address items[PAIR_ADDRESSES_MAX]; /* The most promising come first. */
};

struct transport_options {
    const char *interface; /* A list of interfaces, CIDRs and RDMA devices. NULL or "" is any. */
    const char *provider;  /* A provider of libfabric. NULL or "" means any. */
    bool local;            /* All ends are on this machine, so the default is loopback. */
    bool wildcard; /* Listen on every address, present or not. The `addresses` are then useless. */
    uint16_t lowest_port; /* The first port to try, or 0 for any. */
    uint16_t highest_port;
    uint8_t traffic_class; /* For RDMA packets: the DSCP times 4, plus the ECN bits. */
    uint8_t service_level; /* For RDMA packets: InfiniBand's service level. */
    bool in_library; /* The process is a caller's, which may fork and use RDMA libraries itself. */
    size_t pool_min; /* Creation fails unless this many bytes can be registered. */
    bool all_rails;  /* Every RDMA device that is worth using is opened, and not only the best. */
};

enum region_access {
    REGION_PRIVATE, /* For a transport's own use. */
    REGION_LOCAL,   /* For sends, receives and the source of writes. */
    REGION_REMOTE_WRITE,
};

/* Where a remote write goes. Add to `address` to reach further into the region. */
struct remote_place {
    uint64_t key;
    uint64_t address;
};

/* Registered memory. A transport extends a region, a transport and a pair with its own state. */
struct region {
    uint8_t *base;
    size_t length;
    struct remote_place remote; /* What a writer must know, with REGION_REMOTE_WRITE. */
};

struct transport {
    const struct transport_ops *ops;
    const char *name; /* The name as --transport spells it. */
    int descriptor; /* Once transport_poll has returned false, it is readable when there is work. */
    struct pair_addresses addresses;
    char device[128]; /* The chosen device, described for people. It may be empty. */
    size_t pool_max;  /* The most bytes that can be registered, or 0 for no limit. */
    /* The latest error that belongs to no one pair, and may explain a silence. It may be empty. */
    struct error trouble;
    uint8_t rail; /* Its place in the list, which is the `path` of the addresses that lead to it. */
    struct transport *next_rail;
    struct error shortfall; /* In the first: why some rail was left out. It may be empty. */
};

struct pair {
    /* An accepted pair may move to another rail until it has an event. */
    struct transport *transport;
    void *owner; /* The caller may keep anything here. */
};

/* Part of a region. It belongs to the transport until its event comes or its pair is closed. */
struct pair_buffer {
    struct region *region;
    size_t offset;
    size_t length;
    /*
     * In a send: the caller leaves the bytes as they are even after PAIR_SENT, until the other end
     * has received them or the pair is closed. That lets a transport send them without a copy.
     */
    bool is_lent;
    /*
     * The first bytes are here and not in the region, which keeps a gap for them. If that is all of
     * them, `region` may be NULL. This memory is not registered, so RDMA transports do not allow
     * it.
     */
    struct iovec apart;
};

enum pair_direction {
    PAIR_SENDING,
    PAIR_RECEIVING,
};

enum pair_event_kind {
    PAIR_CONNECTED, /* The pair from transport_connect has reached the other end. */
    PAIR_ACCEPTED,  /* Somebody connected. The new pair is the caller's to close. */
    PAIR_MESSAGE,   /* The `message` is valid until the next poll or the pair's close. */
    PAIR_SENT,      /* The send or write named by `cookie` has let go of its buffer. */
    PAIR_RECEIVED,  /* The receive whose tag is `cookie` holds `length` bytes. */
    PAIR_BROKEN,    /* The last event of a pair, which still has to be closed. */
};

struct pair_event {
    enum pair_event_kind kind;
    struct pair *pair;
    uint64_t cookie;
    size_t length;
    struct span message;
    /* Why the pair broke. It is valid until the next poll or the pair's close. */
    const char *cause;
};

struct transport_ops {
    enum transport_kind kind;

    /* Bytes that were under way may still land in the buffers of a closed pair. */
    bool leaves_strays;

    /* All pairs must be closed, and all regions deregistered, first. */
    void (*destroy)(struct transport *transport);

    /* Gives the next event, or false when there is none. */
    bool (*poll)(struct transport *transport, struct pair_event *event);

    struct region *(*register_memory)(struct transport *transport, void *base, size_t length,
                                      enum region_access access, struct error *error);
    /* Returns false if the memory must stay mapped, because a closed pair may still use it. */
    bool (*deregister_memory)(struct transport *transport, struct region *region);

    void (*describe)(const struct pair_address *address, struct buffer *text);

    /* Says whether this rail is known to be on the address's network. It is NULL without rails. */
    bool (*shares_network)(const struct transport *transport, const struct pair_address *address);

    /* The pair can be used at once. Returns NULL only if the attempt could not begin. */
    struct pair *(*connect)(struct transport *transport, const struct pair_address *address,
                            struct error *error);

    /*
     * Drops whatever is under way. The pair has no more events. What a lent buffer holds later may
     * still go out, from the queue of a network card for example, so that must be no secret.
     */
    void (*close)(struct pair *pair);

    /*
     * Lets a connected pair's other end make remote writes. Until then, one breaks the pair. It is
     * NULL only where a write cannot be traced to a pair, so that keys alone protect regions.
     */
    void (*trust)(struct pair *pair);

    /*
     * Has `workers` copy the pair's bytes in one direction from now on. They start `poll` with
     * timer_soon when there may be an event. It is NULL where no processor has to copy them.
     */
    void (*offload)(struct pair *pair, enum pair_direction direction, struct workers *workers,
                    struct timer *poll);

    /*
     * Makes `pair` one of several to the same process, of which `first` is closed last. Its tagged
     * sends then land in the receives that are posted on `first`, so a sender can use whichever
     * pair is free. PAIR_SENT comes late enough to tell that. With `first` NULL, a pair that was
     * its own first works alone again. It is NULL where a receive belongs to one pair.
     */
    void (*bundle)(struct pair *pair, struct pair *first);

    void (*post)(struct pair *pair, struct span message);

    /* Breaks the pair if the other end has no receive for `tag`, or one too small. */
    void (*send)(struct pair *pair, uint64_t tag, struct pair_buffer buffer, uint64_t cookie);
    void (*receive)(struct pair *pair, uint64_t tag, struct pair_buffer buffer);

    /* The bytes are in place before any later message is delivered. It is NULL if not offered. */
    void (*write)(struct pair *pair, struct pair_buffer buffer, struct remote_place place,
                  uint64_t cookie);

    /* Returns the shortest round trip so far in microseconds, or 0 if unknown. It may be NULL. */
    uint32_t (*round_trip)(const struct pair *pair);

    /*
     * Returns a number that changes while bytes arrive, also in the middle of a long receive. It is
     * NULL where silence means nothing, because somebody else watches the connection.
     */
    uint64_t (*activity)(const struct pair *pair);
};

typedef struct transport *transport_factory(const struct transport_options *options,
                                            struct error *error);

transport_factory shm_create, verbs_create, fabric_create, tcp_create;

/* Returns NULL for a transport that this build lacks, and for the tunnel: see tunnel_create. */
transport_factory *builtin_factory_for(enum transport_kind kind);

size_t transport_count_rails(const struct transport *first);

/*
 * Returns the rail from which to dial an address: one on the same network, and among those, or else
 * among all, the one that corresponds by number. So hosts that are alike pair up rail for rail.
 */
struct transport *transport_rail_towards(struct transport *first,
                                         const struct pair_address *address);

void pair_addresses_put(struct buffer *buffer, const struct pair_addresses *addresses);
void pair_addresses_get(struct reader *reader, struct pair_addresses *addresses);

static inline bool transport_poll(struct transport *transport, struct pair_event *event)
{
    return transport->ops->poll(transport, event);
}

static inline struct pair *transport_connect(struct transport *transport,
                                             const struct pair_address *address,
                                             struct error *error)
{
    return transport->ops->connect(transport, address, error);
}

static inline void transport_destroy(struct transport *transport)
{
    if (transport)
        transport->ops->destroy(transport);
}

static inline void pair_trust(struct pair *pair)
{
    if (pair->transport->ops->trust)
        pair->transport->ops->trust(pair);
}

static inline void pair_post(struct pair *pair, struct span message)
{
    pair->transport->ops->post(pair, message);
}

static inline void pair_send(struct pair *pair, uint64_t tag, struct pair_buffer buffer,
                             uint64_t cookie)
{
    pair->transport->ops->send(pair, tag, buffer, cookie);
}

static inline void pair_receive(struct pair *pair, uint64_t tag, struct pair_buffer buffer)
{
    pair->transport->ops->receive(pair, tag, buffer);
}

static inline void pair_close(struct pair *pair)
{
    if (pair)
        pair->transport->ops->close(pair);
}
