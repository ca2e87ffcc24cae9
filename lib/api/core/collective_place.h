/*
 * Where a rank is in the series of calls that all ranks make together. Heartbeats carry it, so that
 * a rank which waits for another can see that the other is doing something else.
 */
#pragma once

#include "api/support/api_error.h"
#include "base/wire.h"

/* The values are part of the wire format. */
enum collective_kind {
    COLLECTIVE_NONE,
    COLLECTIVE_GATHER, /* A barrier or an allgather. */
    COLLECTIVE_BROADCAST,
};

/* All zeros is the place of a rank that has just joined. */
struct collective_place {
    uint32_t number; /* That of the call which the rank is in, or else of its next call. */
    enum collective_kind kind;
    int root; /* It is 0 unless the call is a broadcast. */
};

void collective_place_put(struct buffer *buffer, struct collective_place place);
struct collective_place collective_place_get(struct reader *reader);

/* Whether the call with that number has ended. Numbers wrap around. */
bool collective_place_is_past(struct collective_place place, uint32_t number);

/* Fails with RELAYCP_INVALID if `other` will send nothing more for the call that `self` is in. */
bool collective_place_check(int self, struct collective_place mine, int other,
                            struct collective_place theirs, struct api_error *failure);
