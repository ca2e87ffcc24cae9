/*
 * What a host does with a job's blocks. A sink goes through
 *
 *   prepare   with the preamble; then blocks are written to its store, in any order
 *   finish    all has arrived: make it whole and durable, but change no final name
 *   commit    the launcher has checked the digest: switch over
 *
 * These three run on a worker, one at a time. The rest belongs to the loop. A sink may change the
 * process's working folder.
 */
#pragma once

#include "base/loop.h"
#include "files/omissions.h"
#include "files/write/claim.h"
#include "payload/finding.h"
#include "relay/ledger.h"

/* The values are fixed: they travel to hosts. */
enum sink_kind {
    SINK_TREE,    /* write files */
    SINK_CHECK,   /* compare files */
    SINK_SUMS,    /* compare files with a list of hashes */
    SINK_ARCHIVE, /* unpack */
    SINK_COMMAND, /* feed a command */
    SINK_CLEAN,   /* remove leftovers */
    SINK_RANKS,   /* start a program's ranks */
    SINK_KINDS,
};

enum {
    RANKS_PER_HOST_MAX = 256,
    RECEIPT_SIZE_MAX = 1024 * 1024, /* See shared_copy.h. */
};

/* The values are fixed. */
enum program_origin {
    PROGRAM_THERE,
    PROGRAM_SENT, /* it is the payload */
    PROGRAM_AGENT,
    PROGRAM_ORIGINS,
};

struct sink_request {
    enum sink_kind kind;
    const char *destination;
    const char *holder;       /* who runs the job, for whoever finds DEST locked */
    uint64_t job;             /* as in struct claimant */
    struct span words;        /* strings: the command, or patterns to ignore */
    struct span spared;       /* strings: patterns for what is not to be deleted */
    uint32_t manifest_length; /* In the preamble, the sources' ids follow the manifest. */
    micros wait;              /* for another push to end */
    bool dry_run;
    bool atomic;
    bool delete_extra;
    bool quick;
    bool sync;
    uint32_t ranks; /* on each host; these three are for SINK_RANKS */
    enum program_origin program;
    bool fail_fast;
};

struct sink_setting {
    struct sink_request request; /* what it points to outlives the sink */
    uint32_t host;
    uint32_t block_size;
    uint32_t window;
    struct loop *loop;
    struct wakeup *news; /* rung when the status may have changed */

    /*
     * Gets whole lines, and then none until `resume`. `stream` is descriptor 1 or 2, plus twice the
     * command's number.
     */
    void (*output)(void *context, int stream, struct span lines);
    void *context;
};

enum sink_state {
    SINK_WORKING,
    SINK_SUCCEEDED, /* by itself, as a command does */
    SINK_FAILED,
};

struct sink_status {
    uint64_t room; /* blocks below this may be written */
    bool has_old_content;
    uint64_t unread;        /* bytes that were written, and still wait for their reader */
    micros reader_time;     /* that it has spent on those before */
    micros reader_ended_at; /* or 0 */
};

struct sink;

struct sink_ops {
    bool (*prepare)(struct sink *sink, struct span preamble, struct error *error);
    bool (*finish)(struct sink *sink, uint64_t blocks, uint64_t bytes, struct error *error);
    bool (*commit)(struct sink *sink, struct error *error); /* may be NULL */

    /* After `prepare`. SINK_FAILED comes with an error. */
    enum sink_state (*status)(struct sink *sink, struct sink_status *status, struct error *error);
    void (*resume)(struct sink *sink); /* NULL without output */

    /* Makes operations that wait on something return. May be NULL. */
    void (*interrupt)(struct sink *sink);

    /* When no operation runs. Unless `keep_partial`, uncommitted data is removed. */
    void (*destroy)(struct sink *sink, bool keep_partial);
};

struct sink {
    struct block_io io;
    const struct sink_ops *ops;
    struct sink_setting setting;
    struct claimant claimant;
    const struct ledger *ledger; /* The agent sets it before the first step. */
    struct span sharers_mounts;  /* And this before the commit: see shared_copy.h. */

    bool ends_by_itself;                  /* the outcome comes from `status`, not from `commit` */
    atomic_uint_least64_t progress_count; /* grows while a long operation makes progress */
    atomic_bool disk_busy;                /* a thread of its own is at work on the disk */
    bool stuck;                           /* `destroy` could not stop such a thread */

    /* To be read once the sink has an outcome. */
    struct omissions omissions;
    struct buffer warnings; /* strings */
    struct buffer findings;
    struct buffer receipt;        /* for hosts that share DEST */
    char landed_as[NAME_MAX + 1]; /* the name that a lone file got, if not its own */
    int exit_status;              /* of a command, or -1 */
    struct buffer rank_statuses;  /* 16 bits each: the exit status plus one, or 0 */
    atomic_bool switched;         /* some final name has changed */
};

struct sink *sink_create(const struct sink_setting *setting, struct error *error);

/* False if a thread of the sink is stuck, and still uses the setting. */
bool sink_destroy(struct sink *sink, bool keep_partial);

/* On the loop, before the commit of a SINK_RANKS. `variables` are strings, as in struct spawn. */
bool ranks_sink_start(struct sink *sink, uint32_t first_rank, struct span variables,
                      struct error *error);

void sink_request_put(struct buffer *buffer, const struct sink_request *request);
void sink_request_get(struct reader *reader, struct sink_request *request);

/* For the kinds of sink. */
struct sink *tree_sink_create(const struct sink_setting *setting, struct error *error);
struct sink *check_sink_create(const struct sink_setting *setting, struct error *error);
struct sink *sums_sink_create(const struct sink_setting *setting, struct error *error);
struct sink *archive_sink_create(const struct sink_setting *setting, struct error *error);
struct sink *command_sink_create(const struct sink_setting *setting, struct error *error);
struct sink *clean_sink_create(const struct sink_setting *setting, struct error *error);
struct sink *ranks_sink_create(const struct sink_setting *setting, struct error *error);

/* Allocates a structure of `size` bytes that begins with a sink. */
void *sink_allocate(size_t size, const struct block_io_ops *io_ops, const struct sink_ops *ops,
                    const struct sink_setting *setting, struct error *error);

/* Operations for a sink that takes no blocks but its preamble. */
extern const struct block_io_ops blockless_io_ops;
enum sink_state blockless_status(struct sink *sink, struct sink_status *status,
                                 struct error *error);
