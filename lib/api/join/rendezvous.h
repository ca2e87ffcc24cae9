/*
 * A TCP line from every rank to rank 0. Over it the ranks learn each other's cards and the job's
 * key. It then stays, to ask for calls back and to tell of ranks that are gone. A card is whatever
 * a rank wants all others to know.
 */
#pragma once

#include "api/join/meeting_point.h"
#include "api/support/api_error.h"
#include "links/links.h"

struct rendezvous;

/* Called from the loop, once the meeting is over. */
struct rendezvous_events {
    void (*call_wanted)(void *context, int rank);
    void (*gone)(void *context, int rank, bool left, const char *cause);
    void *context;
};

/* Runs the loop until all ranks have come. */
struct rendezvous *rendezvous_run(struct loop *loop, const struct settings *settings,
                                  struct span card, struct api_error *failure);

/* The events begin with this. */
void rendezvous_subscribe(struct rendezvous *rendezvous, const struct rendezvous_events *events);

struct key rendezvous_job_key(const struct rendezvous *rendezvous);
struct span rendezvous_record(const struct rendezvous *rendezvous, int rank);

/* Asks `rank` to dial this one. */
void rendezvous_request_call(struct rendezvous *rendezvous, int rank);

/* Says that this rank leaves in good order, or with a `cause` that it has failed. */
void rendezvous_leave(struct rendezvous *rendezvous, const char *cause);
void rendezvous_destroy(struct rendezvous *rendezvous);
