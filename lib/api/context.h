/* What the parts of the library share. Once the rank has joined, all of it is under the lock. */
#pragma once

#include "api/lines.h"
#include "api/meeting.h"
#include "api/progress.h"

struct relaycp_context {
    int rank;
    int size;
    int local_rank;
    int *machines; /* for each rank, the lowest on the same machine */
    micros timeout;
    uint64_t link_rate;
    bool encrypt;
    char description[400];
    struct key key;

    struct loop *loop;
    struct network network;
    struct meeting *meeting;
    struct links *links;
    struct progress progress;
    struct verdict failure; /* once set, it is the result of everything */

    struct lines *lines;
    struct mail *mail;
    struct bulk *bulk;
    struct groups *groups;
    LIST_HEAD(, relaycp_region) regions;
    uint32_t collective_calls;
};

static inline bool context_has_failed(const relaycp_context *context)
{
    return context->failure.status != RELAYCP_OK;
}

/* What is pending ends in the loop's next turn. The first cause wins. */
void context_fail(relaycp_context *context, const struct verdict *cause);

/* Fails it with "rank `rank` has not `deed` in `patience`". */
void context_time_out(relaycp_context *context, int rank, const char *deed, micros patience);

/* Gives the peers the addresses of `rank`. If that fails, so does the context. */
bool context_introduce(relaycp_context *context, int rank);

bool context_check_rank(const relaycp_context *context, int rank, struct verdict *verdict);
