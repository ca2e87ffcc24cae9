/* Where rank 0 listens for the others, and with what key: from a meeting point, or from a store. */
#pragma once

#include "api/settings.h"
#include "base/seal.h"

struct rendezvous {
    struct key key;
    struct pair_addresses addresses;
};

/* In rank 0: opens `network` to listen there, and tells the store. */
bool rendezvous_offer(const struct settings *settings, struct network *network,
                      struct rendezvous *rendezvous, struct error *error);

/* In rank 0, once all have come. */
void rendezvous_withdraw(const struct settings *settings);

/* In the others. An error's code is EAGAIN if it is worth trying again. */
bool rendezvous_find(const struct settings *settings, struct rendezvous *rendezvous,
                     struct error *error);
