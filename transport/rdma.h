/*
 * What the verbs and fabric transports share: how an RDMA pair is connected, polled and closed. Its
 * traffic is in rdma_flow.h. Each transport supplies a backend, which only starts work on a device
 * and says when that is complete.
 *
 * A pair begins as a TCP connection, the side connection. Over it each end sends one hello, which
 * says how to reach that end on the device, or else why the acceptor refuses. After that the side
 * connection is silent, and serves only to break the pair when the other end goes away.
 *
 * All rails share the first one's listeners, so that they take no further ports. An address names a
 * rail, and the dialer's hello repeats that to the acceptor.
 */
#pragma once

#include "transport/rdma_flow.h"

/*
 * `rdma` must be all zeros except for its `backend` and its `transport.ops`. `first` is the first
 * rail, or NULL if this is to be it.
 */
bool rdma_open(struct rdma *rdma, struct rdma *first, struct error *error);

/* Tells which network the rail is on, where it has no `home` whose interface would tell that. */
void rdma_set_network(struct rdma *rdma, struct span name);

/* Appends an open rail to its first, which then owns it. */
void rdma_add_rail(struct rdma *rail);

/* Listens for side connections, and fills in the addresses of all rails. */
bool rdma_listen(struct rdma *first, const struct transport_options *options, struct error *error);

/* Makes the first rail's descriptor readable whenever `fd` is. */
bool rdma_wake_on(struct rdma *rdma, int fd, struct error *error);

/*
 * Frees the remaining pairs, and destroys the later rails. Call it once the device can no longer
 * touch any work, and also if rdma_open failed.
 */
void rdma_close(struct rdma *rdma);

/* Says whether started work, such as a closed pair's, may still touch the region. */
bool rdma_region_in_use(const struct rdma *rdma, const struct region *region);

/* The rest are members of struct transport_ops, where their contracts are. */
bool rdma_poll(struct transport *transport, struct pair_event *event);
void rdma_describe(const struct pair_address *address, struct buffer *text);
bool rdma_shares_network(const struct transport *transport, const struct pair_address *address);
struct pair *rdma_connect_pair(struct transport *transport, const struct pair_address *address,
                               struct error *error);
void rdma_close_pair(struct pair *pair);
uint64_t rdma_activity(const struct pair *pair);

#define RDMA_SHARED_OPS                                                                           \
    .poll = rdma_poll, .describe = rdma_describe, .shares_network = rdma_shares_network,          \
    .connect = rdma_connect_pair, .close = rdma_close_pair, .post = rdma_post, .send = rdma_send, \
    .receive = rdma_receive, .write = rdma_write, .activity = rdma_activity
