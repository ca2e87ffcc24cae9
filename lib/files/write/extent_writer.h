/*
 * Puts extents into staged files. Those of large files go past the page cache while a gauge finds
 * that faster, since cached writes to one file queue on its lock.
 */
#pragma once

#include "files/content.h"
#include "files/direct.h"
#include "files/gauge.h"
#include "files/layout.h"
#include "payload/sink.h"

/* The file that a thread has used last, and keeps open. `fd` is -1 if there is none. */
struct open_file {
    uint32_t entry;
    int fd;
    enum direct_mode mode;
    bool is_examined; /* Its file system has been asked whether it suits direct writes. */
};

/* Lets direct writes to a file overlap, or cached ones, but not both kinds. */
struct write_gate {
    pthread_mutex_t turn; /* A writer holds it while it waits, so that none can overtake. */
    pthread_mutex_t lock;
    pthread_cond_t emptied;
    unsigned writers;
    bool is_direct;
};

/* How far a piece has been given its space ahead. */
struct allocation {
    const struct piece *piece;
    uint64_t end;
};

struct extent_writer {
    struct gauge gauge;
    struct write_gate gates[16]; /* An entry's number picks the one for its file. */

    pthread_mutex_t allocating;                           /* It guards the next two. */
    struct allocation allocations[2 * FILES_AT_ONCE_MAX]; /* A ring, for the latest pieces. */
    size_t allocation_count;
};

/* One extent to be written. */
struct placed_extent {
    struct place place;
    size_t length;
    const uint8_t *data; /* If it is NULL, the bytes are at the same offset in `from`. */
    int from;
    enum zeros zeros;
    bool may_allocate; /* The space around it may be allocated before that is written. */
};

void extent_writer_init(struct extent_writer *writer);

/* Call this, while nothing is being written, before going through the blocks a second time. */
void extent_writer_rewind(struct extent_writer *writer);

/* Any thread may call this, with a file of its own. It reports a failure in errno. */
bool extent_writer_put(struct extent_writer *writer, struct open_file *file,
                       const struct placed_extent *extent);
