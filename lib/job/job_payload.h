/*
 * Turns a request into what is sent: a source, the preamble that describes it, and what every
 * host's sink is to do. This is the only place that knows which kinds of them a job needs.
 */
#pragma once

#include "fetch/objects.h"
#include "files/survey.h"
#include "job/job.h"
#include "payload/sink.h"
#include "payload/source.h"
#include "relay/planner.h"

/*
 * It must be all zeros to begin with. Where hosts have the files, the source here has no blocks,
 * and the sizes and the preamble are filled in once the hosts have made the survey.
 */
struct job_payload {
    struct source *source; /* It has not been opened. */
    uint64_t size;         /* In bytes, or SIZE_UNKNOWN. */
    struct span preamble;  /* It has only a length if the source is a host. */
    uint32_t appendix_length;
    struct sink_request sink;
    bool is_lone;   /* One file or a stream is sent, and no folder. */
    bool sums_only; /* The sinks compare checksums, and need no data. */
    bool paced;     /* The source or the sinks hold only a few blocks at a time. */
    enum fallback fallback;
    enum origin_kind origins;

    /* The fields above point into these. */
    struct survey survey;
    struct objects objects; /* The files at a URL. */
    struct buffer paths;
    struct buffer listed_names;  /* Strings: the names that hosts look at in a repair by --sums. */
    struct buffer sums_to_check; /* The lines of either kind of --sums. */
    struct buffer words;         /* The command's arguments. */
    struct buffer holder;        /* Who runs the job, as the hosts' lock files say it. */
};

/* Whether the files are on hosts, so that those have to be asked what the payload is. */
static inline bool job_surveys_hosts(const struct job_request *request)
{
    return request->source_host || job_merges_lists(request->kind);
}

/*
 * Reads all that can be read before a host is contacted. It walks the sources, so no other thread
 * may be running. Call job_payload_free even if it fails.
 */
bool job_payload_make(struct job_payload *payload, const struct job_request *request,
                      const struct job_observer *observer, struct error *error);

/*
 * Sets the length of the manifest, and all that follows from that: an archive has one only if its
 * members travel as files. A source on a host calls for this and the next, after its survey.
 */
void job_payload_set_manifest(struct job_payload *payload, const struct job_request *request,
                              uint32_t manifest_length);

/* Warns of options that have no effect on this kind of payload. */
void job_payload_warn_of_options(const struct job_payload *payload,
                                 const struct job_request *request,
                                 const struct job_observer *observer);

/*
 * Fails unless the sums that the source has computed match those of `push --sums`, if it is given.
 */
bool job_payload_check_sums(const struct job_payload *payload, const struct job_request *request,
                            const struct job_observer *observer, struct error *error);

void job_payload_free(struct job_payload *payload);
