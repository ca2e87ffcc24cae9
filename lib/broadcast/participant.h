/*
 * One host's side of a broadcast, the source's included. It runs the host's transfer as the
 * coordinator's messages say, and tells the coordinator how that is going. Its owner carries the
 * messages, and feeds the transfer through the calls in relay/transfer.h.
 */
#pragma once

#include "relay/transfer.h"

struct participant {
    /* The owner sets these before participant_start. */
    host_id host_count;                               /* All ids are below this. */
    void (*send)(void *context, struct span message); /* It takes a message to the coordinator. */

    /*
     * Gives the links the addresses of a host that is about to be dialled. It is NULL where the
     * coordinator sends the addresses.
     */
    bool (*introduce)(void *context, host_id host, struct error *error);
    void (*planned)(void *context, const struct plan *plan); /* It hears of plans, unless NULL. */

    struct transfer *transfer; /* The owner destroys it. */
    micros first_plan_at;      /* When the first plan came, or 0. */

    /* The rest is private. */
    bool has_reported_early;
    struct link_observer observer;
    struct transfer_config config;
};

/* Creates the transfer. The callbacks above get the context of `config`. */
bool participant_start(struct participant *participant, struct transfer_config config,
                       struct error *error);

/* Takes a message from the coordinator. */
bool participant_receive(struct participant *participant, struct span bytes, struct error *error);

/* Call it at every interval. `unread` bytes have been written, but still wait for their reader. */
void participant_report(struct participant *participant, uint64_t unread);

/*
 * Call it as blocks are written. It reports once the first few are, since the planner learns from
 * that which hosts hold the payload already, and until then the source may be sending in vain.
 */
void participant_report_early(struct participant *participant);
