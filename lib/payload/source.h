/* Where a job's bytes come from: a store to read blocks from, and word of how many there are. */
#pragma once

#include "base/hasher.h"
#include "base/loop.h"
#include "files/tree.h"
#include "relay/ledger.h"

struct source_status {
    uint64_t blocks; /* that can be read so far */
    uint64_t bytes;
    bool complete; /* no more will come */
};

struct source;

/* All but `confirm` belong to the loop. */
struct source_ops {
    /* False if the source has failed. */
    bool (*status)(struct source *source, struct source_status *status, struct error *error);

    /* The blocks below `floor` will not be read again. */
    void (*release)(struct source *source, uint64_t floor);

    /*
     * After all has been read, on a worker: checks that the source is still what was sent, whose
     * checksums the ledger has. Sets `*touched` if only a second reading could show that.
     */
    bool (*confirm)(struct source *source, const struct ledger *ledger, bool *touched,
                    struct error *error);

    void (*destroy)(struct source *source);
};

struct source {
    struct block_io io;
    const struct source_ops *ops;
    atomic_uint_least64_t
        progress_count;    /* grows while a long pass over the files makes progress */
    _Atomic micros waited; /* for a stream's producer */
};

/* The tree must outlive the source. */
struct source *tree_source_create(const struct tree *tree, uint32_t block_size,
                                  struct error *error);

struct stream_options {
    const char *producer; /* a shell command whose output is the stream, or NULL */
    const char *path;     /* else what to read; "-" is standard input */
    uint32_t block_size;
    uint32_t blocks_kept;
    bool eager;            /* give out a short block rather than wait for a quiet producer */
    struct hasher *hasher; /* if not NULL, gets every byte; the source's until it is complete */
    struct wakeup *news;   /* rung when the status changes */
};

/* The stream is complete only when its producer has exited with status 0. */
struct source *stream_source_create(const struct stream_options *options, struct error *error);

static inline void source_destroy(struct source *source)
{
    if (source)
        source->ops->destroy(source);
}
