/*
 * Pairs inside somebody else's channel. The owner carries packets between tunnels, reliably and in
 * order. A pair keeps about a quarter of a second of its bytes in that channel, so that the
 * owner's own messages overtake the rest.
 */
#pragma once

#include "transport/pair.h"

struct tunnel_carrier {
    /* Copies the packet. False if nothing leads to that end. It must not call this tunnel. */
    bool (*carry)(void *context, uint32_t to, struct span packet);
    void *context;
};

/* It lists no addresses, since only the owner knows which ends can be reached. */
struct transport *tunnel_create(const struct tunnel_carrier *carrier, struct error *error);
struct pair_address tunnel_address(uint32_t end);

/* Takes a packet that end `from` gave its carrier. A malformed one breaks its pair at most. */
void tunnel_deliver(struct transport *transport, uint32_t from, struct span packet);

/* Breaks the pairs with an end that can no longer be reached. */
void tunnel_lose(struct transport *transport, uint32_t end);
