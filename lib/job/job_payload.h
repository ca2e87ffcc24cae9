/*
 * Turns a request into what is sent: a source, the preamble that describes it, and what every
 * host's sink is to do. This is the only place that knows which kinds of them a job needs.
 */
#pragma once

#include "files/tree.h"
#include "job/job.h"
#include "payload/sink.h"
#include "payload/source.h"
#include "relay/planner.h"

/* It must be all zeros to begin with. */
struct job_payload {
    struct source *source; /* It has not been opened. */
    struct span preamble;
    struct sink_request sink;
    bool sums_only; /* The sinks compare checksums, and need no data. */
    bool paced;     /* The source or the sinks hold only a few blocks at a time. */
    enum fallback fallback;

    /* The fields above point into these. */
    struct tree tree;
    struct ignore ignore;
    struct buffer sums_to_check;
    struct buffer words;  /* The command's arguments, or the patterns to ignore. */
    struct buffer holder; /* Who runs the job, as the hosts' lock files say it. */
};

/*
 * Reads all that can be read before a host is contacted. It walks the sources, so no other thread
 * may be running. Call job_payload_free even if it fails.
 */
bool job_payload_make(struct job_payload *payload, const struct job_request *request,
                      const struct job_observer *observer, struct error *error);
void job_payload_free(struct job_payload *payload);
