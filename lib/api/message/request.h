/*
 * A request: one send or receive of a message between two ranks. This file has what the outbox, the
 * inbox and the movers of data all need: its state, the queue that it waits in, and its end.
 */
#pragma once

#include "api/core/context.h"
#include "base/memory.h"

/*
 * Messages match only within one tag space. Each space also has its own credit, so that messages
 * which nobody receives cannot hold up a barrier. The values are part of the wire format.
 */
enum tag_space {
    TAG_SPACE_USER,
    TAG_SPACE_BINDING, /* The tag is the number given to relaycp_bind. */
    TAG_SPACE_COLLECTIVE,
    TAG_SPACE_ROLL_CALL, /* Its data is always in the envelope, and it goes on after a death. */
    TAG_SPACES,
};

/* In these spaces, a tag's operation is the number of a collective call. */
static inline bool tag_space_is_collective(enum tag_space space)
{
    return space == TAG_SPACE_COLLECTIVE || space == TAG_SPACE_ROLL_CALL;
}

/* How a message's data travels. The values are part of the wire format. */
enum send_mode {
    SEND_INLINE, /* Inside its envelope. */
    SEND_EAGER,  /* Inside its envelope too, but the send ends only when it has been received. */
    SEND_SEALED, /* In bulk, encrypted. */
    SEND_CLEAR,  /* In bulk, checked but not encrypted. */
    SEND_REMOTE_WRITE, /* In bulk, straight from one registered region into another. */
    SEND_MODES,
};

static inline bool send_mode_is_in_envelope(enum send_mode mode)
{
    return mode <= SEND_EAGER;
}

enum request_state {
    REQUEST_SENDING,
    REQUEST_POSTED,   /* A receive that has not matched a message yet. */
    REQUEST_FETCHING, /* A receive whose data is arriving in bulk. */
    REQUEST_ENDED,
};

struct relaycp_request {
    relaycp_context *context;
    enum request_state state;
    enum tag_space space;
    relaycp_message message; /* Until a receive matches, this has the rank and tag that it wants. */
    size_t room;             /* The length of the longest message that it can take. */
    bool owns_data;          /* The library has allocated `message.data`, and must free it. */
    struct user_memory *buffer;  /* The memory at `message.data`. It is NULL until there is some. */
    const struct memory *memory; /* The registered memory that holds the data, or NULL. */
    bool follows_progress;       /* Its wait does not time out while its rank makes progress. */

    /* These fields are used only for a message that is not inline. */
    uint64_t serial; /* The sender's number for the offer. */
    enum send_mode mode;
    bool is_in_transfer; /* Workers may be using its buffer, so only bulk.c may end it. */
    bool released;       /* The receiver needs nothing more from this send. */

    /* And these only for one that travels by remote writes. */
    size_t asked;            /* The bytes that a receive has asked for. */
    size_t arrived;          /* The bytes that a receive has got intact. */
    unsigned damaged;        /* The pieces in a row that a receive has got damaged. */
    unsigned pending_writes; /* The remote writes that still read a send's buffer. */

    const struct api_error *failure; /* The result once the request has ended; NULL is success. */
    struct request_queue *queue;     /* The queue that the request waits in, or NULL. */
    TAILQ_ENTRY(relaycp_request) in_queue;
    LIST_ENTRY(relaycp_request) in_context;

    size_t source_count; /* This is 0 unless the request receives from a set of several ranks. */
    int sources[];       /* The ranks to receive from, in ascending order. */
};

/* What a send or a receive is to do. */
struct request_args {
    bool sends;
    enum tag_space space;
    const int *ranks; /* A send has one rank. For a receive, NULL means any rank. */
    int count;
    uint64_t tag;
    const void *buffer;
    size_t offset;
    size_t length;
    const struct memory *memory; /* The registered memory that holds the buffer, or NULL. */
    bool follows_progress;       /* See struct relaycp_request. That of a send is always set. */
    size_t allocation_max; /* Unless it is 0, a receive of any size takes no longer message. */
};

/* Checks `args`, and makes a request that is in no list yet. Only this call needs no lock. */
relaycp_request *request_create(relaycp_context *context, const struct request_args *args,
                                struct api_error *failure);

/* Takes the request out of the context's list, and frees it. */
void request_destroy(relaycp_request *request);

/* Whether the request's data can be the source or the target of a remote write. */
bool request_allows_remote_write(const relaycp_request *request);

/* Tells whether a posted receive takes messages from `rank`. */
bool request_accepts_rank(const relaycp_request *request, int rank);

/* Takes the request out of its queue, and puts it last in `queue` unless that is NULL. */
void request_move(relaycp_request *request, struct request_queue *queue);

/* Ends the request and wakes its waiter. `failure` is NULL for success, or outlasts the request. */
void request_end(relaycp_request *request, const struct api_error *failure);

/* Returns why the request can never succeed, or NULL if it still can. */
const struct api_error *request_obstacle(const relaycp_request *request);

/* Ends the request if it has an obstacle and is in no transfer, and tells whether it did so. */
bool request_end_if_hopeless(relaycp_request *request);

/* Ends every request of the context that has an obstacle. */
void request_end_all_hopeless(relaycp_context *context);
