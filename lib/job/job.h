/* The launcher's side of a job: from what the user asked for to what became of each host. */
#pragma once

#include "control/stats.h"
#include "job/findings.h"
#include "launch/login_queue.h"
#include "links/network.h"
#include "schedules/schedule.h"

enum job_kind {
    JOB_PUSH,
    JOB_PIPE,
    JOB_VERIFY,
    JOB_CLEAN,
    JOB_RUN,
    JOB_PROBE, /* runs the agent itself, on the hosts that could be reached */
};

static inline bool job_starts_ranks(enum job_kind kind)
{
    return kind == JOB_RUN || kind == JOB_PROBE;
}

static inline bool job_runs_commands(enum job_kind kind)
{
    return kind == JOB_PIPE || job_starts_ranks(kind);
}

struct strings {
    const char *const *items;
    size_t count;
};

struct job_request {
    enum job_kind kind;
    const struct host *hosts;
    size_t host_count;
    struct launch_options launch;
    struct network_options network;

    bool schedule_forced;
    enum schedule_kind schedule;
    uint32_t block_size; /* 0 to choose */
    bool compress;
    bool no_encrypt;

    struct strings sources;    /* "-" is standard input; in a run, the program to send */
    const char *producer;      /* instead of sources */
    const char *sums_to_check; /* instead of sources */
    const char *destination;
    struct strings command;
    uint32_t ranks_per_host;
    struct strings ignored;
    struct span spared; /* strings: patterns for what is sent as usual, but never deleted */
    micros wait;        /* for another push to end */
    const char *sums_to_write;
    const char *failed_hosts_path; /* the caller writes it; the job checks that it is no source */
    bool extract;
    bool follow_links;
    bool delete_extra;
    bool quick;
    bool dry_run;
    bool atomic;
    bool no_sync;
    bool fail_fast;
};

struct job_progress {
    size_t connecting; /* hosts that have yet to log in */
    size_t working;
    size_t succeeded;
    size_t failed;
    bool started;
    bool total_known;
    uint64_t total;
    uint64_t done;    /* bytes, on the slowest host */
    size_t slowest;   /* its index, if any is working */
    bool others_wait; /* nobody can get far ahead of the slowest */
};

/* Text from these may hold any bytes. */
struct job_observer {
    void (*progress)(void *context, const struct job_progress *progress);
    void (*warning)(void *context, const char *text);
    void (*detail)(void *context, const char *text);

    /* As in struct sink_config, on a thread of its own, where the call may block. */
    void (*output)(void *context, size_t host, int stream, struct span lines);
    void *context;
};

enum host_status {
    HOST_PENDING,
    HOST_OK,
    HOST_DIFFERS,
    HOST_FAILED,
};

enum switch_state {
    SWITCHED_NO,
    SWITCHED_YES,
    SWITCHED_UNKNOWN, /* it was lost after it had been told to */
};

struct host_result {
    enum host_status status;
    struct buffer error;
    struct buffer warnings; /* strings */
    char transport[32];
    const char *written_by; /* the host that it shares DEST with, or NULL */
    double seconds;
    uint64_t new_bytes;
    uint32_t damaged;
    int exit_status;          /* of its command, or -1 */
    ARRAY(int) rank_statuses; /* Each rank's exit status, or -1 if it had not ended. */
    enum switch_state switched;
    bool slow;
};

struct job_result {
    struct host_result *hosts; /* in the request's order */
    size_t host_count;
    struct findings findings;
    struct host_stats *stats; /* the launcher's, and then the hosts' */
    uint64_t bytes;
    double seconds;
    enum schedule_kind schedule;
    uint32_t block_size;
    int signal;         /* that ended the job, or 0 */
    bool source_failed; /* or anything else on this side */
    struct error source_error;
    bool thread_stuck; /* it may still use the request and the observer, so do not free those */
};

/*
 * False if the job could not begin; no host has been contacted then. Catches signals for the rest
 * of the process's life. Free the result in either case.
 */
bool job_run(const struct job_request *request, const struct job_observer *observer,
             struct job_result *result, struct error *error);
void job_result_free(struct job_result *result);
