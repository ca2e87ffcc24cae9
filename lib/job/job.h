/* The launcher's side of a job: from what the user asked for to what became of each host. */
#pragma once

#include "control/stats.h"
#include "hosts/rack.h"
#include "job/merged_findings.h"
#include "launch/login_queue.h"
#include "links/network.h"
#include "payload/removals.h"
#include "schedules/schedule.h"

enum job_kind {
    JOB_PUSH,
    JOB_PIPE,
    JOB_VERIFY,
    JOB_CLEAN,
    JOB_RUN,
    JOB_PROBE, /* Runs the agent itself as the ranks, on the hosts that could be reached. */

    /* In these, each host lists its own files, and the lists decide what moves. */
    JOB_GATHER,
    JOB_ALLGATHER,
    JOB_REPAIR,
    JOB_COMPARE, /* A `verify` with no source. */
};

static inline bool job_merges_lists(enum job_kind kind)
{
    return kind >= JOB_GATHER;
}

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

/* What the user asked for. Most fields are the options of the same names. */
struct job_request {
    enum job_kind kind;
    const struct host *hosts;
    size_t host_count;
    char launcher_rack[RACK_NAME_LENGTH_MAX + 1]; /* It is "" if it is not known. */
    struct launch_options launch;
    struct network_options network;

    enum schedule_kind schedule; /* It counts only with `schedule_forced`. */
    uint32_t block_size;         /* With 0, the job chooses one. */
    uint32_t threads;            /* With 0, each host chooses a number. */
    uint32_t connections;        /* With 0, a download has the usual number. */
    uint64_t memory;

    struct strings sources; /* "-" is standard input. In a run, this is the program to send. */
    bool has_url;           /* The one source is a URL. */
    const struct host *source_host; /* Where they are, if not here. It may be one of `hosts`. */
    const char *producer;      /* A command whose output is sent in place of sources, or NULL. */
    const char *sums_to_check; /* A checksum file that says what is right, or NULL. */
    const char
        *sums_of_source; /* A checksum file that the sources of a push must match, or NULL. */
    const char *destination;
    struct strings command;
    struct strings variables; /* Those of --env. A name alone has the value that it has here. */
    uint64_t library_size;    /* So many bytes at the end of the program to send are librelaycp. */
    uint32_t ranks_per_host;
    struct span rules; /* What is left out, as ignore_put_rule writes it. */
    struct span
        listed; /* With `has_list`, the names of --files-from, as file_list_add writes them. */
    struct span spared;        /* Rules for what is sent as usual, but never deleted. */
    struct span older_folders; /* Those of --copy-dest and --link-dest. See struct sink_request. */
    const char *delta_from;
    micros wait; /* How long to wait for another push to end. */
    const char *sums_to_write;
    const char *failed_hosts_path; /* The caller writes it. The job checks that it is no source. */
    bool schedule_forced;
    bool compress;
    bool no_encrypt;
    bool has_list;
    bool recursive;
    bool extract;
    bool follow_links;
    bool delete_extra;
    bool lists_removed; /* The findings are to name each path that --delete removes. */
    bool quick;
    bool dry_run;
    bool atomic;
    bool in_place;
    bool sparse;
    bool no_sync;
    bool fail_fast;
    bool keep_going;
    bool merge;
    bool read_on_hosts;
    bool hf_cache;
};

struct job_progress {
    size_t connecting; /* The number of hosts that have yet to log in. */
    size_t surveying;  /* The number that are listing or hashing their files. */
    size_t working;
    size_t succeeded;
    size_t failed;
    bool started;
    bool total_known;
    uint64_t total;   /* The bytes of the payload, or those so far. */
    uint64_t done;    /* The bytes that the slowest host has. */
    size_t slowest;   /* The slowest host's index. From `host_count` on, it is no listed host. */
    bool others_wait; /* No host can get far ahead of the slowest. */
};

/* Whole lines that one command has written. */
struct job_output {
    size_t host;
    size_t command; /* Its number among all the job's commands, in the order of the hosts. */
    int fd;         /* STDOUT_FILENO or STDERR_FILENO. */
    struct span lines;
};

/* How the job tells its caller what happens. The texts may hold any bytes, so escape them. */
struct job_observer {
    void (*progress)(void *context, const struct job_progress *progress);
    void (*warning)(void *context, const char *text);
    void (*detail)(void *context, const char *text);

    /* It is called on a thread of its own, and may block. */
    void (*output)(void *context, const struct job_output *output);
    void *context;
};

enum host_status {
    HOST_PENDING,
    HOST_OK,
    HOST_DIFFERS,
    HOST_FAILED,
};

/* Whether a host has changed any final name in DEST. */
enum switch_state {
    SWITCHED_NO,
    SWITCHED_YES,
    SWITCHED_UNKNOWN, /* The host was lost after it had been told to commit. */
};

struct host_result {
    enum host_status status;
    struct buffer error;
    struct buffer warnings; /* Strings. */
    char transport[32];
    const char *written_by; /* The host that wrote the DEST that this one shares, or NULL. */
    double seconds;
    uint64_t new_bytes;       /* The bytes that it did not have already. */
    uint64_t given_bytes;     /* The bytes of which it was the fixed origin. */
    bool needed_nothing;      /* The lists showed that it has everything, so it was sent nothing. */
    bool was_changed;         /* The job has made or replaced a file there. */
    uint32_t damaged;         /* The number of blocks that arrived damaged. */
    int exit_status;          /* Its command's exit status, or -1. */
    uint32_t first_rank;      /* The number of its first rank, once that has started. */
    ARRAY(int) rank_statuses; /* Each rank's exit status, or -1 if it had not ended. */
    struct removals removals; /* Only a host that has succeeded reports these. */
    enum switch_state switched;
    bool slow;
};

struct job_result {
    struct host_result *hosts; /* They are in the request's order. */
    size_t host_count;
    struct findings findings;
    struct host_result extra; /* That of a source that is not listed, or of a gather's receiver. */
    struct host_stats *stats; /* The launcher's come first, and then those of each host. */
    uint64_t bytes;
    double seconds;
    enum schedule_kind schedule;
    uint32_t block_size;
    int signal;         /* The signal that ended the job, or 0. */
    bool source_failed; /* The source, or anything else on the launcher, has failed. */
    struct error source_error;
    bool thread_stuck; /* A thread may still use the request and the observer, so keep those. */
};

/*
 * Runs the job to its end. Returns false only if it could not begin, and no host has been contacted
 * then. Catches signals for the rest of the process's life. Free the result in either case.
 */
bool job_run(const struct job_request *request, const struct job_observer *observer,
             struct job_result *result, struct error *error);
void job_result_free(struct job_result *result);
