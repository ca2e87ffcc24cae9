/* Chooses among libfabric's offers: a provider, and those of its domains that are to be rails. */
#pragma once

#include <rdma/fabric.h>

#include "transport/interfaces.h"

/* The functions that are looked up in the library. All others in its headers are inline. */
struct fabric_library {
    __typeof__(fi_getinfo) *getinfo;
    __typeof__(fi_version) *version;
    __typeof__(fi_freeinfo) *freeinfo;
    __typeof__(fi_dupinfo) *dupinfo;
    __typeof__(fi_fabric) *fabric;
    const char *(*strerror)(int code);
};

struct fabric_offers {
    size_t count;
    struct fi_info *items[RAILS_MAX]; /* The best comes first. */
};

/*
 * Copies the best offer that `--interface` allows. With `all_rails` it adds one for each other
 * device of that provider that is named, or else not far slower. Call fabric_offers_free even if
 * this fails.
 */
bool fabric_offers_choose(const struct fabric_library *library,
                          const struct transport_options *options, struct fabric_offers *chosen,
                          struct error *error);
void fabric_offers_free(const struct fabric_library *library, struct fabric_offers *chosen);

/* Returns the name of the offer's core provider, without layers such as ofi_rxm. */
struct span fabric_offer_provider(const struct fi_info *offer);

/* Returns the offer's IP address. Its family is AF_UNSPEC if it has none. */
union ip_endpoint fabric_offer_address(const struct fi_info *offer);
