/* Loads libfabric at run time, and opens the reliable datagram endpoint of one rail. */
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <string.h>

#include "transport/fabric_offers.h"

enum {
    FABRIC_NAME_MAX = 256
};

/* It must be all zeros before provider_open. */
struct provider {
    struct fabric_library library;
    struct fabric_offers offers; /* In the first rail: one for each rail that there may be. */
    /* The core provider's name, without layers such as ofi_rxm. */
    char name[PROVIDER_NAME_MAX + 1];
    struct fi_info *info; /* It is one of the first rail's offers. */
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *addresses;
    struct fid_cq *completions;
    struct fid_eq *errors; /* It is NULL if the provider has no event queues. */
    struct fid_ep *endpoint;
    bool sends_bare_messages; /* See fabric_process.h. */
    int wait_fd;              /* The descriptor that completions wake, or -1 if there is none. */
    uint8_t own_name[FABRIC_NAME_MAX];
    size_t name_length;
};

/* Opens the first rail. Call provider_close even if this fails. */
bool provider_open(struct provider *provider, const struct transport_options *options,
                   struct error *error);

/* Does the same for another of the offers of `first`, which must be closed last. */
bool provider_open_rail(struct provider *provider, const struct provider *first, size_t offer,
                        const struct transport_options *options, struct error *error);

/* Drops all work. Registrations are closed between this and provider_close. */
void provider_close_endpoint(struct provider *provider);
void provider_close(struct provider *provider);

/* Fails with the next error that belongs to no work, if there is one. */
bool provider_check_events(const struct provider *provider, struct error *error);

/* Returns about how much memory the provider locks for itself. */
size_t provider_locked_bytes(const struct provider *provider);

/* Returns the Slingshot VNI that Slurm has given, or 0. Endpoints can talk only within one. */
uint32_t provider_virtual_network(const struct provider *provider);

/* Returns true if `result` is 0. Otherwise it fails with "cannot `what`" and the reason. */
bool provider_check(const struct provider *provider, ssize_t result, const char *what,
                    struct error *error);

static inline bool provider_is(const struct provider *provider, const char *name)
{
    return strcmp(provider->name, name) == 0;
}

static inline bool provider_uses_rxm(const struct provider *provider)
{
    return provider->info->ep_attr->protocol == FI_PROTO_RXM;
}

/* `memory_mode` is one of the FI_MR_ flags. */
static inline bool provider_needs(const struct provider *provider, int memory_mode)
{
    return provider->info->domain_attr->mr_mode & memory_mode;
}
