/* What can be learnt about this host's RDMA devices without loading a library. */
#pragma once

#include "transport/pair.h"

enum device_family {
    DEVICES_NONE,
    DEVICES_VERBS,     /* InfiniBand or RoCE. */
    DEVICES_EFA,       /* AWS's EFA, which has no reliable connected queue pairs. */
    DEVICES_SLINGSHOT, /* HPE's Slingshot, which has no reliable connected queue pairs. */
};

enum device_family devices_present(void);

/* Says whether `wanted` names an RDMA device here, as "mlx5_0", or "mlx5_0:2" with a port. */
bool devices_include(const char *wanted);

/* Returns the options without an `interface` that names an RDMA device, for listening on IP. */
struct transport_options devices_set_aside(const struct transport_options *options);

/*
 * Sets `pool_max` from the memlock limit, less `reserve` bytes for the RDMA library. A soft limit
 * that binds is first raised to the hard one. Fails if `pool_min` does not fit.
 */
bool devices_limit_pool(struct transport *transport, const struct transport_options *options,
                        size_t reserve, struct error *error);

/* Adds advice to the error of a registration, if the memlock limit may be its cause. */
void devices_advise_memlock(struct error *error);
