/*
 * Writes the staged files of a tree. A file is staged only when no old version can be kept or
 * linked, and is then rebuilt from the extents that arrive and those of old versions that were
 * confirmed.
 */
#pragma once

#include "base/workers.h"
#include "files/write/extent_map.h"
#include "files/write/extent_writer.h"
#include "files/write/placement.h"

enum {
    PINNED_FILES_MAX = 64
};

struct file_writer {
    struct placement *placement;
    pthread_mutex_t creations[8 * WORKERS_MAX]; /* An entry's number picks the one for its file. */
    atomic_uint_least64_t resumed_end; /* One past the last extent found in a partial copy. */
    struct extent_writer extents;
    atomic_bool shares_blocks; /* DEST has let a staged file share blocks with an old one. */

    /*
     * The kernel forgets a failed write along with the file's inode, so the first files stay open
     * until they have been flushed.
     */
    int pinned[PINNED_FILES_MAX];
    atomic_uint pinned_count; /* It may pass the limit. */

    struct extent_map holders; /* It covers only the files that have old versions. */
};

void file_writer_init(struct file_writer *writer, struct placement *placement);

/* Closes the pinned files. Call it once they have been flushed. */
void file_writer_unpin(struct file_writer *writer);
void file_writer_free(struct file_writer *writer);

/* Returns where an extent's bytes are, as struct extent_map does. */
unsigned file_writer_holder(struct file_writer *writer, uint32_t entry, uint64_t number);

/* Records the set of old versions that an extent was confirmed in. False if memory is short. */
bool file_writer_confirm(struct file_writer *writer, uint32_t entry, uint64_t number,
                         uint8_t versions);

/* Returns what is to become of the zeros that are written to an entry's file. */
enum zeros file_writer_zeros(const struct file_writer *writer, uint32_t entry);

/* Makes `file` the entry's staged file, which it creates at the first call. */
bool file_writer_open(struct file_writer *writer, struct open_file *file, uint32_t index,
                      const struct entry *entry, struct error *error);

/* Records that a partial copy has data in an extent. Returns false if memory is short. */
bool file_writer_resume_extent(struct file_writer *writer, uint32_t entry, uint64_t number);

/* Writes extent `number` into its staged file, which `file` then holds. Any thread may call it. */
bool file_writer_write(struct file_writer *writer, struct open_file *file, struct place place,
                       uint64_t number, const struct extent *extent, struct error *error);

/*
 * Returns whether an extent that was confirmed in an old version is worth copying before its file
 * is completed. It never is in a file that may yet be kept or linked.
 */
bool file_writer_wants_copy(struct file_writer *writer, struct place place, uint64_t number);

/* Copies such an extent from its holder, which is open as `old`. It works as file_writer_write. */
bool file_writer_copy(struct file_writer *writer, struct open_file *file, struct place place,
                      uint64_t number, size_t length, int old, struct error *error);

/* Closes a file that these have left open. Only this may reveal a failed write. */
bool file_writer_close(struct file_writer *writer, struct open_file *file, struct error *error);

/*
 * After the last block, completes an entry's staged file, unless its old file is right. Threads
 * may complete different entries at once.
 */
bool file_writer_complete(struct file_writer *writer, uint32_t index, const struct entry *entry,
                          struct error *error);
