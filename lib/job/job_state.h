/*
 * The launcher's state during a job. The files of this folder share it, and each calls only those
 * below it in this list:
 *
 *   job.c            runs the loop for each pass, and gathers the result
 *   job_transfer.c   sets up the broadcast, and the launcher's own part in it
 *   course.c         takes the job through its phases
 *   events.c         takes what happens on each host's control channel
 *   census.c         collects the hosts' surveys, and merges their listings
 *   loans.c          borrows from a host what a download's source is asked for, and that host holds
 *   holdings.c       learns what hosts hold of a download, before that begins
 *   mismatches.c     judges downloaded files that lack their published hashes
 *   sharing.c        follows hosts that share one DEST
 *   ranks.c          starts the ranks of a program
 *   remote.c         keeps one host's phase and result, and sends it orders
 *   job_payload.c    turns the request into a source and a request for the sinks
 *
 * A host's id is its index in the request plus one. A job may have one *extra* host after those: a
 * source that is not listed, or the agent on this machine that receives a gather.
 *
 * If an origin of merged lists is lost, the payload is no longer the same. The job then begins
 * another *pass* with the hosts that are left, which resumes their partial copies. All of `struct
 * job` is made anew for it. Only the request, the result and job.c's `struct run` last.
 */
#pragma once

#include "base/signals.h"
#include "base/stall.h"
#include "broadcast/coordinator.h"
#include "broadcast/participant.h"
#include "control/control.h"
#include "files/file_id.h"
#include "files/merge/merge.h"
#include "job/job_payload.h"
#include "payload/preamble.h"

/* A job's phase only moves forward. It can skip to either of the last two. */
enum job_phase {
    JOB_SURVEYING,  /* Hosts that have the files are looking at them. */
    JOB_HASHING,    /* Blocks are being sent, while a worker hashes the source for --write-sums. */
    JOB_SENDING,    /* Blocks are being sent, and no host has been found to have them all. */
    JOB_CONFIRMING, /* Each origin checks that its files are still the same. */
    JOB_COMMITTING, /* Hosts are told to commit as they stage, or together once all have. */
    JOB_STOPPING,   /* The job has been cut short. Only commits that had begun go on. */
    JOB_LEAVING,    /* Every host has its result, and the agents are tidying up. */
};

enum remote_phase {
    REMOTE_LOGGING_IN,
    REMOTE_SURVEYING, /* It is making its survey, or sending its listing. */
    REMOTE_WAITING,   /* It waits for other hosts' surveys. */
    REMOTE_SETTING_UP,
    REMOTE_SERVING, /* It receives nothing, and is done when those that do are. */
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
    const struct host *host;
    struct login_queue *logins; /* It is NULL if the host failed in an earlier pass. */
    size_t login;               /* Its index there. */
    enum remote_phase phase;
    struct host_result *result;
    struct channel channel;
    struct buffer rendezvous;    /* Where rank 0 could listen on this host. */
    struct buffer torch_meeting; /* Strings: the same for torch.distributed, as its variables. */
    bool dismissed;
    bool differs;
    bool is_stopped; /* It has failed only because the job was stopped. */
    struct buffer attachment;
    uint64_t attachment_max; /* The longest attachment that it may send at present. */
    bool owes_listing;       /* It has been asked for its listing, which has yet to come. */

    bool receives;
    bool is_origin; /* It has blocks that no other host can read, and so outlasts its own copy. */
    bool is_lost;   /* It has failed as a whole, and not just its copy. */
    bool is_confirming;
    struct share share;
    size_t range;           /* A fixed origin's index among the job's `origins`. */
    struct checksum digest; /* That of what it has staged. */

    /* These are for hosts that share DEST. */
    host_id writer;              /* The host that writes this one's DEST. */
    host_id successor;           /* The host that writes in this one's place, since it failed. */
    unsigned takeovers;          /* How many writers failed before this one took over. */
    struct buffer mounts;        /* This host's mount points below DEST. */
    struct buffer sharer_mounts; /* The mount points of the hosts that this one writes for. */
    struct buffer receipt;       /* It identifies what this host has written. */

    /* These are for a download. */
    struct ranges held;       /* The extents that it can lend. */
    struct ranges mismatches; /* The entries that lack their hashes. */
    struct task judging;
    struct error *verdict; /* It is NULL unless there are mismatches. */
    bool has_told_holdings;
    bool is_excused; /* Its mismatches were only with ETags that are no hashes after all. */

    /* One batch of a command's output is printed at a time. */
    bool is_printing;
    struct task printing;
    struct job_output batch; /* Its lines are in `output`. */
    struct buffer output;
};

/* A listing that one or more hosts have. Only one of them has to send it. */
struct census_entry {
    struct checksum sum;
    uint64_t length;
    uint64_t data_bytes; /* The size of the files that it lists. */
    host_id sender;      /* The host that has been asked for it in this pass, or 0. */
    bool has_arrived;
};

/* What the hosts have listed. It outlasts a pass, since what a lost host had still counts. */
struct census {
    ARRAY(struct census_entry) entries;
    ARRAY(struct listing) listings; /* One for each entry. */
    struct lookup index;            /* It finds an entry by its sum. */
    uint32_t *listing_of;           /* By the host's index, or NO_LISTING. */
    struct file_id *copy_ids;       /* By the host's index. `kind` is 0 if it has no copy. */
    bool tries_md5;                 /* A line of the checksum file has not matched as XXH128. */
    struct shortlist shortlist;     /* The payload's `listed_names`, once a link has been met. */
};

/* What the hosts hold of a download. */
struct holdings {
    bool is_awaited;       /* The source has yet to begin. */
    micros heard_at;       /* When a host last said what it holds, or that it soon will. */
    struct ranges extents; /* Those that any host holds. */
    struct buffer blocks;  /* Those of which anything was held when the source began. */
};

enum loan_state {
    LOAN_FREE,
    LOAN_WANTED, /* A worker waits, and the loop has yet to ask a host. */
    LOAN_ASKED,
    LOAN_SETTLED, /* `count` extents have been filled. */
};

struct loan {
    enum loan_state state;
    uint64_t first;
    const struct extent *extents; /* They are the worker's, and their rooms follow each other. */
    uint32_t count;
    struct remote *lender;
    micros asked_at;
};

/* The loop shares these with the workers. */
struct loans {
    struct wakeup wanted;
    pthread_mutex_t lock; /* It guards the fields below it. */
    pthread_cond_t changed;
    struct loan items[LOANS_MAX];
    bool is_closed;
};

struct job {
    const struct job_request *request;
    const struct job_observer *observer;
    struct job_result *result;
    struct job_payload *payload;
    struct setup setup;

    struct loop *loop;

    struct wakeup *source_changed;
    struct timer tick;
    struct timer review;   /* Start it after anything that may let the job go on. */
    struct timer surveyed; /* It sets up the transfer, once the payload is known. */
    struct login_queue *logins;
    struct host *login_hosts; /* The hosts of that queue, whose strings are the request's. */
    host_id *login_ids;
    struct login_queue *extra_login;
    struct network network;
    struct links *links;
    micros listing_took; /* The time in which the sources were walked. */
    micros cpu_before;   /* The result of cpu_demand at the first plan, or 0. */
    bool only_tunnels;   /* This machine lacks the interface that the hosts are to use. */
    unsigned threads;    /* The number of `workers`. */
    struct workers *workers;
    struct workers *background; /* One thread, for the source's long tasks and for printing. */
    struct preamble_io io;
    struct coordinator *coordinator;
    struct participant participant;
    struct remote *remotes; /* By id. The first is not used. */
    size_t remote_count;
    struct remote *source_remote; /* The host that is the source, or NULL. */
    struct remote *gatherer;      /* The agent that receives a gather, or NULL. */
    uint32_t *ring;               /* The listed hosts' indices, in the order of the broadcast. */

    struct census *census;
    uint64_t link_rate;      /* The bytes a second that an origin's links carry, or 0. */
    struct buffer offer_ids; /* The ids of the paths that hosts offer to a gather. */
    struct merge merge;
    struct origins origins; /* Their blocks count from the first after the preamble. */

    struct holdings holdings;
    struct loans loans;
    uint64_t attachment_max; /* The longest attachment that any host may send at any time. */
    struct error refusal;    /* Why a download that hosts have staged is not to be committed. */
    bool keeps_partial;      /* The source has failed, but the next job can go on from there. */

    enum job_phase phase;
    bool is_surveyed;
    bool has_staged;               /* Some host has. */
    bool has_committed;            /* Some host has been told to. */
    size_t pending[REMOTE_PHASES]; /* The number of pending hosts in each phase; see remote.c. */
    const struct remote *culprit;  /* The first host whose failure must stop the others, or NULL. */
    const struct remote *lost_origin; /* The first origin that was lost, or NULL. */
    struct error loss;                /* Why. */
    micros lost_at;
    bool has_faulty_origin; /* One has said that its files changed, or cannot be read. */
    bool needs_another_pass;

    struct source_status source;
    size_t unconfirmed;      /* The origins among the hosts that have yet to confirm. */
    struct checksum digest;  /* What every host's must be, where hosts are origins. */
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
         (remote) <= (job)->remotes + (job)->remote_count; (remote)++)

/* The number of hosts that have no result yet. */
static inline size_t job_count_pending(const struct job *job)
{
    size_t count = 0;

    for (size_t phase = 0; phase < REMOTE_PHASES; phase++)
        count += job->pending[phase];
    return count;
}

/* The number of those that are to get a copy, or may be. */
static inline size_t job_count_receiving(const struct job *job)
{
    return job_count_pending(job) - job->pending[REMOTE_SERVING];
}

static inline void job_warn(const struct job *job, const char *text)
{
    job->observer->warning(job->observer->context, text);
}

/* Whether the files come from a server in ranges. A download that is a stream is as any other. */
static inline bool job_is_download(const struct job *job)
{
    return job->payload->sink.is_download;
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

/* Returns SCHEDULE_KINDS if it is to be chosen. With tunnels, relaying would spare no link. */
static inline enum schedule_kind job_schedule(const struct job_request *request)
{
    if (request->read_on_hosts || job_merges_lists(request->kind))
        return SCHEDULE_CHAIN;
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

/* job_transfer.c */

/*
 * Makes the coordinator and the setup for the payload as it is known, in place of earlier ones.
 * Before the surveys are in, the coordinator only watches for silence.
 */
bool job_plan_transfer(struct job *job, struct error *error);

/* Opens the launcher's source and network, and starts its transfer. */
bool job_start_transfer(struct job *job, struct error *error);

/* Goes on from the surveys to the transfer. It is the callback of the job's timer `surveyed`. */
void job_follow_surveys(void *context);

/* course.c */

/* Starts the timers and the first phase. Call it once everything else is set up. */
void course_begin(struct job *job);

/* These are callbacks whose context is the job. */
void course_review(void *context);
void course_follow_source(void *context);
void course_fail_source(void *context, const struct error *cause);
void course_take_signal(void *context, int number);

/* events.c */

void events_take_login(struct remote *remote, int channel);

/* These are callbacks whose context is the job. */
void events_take_silence(void *context, host_id id);
void events_take_give_up(void *context, host_id id, const char *trouble);

/* census.c */

/* Orders the host to survey its files. */
void census_ask(struct remote *remote);

bool census_take_summary(struct remote *remote, const struct survey_summary *summary,
                         struct error *error);

/* Takes the listing that is the host's attachment. */
bool census_take_listing(struct remote *remote, struct error *error);

/* Returns whether all surveys are in. If a listing's sender has failed, it asks another host. */
bool census_is_complete(struct job *job);

/* Merges the listings, and gives each host its role. It may find that another pass is needed. */
bool census_merge(struct job *job, struct error *error);

/* Completes the payload of merged listings, once the size of its blocks is known. */
bool census_lay_out(struct job *job, struct error *error);

/* Adds what a gather's receiver has found, each under the host whose file it is. */
bool census_take_findings(struct job *job, struct span list, struct error *error);

void census_free(struct census *census);

/* loans.c */

/* This is the `borrow` of the source's config, whose context is the job. */
uint32_t loans_borrow(void *job, uint64_t first, const struct extent *extents, uint32_t count);

/* Asks for what is wanted, and gives up on hosts that do not lend. */
bool loans_review(struct job *job, struct error *error);

/* Takes the bytes that are the host's attachment. */
bool loans_take(struct remote *remote, uint32_t number, struct error *error);

/* Ends the workers' waits, now and from now on. */
void loans_close(struct loans *loans);

/* holdings.c */

/* Makes the download wait for the hosts' word. Its source must be open. */
void holdings_begin(struct job *job);

/* Some host is on its way to saying what it holds. */
void holdings_expect(struct job *job);

/* Takes the extents that are the host's attachment. */
bool holdings_take(struct remote *remote, struct error *error);

/* What only this host holds has to be downloaded after all. */
bool holdings_forget(struct remote *holder, struct error *error);

/* Begins the download, if the time has come. */
bool holdings_review(struct job *job, struct error *error);
void holdings_free(struct holdings *holdings);

/* mismatches.c */

/* Takes the entries that are the attachment of a host that has staged. See `refusal`. */
bool mismatches_take(struct remote *remote, struct error *error);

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
    return remote->host->label;
}

/* Returns NULL if the rack is not known. */
static inline const char *remote_rack(const struct remote *remote)
{
    return remote->host->rack;
}

static inline bool remote_is_pending(const struct remote *remote, enum remote_phase phase)
{
    return remote->phase == phase && remote->result->status == HOST_PENDING;
}

static inline bool remote_can_lend(const struct remote *remote)
{
    return remote->result->status != HOST_FAILED && channel_is_open(&remote->channel);
}

#define WRONG_DIGEST "the digest of what it received is not the source's"

/*
 * With --quick, and when hosts compare a download by its published hashes, nobody has read every
 * extent, and there is no digest to compare.
 */
static inline bool remote_has_digest(const struct remote *remote)
{
    const struct job *job = remote->job;

    return job->request->quick || (job_is_download(job) && job->payload->sums_only) ||
           checksum_equal(remote->digest, job->digest);
}

/* Adds a line about this host to what -v prints. */
PRINTF_LIKE(2) void remote_log(const struct remote *remote, const char *format, ...);

/* Gives one warning that names all the hosts that it `concerns`, if there are any. */
PRINTF_LIKE(3)
void remote_warn_of_all(const struct job *job, bool (*concerns)(const struct remote *),
                        const char *format, ...);

void remote_set_phase(struct remote *remote, enum remote_phase phase);

/* Gives a pending host its result. */
void remote_conclude(struct remote *remote, enum host_status status);

/* Gives a pending host that has done its part the result that its findings call for. */
void remote_succeed(struct remote *remote);

/*
 * Takes the host out of the plans, and records the failure unless the host has a result. What that
 * means for the other hosts is left to the job's next review. After remote_fail_copy an origin goes
 * on giving its blocks, and after remote_fail it is lost.
 */
void remote_fail_copy(struct remote *remote, const char *cause);
void remote_fail(struct remote *remote, const char *cause);

/* Sends the job's setup, as it is for this host. */
void remote_set_up(struct remote *remote);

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
