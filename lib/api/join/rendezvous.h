/*
 * The rendezvous, where the ranks first find each other. Every rank opens a duplex link over TCP to
 * rank 0 and hands in a record, whose bytes mean nothing here. Once all have, rank 0 sends each of
 * them the job's key and all the records.
 *
 * The links to rank 0 then stay open. Over them a rank asks another, which it cannot reach, to dial
 * it instead, and all ranks hear of those that are gone.
 */
#pragma once

#include "api/join/meeting_point.h"
#include "api/support/api_error.h"
#include "links/links.h"

struct rendezvous;

/* These are called from the loop, after rendezvous_run has returned. */
struct rendezvous_events {
    /* `rank` asks this rank to dial it. */
    void (*call_wanted)(void *context, int rank);
    /* `rank` has left in good order, or else has died of `cause`. */
    void (*gone)(void *context, int rank, bool left, const char *cause);
    void *context;
};

/* Runs the loop until this rank has the records of all ranks. `record` must not be empty. */
struct rendezvous *rendezvous_run(struct loop *loop, const struct settings *settings,
                                  struct span record, struct api_error *failure);
void rendezvous_destroy(struct rendezvous *rendezvous);

/* Starts the events. Ranks that are gone already are reported from inside this call. */
void rendezvous_subscribe(struct rendezvous *rendezvous, const struct rendezvous_events *events);

/* Returns the key that rank 0 has made for this job. */
struct key rendezvous_job_key(const struct rendezvous *rendezvous);

/* Returns the record of `rank`, which lasts as long as the rendezvous. */
struct span rendezvous_record(const struct rendezvous *rendezvous, int rank);

/* Asks `rank`, by way of rank 0, to dial this rank. */
void rendezvous_request_call(struct rendezvous *rendezvous, int rank);

/* Announces that this rank leaves in good order or, if there is a `cause`, that it has failed. */
void rendezvous_leave(struct rendezvous *rendezvous, const char *cause);
