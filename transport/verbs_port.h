/* Loads libibverbs at run time, and chooses a device, a port and a GID. */
#pragma once

#include <infiniband/verbs.h>

#include "transport/pair.h"

/* The header's inline functions, such as ibv_post_send, need nothing from the library. */
/* clang-format off */
#define VERBS_FUNCTIONS(X) \
    X(ibv_get_device_list) X(ibv_free_device_list) X(ibv_open_device) X(ibv_close_device) \
    X(ibv_query_device) X(ibv_query_port) X(_ibv_query_gid_ex) X(ibv_get_pkey_index) \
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

struct verbs_port {
    struct ibv_context *context;
    uint8_t number;
    struct ibv_port_attr attributes;
    struct ibv_gid_entry gid;
    uint16_t partition; /* An index into the port's table of partition keys. */
};

bool verbs_load(struct verbs_library *library, struct error *error);

/* Opens the fastest active port that `--interface` allows. Close its `context` afterwards. */
bool verbs_choose_port(const struct verbs_library *library, const struct transport_options *options,
                       struct verbs_port *port, struct error *error);
