/*
 * A splicer sends bytes to a socket without copying them. It passes references to their pages
 * through a pipe, with vmsplice and splice. The kernel reads the pages when it transmits them, and
 * again if it has to retransmit, so they must not change until the other end has read them.
 *
 * MSG_ZEROCOPY would say when that is, but it needs Linux 4.14, counts against the limit on locked
 * memory, and copies after all between two processes of one machine.
 */
#pragma once

#include <stdbool.h>
#include <sys/queue.h>
#include <sys/types.h>

#include "base/clock.h"
#include "base/wire.h"

struct splicer;

/* The splicers of one transport, which its connections use in turn. All zeros is an empty set. */
struct splicers {
    SLIST_HEAD(, splicer) idle;
    unsigned count;  /* This includes those that are in use. */
    bool is_refused; /* The system does not allow splicing, as in some containers. */
    micros slow_end; /* When a slow link would be done with the bytes that have been offered. */
};

/*
 * Whether a send of so many bytes is worth a splicer. It is if it is large, and such sends have
 * been going faster than a slow link would take them. So call it for each send that could be
 * spliced.
 */
bool splicers_would_pay(struct splicers *splicers, size_t bytes, micros now);

/* Returns NULL if there is none to be had, and then the caller copies the bytes as usual. */
struct splicer *splicers_take(struct splicers *splicers);

/* Accepts NULL, and a splicer that has been stopped in the middle of its bytes. */
void splicers_put_back(struct splicers *splicers, struct splicer *splicer);

/* All must have been put back. */
void splicers_free(struct splicers *splicers);

/*
 * Works like send(2) on a socket that does not block. After a short send, the next call must be for
 * the rest of the same bytes. `has_more` works as MSG_MORE. The calling thread must block SIGPIPE.
 */
ssize_t splicer_send(struct splicer *splicer, int socket, struct span bytes, bool has_more);
