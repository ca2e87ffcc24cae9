/* Where rank 0 listens for the others, and with what key: from a meeting point, or from a store. */
#pragma once

#include "api/join/settings.h"
#include "base/seal.h"

struct meeting_point {
    struct key key;
    struct pair_addresses addresses;
};

/* In rank 0: opens `network` to listen there, and tells the store. */
bool meeting_point_open(const struct settings *settings, struct network *network,
                        struct meeting_point *point, struct error *error);

/* In rank 0, once all have come. */
void meeting_point_withdraw(const struct settings *settings);

/* In the others. An error's code is EAGAIN if it is worth trying again. */
bool meeting_point_find(const struct settings *settings, struct meeting_point *point,
                        struct error *error);
