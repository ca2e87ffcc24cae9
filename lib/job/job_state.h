/*
 * The launcher's state during a job, shared by job.c (its course), remote.c (one host's),
 * routes.c (how hosts reach each other) and sharing.c (hosts with one DEST).
 * Host ids are the request's indexes plus one.
 */
#pragma once

#include "base/signals.h"
#include "base/stall.h"
#include "control/control.h"
#include "job/job_source.h"
#include "relay/transfer.h"

enum remote_phase {
    REMOTE_LOGGING_IN,
    REMOTE_SETTING_UP,
    REMOTE_WORKING,
    REMOTE_SHARING, /* waits for the host that writes its DEST */
    REMOTE_STAGED,
    REMOTE_COMMITTING,
};

/* A host is at work until its result has a status. It relays for as long as its channel is open. */
struct remote {
    struct job *job;
    host_id id;
    enum remote_phase phase;
    struct host_result *result;
    struct channel channel;
    struct buffer addresses; /* in their wire form */
    struct buffer meeting_point;
    micros heard_at;
    bool dismissed;
    bool is_newcomer; /* it has joined, and the planner has yet to hear of it */
    bool has_findings;
    uint64_t bytes;
    struct buffer trouble; /* the last that it reported */
    bool routed;
    enum transport_kind transport; /* the worst that it has been supplied over */

    host_id writer; /* of its DEST, while it is sharing */
    host_id heir;   /* the sharer that writes in its place */
    bool has_sharers;
    struct buffer mounts;         /* below its DEST, once it has been found to share that */
    struct buffer sharers_mounts; /* those of the hosts that it writes for */
    struct buffer receipt;        /* of what it has written */
    unsigned takeovers;           /* writers that failed before it */

    struct task printing;
    bool is_printing;
    int output_stream;
    struct buffer output;
};

struct job {
    const struct job_request *request;
    const struct job_observer *observer;
    struct job_result *result;
    struct supply supply;
    struct source_status source;
    struct setup setup;

    struct loop *loop;
    struct signals signals;
    struct wakeup news;
    struct timer tick;
    struct timer review;
    struct login_queue *logins;
    struct network network;
    struct links *links;
    struct workers *workers;
    struct workers *background; /* one thread: hashing files, confirming the source, printing */
    struct transfer *transfer;
    struct planner *planner;
    struct remote *remotes; /* by id; the source's has only addresses */

    micros began_at;
    micros now; /* stands still while this process is paused, so that no host is blamed for it */
    micros ticked_at;
    micros pinged_at;
    micros joined_at;
    micros planned_at;
    struct stall_watch disk;
    micros deadline; /* for the agents' leaving, once the job is over */

    size_t connecting; /* these count hosts */
    size_t joined;
    size_t admitted; /* of those that have joined, to the plans */
    size_t pending;
    size_t staged;
    size_t sharing;
    size_t open_channels;

    bool measured_entry; /* these two are round trips */
    bool measured_hop;
    bool commits_together;
    bool confirmed; /* the source was still itself after all had been read */
    bool stopping;
    bool discarding; /* hosts were told to remove their partial copies */
    bool parting;    /* every host has its result */

    struct task hashing;
    bool hashing_failed;
    struct error hashing_error;
    struct task confirming;
    bool confirming_failed;
    struct error confirming_error;

    char landed_as[NAME_MAX + 1]; /* what the first host to succeed called a lone file */
    bool landed_known;
    bool landed_differently;
};

#define FOR_EACH_REMOTE(job, remote)                    \
    for (struct remote * (remote) = (job)->remotes + 1; \
         (remote) <= (job)->remotes + (job)->request->host_count; (remote)++)

static inline const char *host_label(const struct job *job, host_id id)
{
    return id == SOURCE_HOST ? "the launcher" : job->request->hosts[id - 1].label;
}

PRINTF_LIKE(2) void job_detail(const struct job *job, const char *format, ...);

void job_take_report(struct job *job, host_id id, const struct report *report);

/* Ends the job for every host that has not been told to commit. */
void job_stop(struct job *job, const char *reason, bool keep_partial);

/* The launcher's and the planner's callbacks. */
void remote_on_login(void *context, size_t index, int channel);
void remote_on_login_failure(void *context, size_t index, const struct error *cause);
void remote_send_plan(void *context, host_id id, const struct plan *plan);
void remote_give_up(void *context, host_id id);

void remote_set_phase(struct remote *remote, enum remote_phase phase);
void remote_leave_plans(struct remote *remote);
void remote_send_end(struct remote *remote);

void remote_check_silence(struct remote *remote);

static inline bool remote_is_staged(const struct remote *remote)
{
    return remote->phase == REMOTE_STAGED && remote->result->status == HOST_PENDING;
}

/* These do nothing unless it is staged. The second is the commit of a job that starts ranks. */
void remote_commit(struct remote *remote);
void remote_start(struct remote *remote, uint32_t first_rank, struct span variables);

/* Records a failure, unless the host has a result already. */
void remote_fail(struct remote *remote, const char *cause);

/* Tells the agent to tidy up and go. */
void remote_dismiss(struct remote *remote, bool keep_partial);

/* Cuts the host off without a word. */
void remote_drop(struct remote *remote);
void remote_free(struct remote *remote);

/* Opens the launcher's transports, and its peers. */
bool routes_open(struct job *job, struct error *error);

/* Takes a HELLO's addresses, and the messages about links. */
bool routes_take(struct remote *remote, const struct control *message, struct error *error);
void routes_lose(struct remote *remote);

/* Warns if the launcher has had to supply hosts that could not reach each other. */
void routes_warn(const struct job *job);

bool sharing_begin(struct remote *remote, host_id writer, struct span mounts, struct error *error);

/* What goes with a host's order to commit: see `shared` in struct control. */
struct span sharing_commit_bytes(const struct remote *remote);

/* Call it when a host has got its result. */
void sharing_follow(const struct remote *writer);

/* Numbers the ranks of all hosts that are staged, and commits those. */
bool ranks_start(struct job *job, struct error *error);
