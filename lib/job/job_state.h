/*
 * The launcher's state during a job. The files of this folder share it, and each calls only those
 * below it in this list:
 *
 *   job.c            sets everything up, runs the loop, and gathers the result
 *   course.c         takes the job through its phases
 *   events.c         takes what happens on each host's control channel
 *   sharing.c        follows hosts that share one DEST
 *   ranks.c          starts the ranks of a program
 *   remote.c         keeps one host's phase and result, and sends it orders
 *   job_payload.c    turns the request into a source and a request for the sinks
 *
 * A host's id is its index in the request plus one.
 */
#pragma once

#include "base/signals.h"
#include "base/stall.h"
#include "broadcast/coordinator.h"
#include "broadcast/participant.h"
#include "control/control.h"
#include "job/job_payload.h"
#include "payload/preamble.h"

/* A job's phase only moves forward. It can skip to either of the last two. */
enum job_phase {
    JOB_HASHING,    /* Blocks are being sent, while a worker hashes the source for --write-sums. */
    JOB_SENDING,    /* Blocks are being sent, and no host has been found to have them all. */
    JOB_CONFIRMING, /* All has been read, and a worker checks that the source is still the same. */
    JOB_COMMITTING, /* Hosts are told to commit as they stage, or together once all have. */
    JOB_STOPPING,   /* The job has been cut short. Only commits that had begun go on. */
    JOB_LEAVING,    /* Every host has its result, and the agents are tidying up. */
};

enum remote_phase {
    REMOTE_LOGGING_IN,
    REMOTE_SETTING_UP,
    REMOTE_WORKING,
    REMOTE_SHARING, /* It waits for the host that writes its DEST. */
    REMOTE_STAGED,
    REMOTE_COMMITTING,
    REMOTE_PHASES,
};

/*
 * The launcher's view of one host. A host is *pending* until its result has a status. One that has
 * succeeded goes on relaying for as long as its channel is open.
 */
struct remote {
    struct job *job;
    host_id id;
    enum remote_phase phase;
    struct host_result *result;
    struct channel channel;
    struct buffer rendezvous; /* Where rank 0 could listen on this host. */
    bool dismissed;
    bool has_findings;

    /* These are for hosts that share DEST. */
    host_id writer;              /* The host that writes this one's DEST. */
    host_id successor;           /* The host that writes in this one's place, since it failed. */
    unsigned takeovers;          /* How many writers failed before this one took over. */
    struct buffer mounts;        /* This host's mount points below DEST. */
    struct buffer sharer_mounts; /* The mount points of the hosts that this one writes for. */
    struct buffer receipt;       /* It identifies what this host has written. */

    /* One batch of a command's output is printed at a time. */
    struct task printing;
    bool is_printing;
    int output_stream;
    struct buffer output;
};

struct job {
    const struct job_request *request;
    const struct job_observer *observer;
    struct job_result *result;
    struct job_payload payload;
    struct setup setup;

    struct loop *loop;
    struct signals signals;
    struct wakeup source_changed;
    struct timer tick;
    struct timer review; /* Start it after anything that may let the job go on. */
    struct login_queue *logins;
    struct network network;
    struct links *links;
    micros listing_took; /* The time in which the sources were walked. */
    micros cpu_before;   /* The result of cpu_demand at the first plan, or 0. */
    unsigned threads;    /* The number of `workers`. */
    struct workers *workers;
    struct workers *background; /* One thread, for the source's long tasks and for printing. */
    struct preamble_io io;
    struct coordinator *coordinator;
    struct participant participant;
    struct remote *remotes; /* By id. The first is not used. */

    enum job_phase phase;
    size_t pending[REMOTE_PHASES]; /* The number of pending hosts in each phase; see remote.c. */
    const struct remote *culprit;  /* The first host whose failure must stop the others, or NULL. */
    struct source_status source;
    struct task source_task; /* It runs in JOB_HASHING and JOB_CONFIRMING. */
    bool source_task_failed;
    struct error source_task_error;

    micros began_at;
    micros pinged_at;
    micros deadline; /* When agents that have not left are cut off, or 0. */
    struct stall_detector disk;

    bool any_succeeded;
    char landed_as[NAME_MAX + 1]; /* What the first host to succeed called a lone file. */
    bool landed_differently;      /* Another host gave that file another name. */
};

#define FOR_EACH_REMOTE(job, remote)                    \
    for (struct remote * (remote) = (job)->remotes + 1; \
         (remote) <= (job)->remotes + (job)->request->host_count; (remote)++)

/* The number of hosts that have no result yet. */
static inline size_t job_count_pending(const struct job *job)
{
    size_t count = 0;

    for (size_t phase = 0; phase < REMOTE_PHASES; phase++)
        count += job->pending[phase];
    return count;
}

static inline bool job_is_tunnelled(const struct job_request *request)
{
    return request->network.forced && request->network.kind == TRANSPORT_TUNNEL;
}

/*
 * Whether the launcher must send each block only once, since it may have to go through a cluster's
 * API server. A tree may start with two copies, and so may a host that joins a chain at its head.
 */
static inline bool job_sends_once(const struct job_request *request)
{
    return request->launch.method == LAUNCH_KUBECTL;
}

/* Returns SCHEDULE_KINDS if it is to be chosen. Hosts cannot relay to each other by tunnels. */
static inline enum schedule_kind job_schedule(const struct job_request *request)
{
    return job_is_tunnelled(request)  ? SCHEDULE_SEQUENTIAL
           : request->schedule_forced ? request->schedule
           : job_sends_once(request)  ? SCHEDULE_CHAIN
                                      : SCHEDULE_KINDS;
}

/*
 * Whether hosts on one machine are to supply each other. With --local they stand for separate
 * machines. A limit on sending holds for each agent, so one that served two would pass on half.
 */
static inline bool job_groups_machines(const struct job_request *request)
{
    return !request->launch.local_folder && request->network.send_limit == 0 &&
           job_schedule(request) != SCHEDULE_SEQUENTIAL;
}

/* course.c */

/* Starts the timers and the first phase. Call it once everything else is set up. */
void course_begin(struct job *job);

/* These are callbacks whose context is the job. */
void course_follow_source(void *context);
void course_fail_source(void *context, const struct error *cause);
void course_take_signal(void *context, int number);

/* events.c. These are callbacks whose context is the job. */

void events_take_login(void *context, size_t index, int channel);
void events_take_login_failure(void *context, size_t index, const struct error *cause);
void events_take_silence(void *context, host_id id);
void events_take_give_up(void *context, host_id id, const char *trouble);

/* sharing.c */

/* The host has found that `writer` holds the lock on its DEST. */
bool sharing_begin(struct remote *remote, host_id writer, struct span mounts, struct error *error);

/* The host that now writes this host's DEST, which is itself unless it is sharing. */
struct remote *sharing_writer(struct remote *remote);

/* Moves on the sharing hosts whose writer has got its result. */
void sharing_review(struct job *job);

/* ranks.c */

/* Numbers the ranks of all staged hosts, and orders those hosts to start them. */
bool ranks_start(struct job *job, struct error *error);

/* remote.c */

static inline const char *remote_label(const struct remote *remote)
{
    return remote->job->request->hosts[remote->id - 1].label;
}

/* Returns NULL if the rack is not known. */
static inline const char *remote_rack(const struct remote *remote)
{
    return remote->job->request->hosts[remote->id - 1].rack;
}

static inline bool remote_is_pending(const struct remote *remote, enum remote_phase phase)
{
    return remote->phase == phase && remote->result->status == HOST_PENDING;
}

/* Adds a line about this host to what -v prints. */
PRINTF_LIKE(2) void remote_log(const struct remote *remote, const char *format, ...);

void remote_set_phase(struct remote *remote, enum remote_phase phase);

/* Gives a pending host its result. */
void remote_conclude(struct remote *remote, enum host_status status);

/*
 * Takes the host out of the plans, and records the failure unless the host has a result. What that
 * means for the other hosts is left to the job's next review.
 */
void remote_fail(struct remote *remote, const char *cause);

/* Tells a working host the payload's size, if that is known. */
void remote_send_end(struct remote *remote);

/* Orders a staged host to commit. It fills in the order's `shared`. */
void remote_commit(struct remote *remote, struct commit_order order);

/* Tells the agent to tidy up and go, or cancels its login. */
void remote_dismiss(struct remote *remote, bool keep_partial);

/* Closes the channel and ends the login, without a word to the agent. */
void remote_drop(struct remote *remote);

/* Ends the links that ran through the host's channel, which has closed. */
void remote_close_tunnels(const struct remote *remote);
void remote_free(struct remote *remote);
