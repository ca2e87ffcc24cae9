/*
 * Keeps the content of an archive's files until the whole archive has been read, each under its
 * entry's number. Making a file locks its folder, so the files are spread over several subfolders.
 *
 * One thread fills a spool. The small files that it puts are written later, in batches, by a crew.
 * A failure to write one names its member, and is reported by every later call that waits.
 */
#pragma once

#include "base/crew.h"
#include "base/format.h"
#include "base/memory.h"
#include "files/write/beneath.h"

#define SPOOL_SMALL_FILE_MAX (128 * KIB)

enum {
    /* This many entries in a row share a subfolder, and are worth handing to another thread. */
    SPOOL_RUN_LENGTH = 32,
};

struct spool_config {
    int folder;                            /* The spool takes the names in it that are numbers. */
    unsigned threads;                      /* It counts the thread that fills the spool. */
    bool sparse;                           /* Pages of zeros become holes. */
    atomic_uint_least64_t *progress_count; /* It grows while there is progress. */
    const atomic_bool *cancelled;          /* Once it is set, the files that wait fail. */

    /*
     * Comes after a failure, on any thread. It returns whether it has made room to try again, and
     * keeps errno.
     */
    bool (*make_room)(void *context);
    void *context;
};

struct spool;

struct spool *spool_create(const struct spool_config *config, struct error *error);

/* Leaves the files where they are. Accepts NULL. */
void spool_destroy(struct spool *spool);

/*
 * Copies all of a new file's content, of at most SPOOL_SMALL_FILE_MAX bytes, to be written later.
 * `member` is the name for an error.
 */
bool spool_put(struct spool *spool, uint32_t index, const char *member, struct span content,
               struct error *error);

/*
 * Opens a file for the caller to write and close, or returns -1. `flags` is O_CREAT | O_EXCL for a
 * new file, and 0 for one that spool_link has made.
 */
int spool_open(struct spool *spool, uint32_t index, int flags, struct error *error);
bool spool_write(struct spool *spool, int fd, struct span bytes, uint64_t offset,
                 struct error *error);

/* Gives the file of entry `first` a second name, as that of entry `index`. */
bool spool_link(struct spool *spool, uint32_t first, uint32_t index, struct error *error);

/* Removes an entry's file, if it has one. */
bool spool_remove(struct spool *spool, uint32_t index, struct error *error);

/* Returns when all that was put has been written. After a failure, nothing is being written. */
bool spool_drain(struct spool *spool, struct error *error);

/* Drains the spool for the last time, and lets go of its threads and buffers. */
bool spool_finish(struct spool *spool, struct error *error);

/* After spool_finish, any thread may call these. An entry's folder is open if it has a file. */
struct beneath *spool_folder(struct spool *spool, uint32_t index);
struct phrase spool_name(uint32_t index);

/* Returns whether an entry's file may be another entry's too. */
bool spool_is_linked(const struct spool *spool, uint32_t index);
