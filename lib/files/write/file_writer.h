/*
 * Writes the staged files of a tree. A file is staged only when an extent of it differs, and is
 * then rebuilt from the extents that arrive and those of the old file that were confirmed.
 */
#pragma once

#include "base/workers.h"
#include "files/write/placement.h"

enum {
    PINNED_FILES_MAX = 64
};

/* The file that a thread has used last, and keeps open. `fd` is -1 if there is none. */
struct open_file {
    uint32_t entry;
    int fd;
};

struct file_writer {
    struct placement *placement;
    pthread_mutex_t creations[8 * WORKERS_MAX]; /* An entry's number picks the one for its file. */
    atomic_uint_least64_t resumed_end; /* One past the last extent found in a partial copy. */

    /*
     * The kernel forgets a failed write along with the file's inode, so the first files stay open
     * until they have been flushed.
     */
    int pinned[PINNED_FILES_MAX];
    atomic_uint pinned_count; /* It may pass the limit. */

    pthread_mutex_t lock; /* It guards `in_stage`. */
    struct buffer
        in_stage; /* A bit for each extent of an old file: set if the staged one has it. */
};

void file_writer_init(struct file_writer *writer, struct placement *placement);

/* Closes the pinned files. Call it once they have been flushed. */
void file_writer_unpin(struct file_writer *writer);
void file_writer_free(struct file_writer *writer);

/* Returns whether an extent's bytes are in the staged file. If not, they are in the old one. */
bool file_writer_has_extent(struct file_writer *writer, uint32_t entry, uint64_t number);

/* Records that a partial copy has data in an extent. Returns false if memory is short. */
bool file_writer_resume_extent(struct file_writer *writer, uint32_t entry, uint64_t number);

/* Writes extent `number` into its staged file, which `file` then holds. Any thread may call it. */
bool file_writer_write(struct file_writer *writer, struct open_file *file, struct place place,
                       uint64_t number, const struct extent *extent, struct error *error);

/* Closes a file that file_writer_write has left open. Only this may reveal a failed write. */
bool file_writer_close(struct file_writer *writer, struct open_file *file, struct error *error);

/* After the last block, completes an entry's staged file, unless its old file is right. */
bool file_writer_complete(struct file_writer *writer, uint32_t index, const struct entry *entry,
                          struct error *error);
