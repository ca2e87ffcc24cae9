/*
 * Messages between ranks: request.c, outbox.c and inbox.c.
 *
 * Each message travels as an envelope. A small one has its data inside. Any other is only offered,
 * and fetched in bulk once a receive has matched it. Envelopes that nobody has received cost their
 * sender credit, so they are bounded.
 */
#pragma once

#include "api/core/context.h"
#include "base/memory.h"

enum {
    CREDIT = 512 * 1024, /* bytes, for each rank and lane */
    ENVELOPE_COST = 64,  /* besides any data inside */
    MAIL_BUCKETS = 1024,
};

/* Each has its own tags and credit, so that unreceived messages cannot hold up a barrier. */
enum lane {
    LANE_USER,
    LANE_SLOT,
    LANE_COLLECTIVE,
    LANES,
};

/* How a message's data travels. The values are fixed. */
enum carriage {
    CARRIAGE_ENCLOSED,
    CARRIAGE_SEALED,
    CARRIAGE_CLEAR,
    CARRIAGE_WRITABLE, /* clear, and from registered memory */
    CARRIAGES,
};

enum request_state {
    REQUEST_SENDING,
    REQUEST_POSTED, /* a receive that has no message yet */
    REQUEST_FETCHING,
    REQUEST_ENDED,
};

TAILQ_HEAD(request_queue, relaycp_request);

struct relaycp_request {
    relaycp_context *context;
    enum request_state state;
    enum lane lane;
    relaycp_message message; /* of a posted receive: what it wants, and its room */
    size_t room;
    int *sources; /* if the rank is "any": which, in ascending order, or NULL */
    int source_count;
    bool owns_data;
    const struct memory *memory; /* if the data is registered */

    /* In bulk. */
    uint64_t serial;
    enum carriage carriage;
    size_t asked; /* these two count a receive's bytes */
    size_t arrived;
    unsigned writes_out; /* a send ends once it is taken and has no writes out */
    bool taken;
    micros moved_at;

    const struct api_error *failure;
    struct request_queue *queue;
    TAILQ_ENTRY(relaycp_request) in_queue;
    LIST_ENTRY(relaycp_request) in_context;
};

struct envelope {
    int rank;
    enum lane lane;
    enum carriage carriage;
    uint64_t tag;
    size_t length;
    uint64_t serial; /* of an offer */
    TAILQ_ENTRY(envelope) link;
    LIST_ENTRY(envelope) among_offers;
    uint8_t data[];
};

/* What is under way between this rank and one other. */
struct correspondent {
    struct request_queue held[LANES]; /* sends that wait for credit */
    size_t spent[LANES];              /* credit that this rank has used up */
    size_t owed[LANES];               /* credit to give back */
    struct request_queue offered;     /* sends that wait to be fetched */
    micros took_at;                   /* when it last took something of this rank's */
};

struct bucket {
    TAILQ_HEAD(, envelope) envelopes;
    struct request_queue receives;
};

struct mail {
    struct correspondent *by_rank;
    struct bucket buckets[MAIL_BUCKETS]; /* by tag */
    LIST_HEAD(, envelope) offers;
    LIST_HEAD(, relaycp_request) requests;
    uint64_t last_serial;
};

/* What a send or a receive is to do. */
struct errand {
    bool sends;
    enum lane lane;
    const int *ranks; /* one for a send; NULL for any */
    int count;
    uint64_t tag;
    const void *buffer;
    size_t offset;
    size_t length;
    const struct memory *memory;
};

/* Call mail_destroy even if this fails. */
bool mail_create(relaycp_context *context, struct error *error);
void mail_destroy(relaycp_context *context);

/* Checks the errand and starts it, for a caller of the library. It takes the lock. */
relaycp_status request_start(relaycp_context *context, const struct errand *errand,
                             relaycp_request **request);

/* Takes it out of its queue, and puts it last in `queue` unless that is NULL. */
void request_move(relaycp_request *request, struct request_queue *queue);

/* `failure` is NULL, or outlasts the request. */
void request_end(relaycp_request *request, const struct api_error *failure);

/* Why it can never succeed, or NULL. requests_review ends all those. */
const struct api_error *request_obstacle(const relaycp_request *request);
void requests_review(relaycp_context *context);

/* For qsort and bsearch. */
int compare_ranks(const void *left, const void *right);

/* For request_end. The text is made from the request. */
extern const struct api_error too_small;

void outbox_post(relaycp_request *request);
bool outbox_take_credit(relaycp_context *context, int rank, struct reader *packet);

void inbox_post(relaycp_request *request);
bool inbox_take_envelope(relaycp_context *context, int rank, struct reader *packet);

/* Drops the offers of collective calls that have been given up. */
void inbox_review(relaycp_context *context);
