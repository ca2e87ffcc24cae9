/* What can be learnt about this host's RDMA devices without loading a library. */
#pragma once

#include "transport/pair.h"

enum device_family {
    DEVICES_NONE,
    DEVICES_VERBS, /* InfiniBand or RoCE */
    DEVICES_EFA,   /* this and Slingshot have no reliable connected queue pairs */
    DEVICES_SLINGSHOT,
};

enum device_family devices_present(void);

/* Whether `--interface` names an RDMA device here: "mlx5_0", or "mlx5_0:2" with a port. */
bool devices_include(const char *wanted);

/* The options for what listens on IP addresses, to which a device's name means nothing. */
struct transport_options devices_set_aside(const struct transport_options *options);

/*
 * Sets `pool_max` by the memlock limit, and leaves `reserve` to the library. A soft limit that
 * binds is first raised to the hard one. Fails if `pool_min` does not fit.
 */
bool devices_limit_pool(struct transport *transport, const struct transport_options *options,
                        size_t reserve, struct error *error);

/* Adds the cure to the error of a registration, if the memlock limit may be its cause. */
void devices_advise_memlock(struct error *error);
