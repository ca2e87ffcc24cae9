/* A meeting point that a host keeps free, in case rank 0 is started there. */
#pragma once

#include "transport/pair.h"

struct rendezvous_port {
    int holder;      /* a socket that has the port but does not listen, or -1 */
    char point[960]; /* as in RELAYCP_MEET */
};

/* Of a range of ports it is the highest, which the ranks are not given. */
bool rendezvous_port_reserve(struct rendezvous_port *rendezvous_port,
                             const struct transport_options *options, struct error *error);
