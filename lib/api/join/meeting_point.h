/*
 * The meeting point: where rank 0 listens for the other ranks, and the key that lets them in. The
 * user gives either its address and a secret, or a store in which rank 0 publishes both.
 */
#pragma once

#include "api/join/settings.h"
#include "base/seal.h"

struct meeting_point {
    struct key key;
    struct pair_addresses addresses; /* Only meeting_point_find fills these in. */
    bool try_again;                  /* meeting_point_find has failed, but may succeed later. */
};

/* For rank 0: opens `network` to listen at the meeting point, and publishes it in any store. */
bool meeting_point_open(const struct settings *settings, struct network *network,
                        struct meeting_point *point, struct error *error);

/* For rank 0: takes the meeting point out of the store, if there is one. */
void meeting_point_withdraw(const struct settings *settings);

/* For the other ranks: looks the meeting point up once, without waiting for it to appear. */
bool meeting_point_find(const struct settings *settings, struct meeting_point *point,
                        struct error *error);
