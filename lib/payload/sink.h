/*
 * A sink is what a host does with a job's blocks: it writes files, compares them, unpacks an
 * archive or feeds a command. The agent takes every sink through the same three steps, which run
 * on a worker, one at a time:
 *
 *   prepare   The preamble has arrived. Afterwards, blocks are written to `io` in any order.
 *   finish    All blocks have arrived. Make the copy whole and durable, but change no final name.
 *   commit    The launcher has checked the digest. Switch over.
 *
 * To add a kind of sink, write its constructor, and list that here and in agent/agent_steps.c.
 */
#pragma once

#include <limits.h>

#include "base/host_id.h"
#include "base/loop.h"
#include "base/ranges.h"
#include "payload/finding.h"
#include "payload/omissions.h"
#include "payload/removals.h"
#include "relay/ledger.h"
#include "relay/origins.h"

/* The values travel to hosts. */
enum sink_kind {
    SINK_TREE,    /* Writes files. */
    SINK_CHECK,   /* Compares files with the source's. */
    SINK_SUMS,    /* Compares files with a list of hashes. */
    SINK_ARCHIVE, /* Unpacks an archive. */
    SINK_COMMAND, /* Feeds a command. */
    SINK_CLEAN,   /* Removes what earlier jobs left. */
    SINK_RANKS,   /* Starts the ranks of a program. */
    SINK_SHARED,  /* Checks that this host sees what another has written to a shared DEST. */
    SINK_NONE,    /* Stands in on a host that is only an origin. */
    SINK_MEMBERS, /* Writes the members of a plain tar, which arrive as files. */
    SINK_KINDS,
};

enum {
    FILES_AT_ONCE_MAX = ORIGINS_AT_ONCE_MAX, /* Each origin is at one file at a time. */
    RANKS_PER_HOST_MAX = 256,
    RECEIPT_SIZE_MAX = 1024 * 1024,
};

#define LIBRARY_NAME "librelaycp.so.0"

/* Where the program that ranks run comes from. The values travel to hosts. */
enum program_origin {
    PROGRAM_INSTALLED,
    PROGRAM_SENT,
    PROGRAM_AGENT,
    PROGRAM_ORIGINS,
};

/* What the launcher asks of every host. A flag with no comment is the option of that name. */
struct sink_request {
    enum sink_kind kind;
    const char *destination;
    const char *holder;        /* Who runs the job, as told to anybody who finds DEST locked. */
    uint64_t job;              /* A random number by which the job's hosts know its locks. */
    struct span words;         /* Strings: the command to run. */
    struct span ignored;       /* The rules for what is left out. See files/ignore.h. */
    struct span spared;        /* The rules for what else is not to be deleted. */
    struct span older_folders; /* For each, a byte that is 1 for --link-dest, and a string. */
    uint32_t manifest_length;  /* In the preamble, the sources' ids follow the manifest. */
    micros wait;               /* How long to wait for another push to end. */
    unsigned hashes;  /* A bit for each kind of hash that the `sums` of a download are to have. */
    bool is_download; /* The files come from a server, and their entries say what is published. */
    bool dry_run;
    bool atomic;
    bool delete_extra;
    bool lists_removed; /* Each path that --delete removes becomes a finding. */
    bool never_deletes; /* The subcommand has no --delete that an error could advise. */
    bool only_adds; /* Whatever would be replaced has changed since the survey, and must stay. */
    bool keeps_metadata; /* Folders, and files that are right, keep their modes and owners. */
    bool checks_disk;    /* Old files are compared as they are on the disk, not in the cache. */
    bool finds_moved_files;
    bool in_place;
    bool sparse;
    bool quick;
    bool sync;
    bool fail_fast;
    uint32_t ranks; /* The number of ranks to start on each host, or 0. */
    enum program_origin program;
    uint64_t library_size; /* So many bytes at the end of a program that is sent are librelaycp. */
};

/* What this points to must outlive the sink. */
struct sink_config {
    struct sink_request request;
    struct span preamble; /* Its bytes are there from `prepare` on. */
    host_id host;
    host_id failed_writer; /* A host whose locks on a shared DEST no longer count, or 0. */
    uint32_t block_size;
    uint32_t window; /* The agent raises it in the sink's copy, on the loop, up to `window_max`. */
    uint32_t window_max;
    unsigned threads; /* How many threads of its own it may keep busy, from 1 to WORKERS_MAX. */
    unsigned files_at_once; /* The blocks of so many files may come in turn. 0 counts as 1. */
    struct loop *loop;
    struct wakeup *changed; /* The sink signals this when its status may have changed. */

    /*
     * Takes whole lines of a command's output, and is not called again until `resume_output`.
     * `stream` is the descriptor, 1 or 2, plus twice the command's number.
     */
    void (*output)(void *context, int stream, struct span lines);
    void *context;
};

/* What the launcher sends with its order to commit. */
struct commit_order {
    uint32_t first_rank;   /* The number of this host's first rank. */
    struct span variables; /* Strings: the ranks' environment, as in struct spawn. */
    struct span defaults;  /* Strings: further variables, for those that the host has not set. */

    /* The writer of a shared DEST gets the other hosts' mount points, and they get its receipt. */
    struct span shared;
};

enum sink_state {
    SINK_WORKING,
    SINK_SUCCEEDED, /* Only a sink that ends by itself says so. */
    SINK_FAILED,
};

struct sink_status {
    uint64_t room; /* The blocks below this may be written. */
    bool has_old_content;

    /* A sink may only pass the blocks on to a reader, such as a command or an unpacker. */
    uint64_t unread;        /* The bytes that wait for the reader. */
    micros reader_time;     /* The time that the reader has been busy so far. */
    micros reader_ended_at; /* When the reader was done, or 0. */
};

struct sink;

/* Any of these may be NULL. All but the three steps and `read_held` are called on the loop. */
struct sink_ops {
    bool (*prepare)(struct sink *sink, struct error *error);
    bool (*finish)(struct sink *sink, uint64_t blocks, uint64_t bytes, struct error *error);
    bool (*commit)(struct sink *sink, struct error *error);

    /* Comes just before `commit`, for work that needs the loop. */
    bool (*start)(struct sink *sink, struct error *error);

    /* Comes after `prepare`, with `status` all zeros. SINK_FAILED needs an error. */
    enum sink_state (*status)(struct sink *sink, struct sink_status *status, struct error *error);
    void (*resume_output)(struct sink *sink);

    /* Comes between `prepare` and `finish`. All blocks below this one have been written. */
    void (*advance)(struct sink *sink, uint64_t blocks);

    /* Appends the bytes of extents that are `held`, on a worker. False if it no longer has them. */
    bool (*read_held)(struct sink *sink, unsigned worker, struct range extents,
                      struct buffer *bytes);

    /* Makes operations that wait for something return. */
    void (*interrupt)(struct sink *sink);

    /* No operation is running. Unless `keep_partial`, data that was not committed is removed. */
    void (*destroy)(struct sink *sink, bool keep_partial);
};

struct sink {
    struct block_io io;
    const struct sink_ops *ops;
    struct sink_config config;
    bool ends_by_itself; /* Its outcome comes from `status`, and not from `commit`. */

    /* The agent sets these. */
    const struct ledger *ledger; /* The checksums of the blocks, there from `prepare` on. */
    struct commit_order order;   /* It is there from `start` on. */
    atomic_bool cancelled;       /* The agent is leaving, so nothing should wait any longer. */

    /* The agent watches these, to tell a dead disk from a busy one. */
    atomic_uint_least64_t progress_count; /* It grows while a long operation makes progress. */
    atomic_bool disk_busy;                /* A thread of the sink's own is using the disk. */
    atomic_bool has_destination; /* `prepare` has opened DEST, and so waits for no other job. */
    bool stuck;                  /* `destroy` could not stop such a thread. */

    /* A `prepare` that fails because another host of the job writes DEST sets these. */
    host_id writer;
    struct buffer mounts; /* Strings: this host's mount points below DEST. */

    /* In a download, `prepare` sets the first of these, and `finish` the others. */
    struct ranges held;       /* The extents that this host has without a download. */
    struct ranges mismatches; /* The entries whose content lacks its published hash. */
    struct buffer sums;       /* As sum_put writes them. */

    /* These make up the outcome. The agent does not read the buffers while a step runs. */
    struct omissions omissions;
    struct removals removals;
    struct buffer warnings;       /* Strings. */
    struct buffer findings;       /* As finding_put writes them. */
    struct buffer receipt;        /* It identifies what was written, for hosts that share DEST. */
    char landed_as[NAME_MAX + 1]; /* The name that a lone file got, if that is not its own. */
    int exit_status;              /* The command's exit status, or -1. */
    struct buffer rank_statuses;  /* 16 bits for each rank: its exit status plus one, or 0. */
    atomic_bool switched;         /* Some final name has changed. */
};

typedef struct sink *sink_constructor(const struct sink_config *config, struct error *error);

sink_constructor tree_sink_create, clean_sink_create, shared_sink_create; /* files/write */
sink_constructor check_sink_create, sums_sink_create;                     /* files/verify */
sink_constructor archive_sink_create;                                     /* archive */
sink_constructor command_sink_create, ranks_sink_create;                  /* exec */
sink_constructor sink_create_none;

/*
 * For a constructor: allocates a structure of `size` bytes that begins with a sink. `io_ops` is
 * NULL for a sink that takes no blocks but the preamble.
 */
void *sink_allocate(size_t size, const struct block_io_ops *io_ops, const struct sink_ops *ops,
                    const struct sink_config *config, struct error *error);

enum sink_state sink_get_status(struct sink *sink, struct sink_status *status, struct error *error);

/* Makes a step that waits return, so that its thread can be joined. Accepts NULL. */
void sink_cancel(struct sink *sink);

/* Returns false if a thread of the sink is stuck, and still uses the config. Accepts NULL. */
bool sink_destroy(struct sink *sink, bool keep_partial);

void sink_request_put(struct buffer *buffer, const struct sink_request *request);
void sink_request_get(struct reader *reader, struct sink_request *request);
