/*
 * A TCP line from every rank to rank 0. Over it the ranks learn each other's cards and the job's
 * key. It then stays, to ask for calls back and to tell of ranks that are gone. A card is whatever
 * a rank wants all others to know.
 */
#pragma once

#include "api/rendezvous.h"
#include "api/verdict.h"
#include "links/links.h"

struct meeting;

/* Called from the loop, once the meeting is over. */
struct meeting_events {
    void (*call_wanted)(void *context, int rank);
    void (*gone)(void *context, int rank, bool left, const char *cause);
    void *context;
};

/* Runs the loop until all ranks have come. */
struct meeting *meeting_hold(struct loop *loop, const struct settings *settings, struct span card,
                             struct verdict *verdict);

/* The events begin with this. */
void meeting_follow(struct meeting *meeting, const struct meeting_events *events);

struct key meeting_job_key(const struct meeting *meeting);
struct span meeting_card(const struct meeting *meeting, int rank);

/* Asks `rank` to dial this one. */
void meeting_request_call(struct meeting *meeting, int rank);

/* Says that this rank leaves in good order, or with a `cause` that it has failed. */
void meeting_say_farewell(struct meeting *meeting, const char *cause);
void meeting_destroy(struct meeting *meeting);
