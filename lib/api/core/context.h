/*
 * The context: the state that messages and groups share, and its failure. Once the rank has joined,
 * whatever changes in a context is guarded by progress_lock.
 */
#pragma once

#include "api/core/peers.h"
#include "api/memory/message_list.h"

TAILQ_HEAD(request_queue, relaycp_request);

struct relaycp_context {
    int rank;
    int size;
    int local_rank;
    int *machines;        /* For each rank, the lowest rank on the same machine. */
    micros timeout;       /* How long a wait may make no progress. */
    micros silence_limit; /* The same for a rank that shows no sign of life. It is at most
                             `timeout`. */
    uint64_t link_rate;   /* The speed of the network in bytes a second, or 0 if unknown. */
    unsigned threads;     /* The number of workers, or 0 to have it chosen. */
    uint64_t memory;      /* See struct workload. */
    bool encrypt;
    char description[400];
    struct key key; /* The job's key, which is the same in all ranks. */

    struct loop *loop;
    struct network network;
    struct rendezvous *rendezvous;
    struct peers *peers;
    struct links *links; /* The links that `peers` owns, which also carry the groups' blocks. */
    struct progress progress;
    struct watch abort;      /* It watches the caller's `abort_fd`. */
    struct workers *workers; /* They are started for the first transfer. */
    struct staging staging;
    struct api_error failure; /* Once this is set, it is the result of every operation. */

    /* The state of the layers above, which lifecycle.c creates and frees. */
    struct outbox *outbox;
    struct inbox *inbox;
    struct bulk *bulk;
    struct groups *groups;
    LIST_HEAD(, relaycp_request) requests; /* Every request that the caller has not collected. */
    struct request_queue written_receives; /* The receives that remote writes are filling. */
    LIST_HEAD(, relaycp_region) regions;
    struct collective_place collective;
    struct api_error disagreement; /* Why a receive of the latest collective call was given up. */
    uint64_t first_lost_call;      /* No barrier or allgather from this one on can succeed. */
    struct api_error collective_loss; /* Why, as another rank has told. */
};

static inline bool context_has_failed(const relaycp_context *context)
{
    return context->failure.status != RELAYCP_OK;
}

static inline bool context_shares_machine(const relaycp_context *context, int rank)
{
    return context->machines[rank] == context->machines[context->rank];
}

/*
 * Fails the context for good, and tells the other ranks. Pending operations end in the loop's next
 * turn. Only the first cause is kept.
 */
void context_fail(relaycp_context *context, const struct api_error *cause);

/*
 * Whether a wait for `rank` that has made no progress for the time `stalled` is to end before the
 * timeout, since that rank is silent. `rank` may be RELAYCP_ANY_RANK.
 */
bool context_gives_up_on(const relaycp_context *context, int rank, micros stalled);

/* Fails the context with "rank RANK has not ACTION in TIMEOUT". `rank` may be RELAYCP_ANY_RANK. */
void context_time_out(relaycp_context *context, int rank, const char *action, micros timeout);

/* Starts `workers`, unless that has been done. */
bool context_start_workers(relaycp_context *context, struct error *error);

/* Returns the id of the rank's rack. */
uint64_t context_rack_of(const relaycp_context *context, int rank);

/* Fails with RELAYCP_INVALID unless the job has such a rank. */
bool context_check_rank(const relaycp_context *context, int rank, struct api_error *failure);
