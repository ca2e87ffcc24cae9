/* The ports that a host keeps free for the ranks to meet at, in case rank 0 is started there. */
#pragma once

#include "transport/pair.h"

struct rendezvous_port {
    int holder;      /* A socket that is bound to the port but does not listen, or -1. */
    char point[960]; /* The host's addresses with that port, in the form of RELAYCP_MEET. */

    /* Likewise for torch.distributed, which takes only one address. */
    int torch_holder;
    uint16_t torch_port;
    char torch_address[64];
};

/* The initialiser for one that holds nothing yet. */
#define RENDEZVOUS_PORT_NONE             \
    {                                    \
        .holder = -1, .torch_holder = -1 \
    }

/*
 * Holds any free port. If the options limit ports to a range, it takes the highest of those without
 * holding it, since the ranks are not given that one for their links.
 */
bool rendezvous_port_reserve(struct rendezvous_port *self, const struct transport_options *options,
                             struct error *error);
void rendezvous_port_release(struct rendezvous_port *self);
