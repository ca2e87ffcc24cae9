/*
 * A transport whose pairs run inside its owner's own channels, such as the control channels. The
 * owner numbers the ends, and carries packets between their tunnels reliably and in order. A pair
 * keeps only about a quarter of a second of its bytes in a channel, so that the owner's own
 * messages are not held up for longer.
 */
#pragma once

#include "transport/pair.h"

struct tunnel_carrier {
    /*
     * Sends a copy of the packet, or returns false if no channel leads to that end. It must not
     * call this tunnel.
     */
    bool (*carry)(void *context, uint32_t to, struct span packet);
    void *context;
};

/* The transport lists no addresses, since only the owner knows which ends can be reached. */
struct transport *tunnel_create(const struct tunnel_carrier *carrier, struct error *error);
struct pair_address tunnel_address(uint32_t end);

/* Takes a packet that end `from` gave its carrier. A malformed one breaks its pair at most. */
void tunnel_deliver(struct transport *transport, uint32_t from, struct span packet);

/* Breaks the pairs with an end that can no longer be reached. */
void tunnel_lose(struct transport *transport, uint32_t end);
