/* What can be learnt about this host's RDMA devices without loading a library. */
#pragma once

#include "base/format.h"
#include "transport/pair.h"

enum device_family {
    DEVICES_NONE,
    DEVICES_VERBS,     /* InfiniBand or RoCE. */
    DEVICES_EFA,       /* AWS's EFA, which has no reliable connected queue pairs. */
    DEVICES_SLINGSHOT, /* HPE's Slingshot, which has no reliable connected queue pairs. */
};

enum device_family devices_present(void);

/* Says whether a name in the list is that of an RDMA device here, as "mlx5_0" or "mlx5_0:2". */
bool devices_include(const char *wanted);

/* Says whether the list names the device's port. Any port of it will do for a `port` of 0. */
bool devices_is_named(const char *wanted, struct span device, unsigned port);

/*
 * Returns the options for listening on IP. They lack the `interface` if all that it names on this
 * host are RDMA devices.
 */
struct transport_options devices_set_aside(const struct transport_options *options);

/* Reads a file in `port`, a port's folder in sysfs. The text is empty if there is no such file. */
struct phrase devices_read_attribute(const char *port, const char *name);

/*
 * Returns the speed of the active ports that would be rails, all together. It leaves out RoCE,
 * whose IP interfaces tell the same.
 */
uint64_t devices_megabits(const char *wanted);

/*
 * Sets `pool_max` from the memlock limit, which the transport's rails share, less `reserve` bytes
 * each for the RDMA library. A soft limit that binds is first raised to the hard one. Fails if
 * `pool_min` does not fit.
 */
bool devices_limit_pool(struct transport *transport, const struct transport_options *options,
                        size_t reserve, struct error *error);

/* Fails unless the memlock limit leaves a whole pool to each of so many rails. */
bool devices_check_room(size_t rails, const struct transport_options *options, size_t reserve,
                        struct error *error);

/* Adds advice to the error of a registration, if the memlock limit may be its cause. */
void devices_advise_memlock(struct error *error);
