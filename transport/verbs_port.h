/* Loads libibverbs at run time, and chooses ports, and the GID and partition of each. */
#pragma once

#include <infiniband/verbs.h>

#include "transport/interfaces.h"

/*
 * All of these are in version 1.1 of the library's ABI, which every rdma-core has. What only newer
 * calls would tell is read from sysfs. The header's inline functions, such as ibv_post_send, need
 * nothing from the library.
 */
/* clang-format off */
#define VERBS_FUNCTIONS(X) \
    X(ibv_fork_init) \
    X(ibv_get_device_list) X(ibv_free_device_list) X(ibv_open_device) X(ibv_close_device) \
    X(ibv_query_device) X(ibv_query_port) X(ibv_query_gid) X(ibv_query_pkey) \
    X(ibv_get_async_event) X(ibv_ack_async_event) \
    X(ibv_alloc_pd) X(ibv_dealloc_pd) X(ibv_reg_mr) X(ibv_dereg_mr) \
    X(ibv_create_comp_channel) X(ibv_destroy_comp_channel) X(ibv_get_cq_event) X(ibv_ack_cq_events) \
    X(ibv_create_cq) X(ibv_destroy_cq) X(ibv_wc_status_str) \
    X(ibv_create_qp) X(ibv_modify_qp) X(ibv_destroy_qp)
/* clang-format on */

#undef ibv_query_port
#undef ibv_reg_mr

struct verbs_library {
#define VERBS_POINTER(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */
    VERBS_FUNCTIONS(VERBS_POINTER)
};

enum {
    PARTITIONS_MAX = 128
};

struct partition {
    uint16_t key;   /* The partition's number, with the top bit set for a full member. */
    uint16_t index; /* Its place in the port's table. */
};

struct verbs_port {
    struct ibv_context *context;
    uint8_t number;
    struct interfaces interfaces; /* The IP interfaces that --interface names, if any. */
    bool stale;                   /* What follows may have changed since it was read. */

    struct ibv_port_attr attributes;
    long gigabits; /* The port's speed, or 0 if that is unknown. */
    union ibv_gid gid;
    uint8_t gid_index;
    struct partition partitions[PARTITIONS_MAX]; /* Those that may be used; at least one. */
    size_t partition_count;
};

bool verbs_load(struct verbs_library *library, struct error *error);

struct verbs_ports {
    size_t count;
    struct verbs_port items[RAILS_MAX]; /* The fastest come first, and equals by their names. */
};

/*
 * Opens the fastest active port that `--interface` allows. With `all_rails` it adds all others that
 * are named, or else those of the same kind that are not far slower. Close each `context`
 * afterwards.
 */
bool verbs_choose_ports(const struct verbs_library *library,
                        const struct transport_options *options, struct verbs_ports *ports,
                        struct error *error);

/* Returns the IP address that a RoCE port's GID stands for. */
union ip_endpoint verbs_port_address(const struct verbs_port *port);

/*
 * Reads the port again if its device has told of an event, such as a new LID or GID. The context's
 * `async_fd` must be non-blocking.
 */
bool verbs_refresh_port(const struct verbs_library *library, struct verbs_port *port,
                        struct error *error);

/* Appends the port's partition keys, for the other end's verbs_agree_on_partition. */
void verbs_put_partitions(struct buffer *hello, const struct verbs_port *port);

/*
 * Reads the other end's keys, and returns the partition that both ends will choose, or NULL if they
 * cannot talk in any.
 */
const struct partition *verbs_agree_on_partition(struct reader *hello,
                                                 const struct verbs_port *port);

static inline bool verbs_is_roce(const struct verbs_port *port)
{
    return port->attributes.link_layer == IBV_LINK_LAYER_ETHERNET;
}
