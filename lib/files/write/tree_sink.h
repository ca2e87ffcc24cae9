/*
 * Writes a file tree. A file is staged only when an extent of it differs, and is then rebuilt from
 * the extents that arrive and those of the old file that were confirmed.
 *
 * Only the sink's own files include this header. Others use it through sink.h.
 */
#pragma once

#include "base/workers.h"
#include "files/write/stage.h"

enum file_use {
    FILE_OLD,
    FILE_STAGED,
    FILE_WRITTEN,
    FILE_USES,
};

struct open_file {
    uint32_t entry;
    int fd;
};

/* A worker's last files stay open. It holds the lock while it uses them. */
struct worker_files {
    pthread_mutex_t lock;
    struct open_file files[FILE_USES];
};

enum {
    PINNED_FILES_MAX = 64
};

struct tree_sink {
    struct sink sink;
    struct placement placement;
    struct layout layout;
    uint64_t cache_allowance;
    struct worker_files workers[WORKERS_MAX];
    pthread_mutex_t creations[8 * WORKERS_MAX]; /* by entry */
    uint32_t *staged_inodes;                    /* by entry, as in a stamp; 0 until it is opened */
    atomic_uint_least64_t resumed_end; /* one past the last extent found in a partial copy */
    atomic_bool all_staged;            /* Every staged file has all its content. */

    /*
     * The kernel forgets a failed write along with the file's inode, so the first files stay open
     * until they have been flushed.
     */
    int pinned[PINNED_FILES_MAX];
    atomic_uint pinned_count; /* may pass the limit */

    /* A bit for each extent of a file with old content: set if the staged file is its place. */
    pthread_mutex_t lock;
    struct buffer in_stage;
};

/* Whether an extent's bytes are in the staged file. If not, they are in the old one. */
bool tree_sink_is_in_stage(struct tree_sink *self, uint32_t entry, uint64_t extent);

/* Makes `file` the entry's staged file, which is created if need be. Closes what it held before. */
bool tree_sink_open_written(struct tree_sink *self, struct open_file *file, uint32_t index,
                            const struct entry *entry, struct error *error);

/* Closes a file that has all its content, and sets its metadata. */
bool tree_sink_finish_written(struct tree_sink *self, struct open_file *file,
                              const struct entry *entry, struct error *error);

/* After the last block: leaves an old file that is right alone, or makes the staged one whole. */
bool tree_sink_complete_file(struct tree_sink *self, uint32_t index, const struct entry *entry,
                             struct error *error);
