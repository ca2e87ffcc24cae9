/*
 * Where each entry of a manifest belongs on this host, and what is there now.
 *
 * An entry that has to be made is *staged*: under a hidden name beside its final one or, if its
 * parent is staged, under its own name inside that. So a new folder arrives by one rename.
 */
#pragma once

#include "files/ignore.h"
#include "files/layout.h"
#include "files/source_ids.h"
#include "files/stamp.h"
#include "files/write/destination.h"
#include "files/write/flush.h"
#include "files/write/leftovers.h"
#include "payload/sink.h"

#define SAME_NAME_ADVICE \
    "DEST takes two of the source's names for one, as a file system that ignores letter case does"

enum mark {
    MARK_OLD = 1 << 0,       /* the final name holds the same kind of thing */
    MARK_CLASH = 1 << 1,     /* it holds another kind */
    MARK_SAME_SIZE = 1 << 2, /* of a file; of anything else, the same target or device */
    MARK_TRUSTED = 1 << 3,   /* --quick takes the old file as right */
    MARK_INSIDE = 1 << 4,    /* its parent is staged */
    MARK_STAGED = 1 << 5,
    MARK_SOURCE = 1 << 6,     /* The final name is the entry's own source, and is only read. */
    MARK_PARTIAL = 1 << 7,    /* an earlier job left its staged file */
    MARK_WHOLE = 1 << 8,      /* the staged file has all its content */
    MARK_DRESSED = 1 << 9,    /* the staged or old entry has its metadata */
    MARK_OPENED_UP = 1 << 10, /* an old folder that was made writable for now */
    MARK_OMITTED = 1 << 11,
    MARK_SPARED = 1 << 12,  /* --delete removes nothing at or under this name. */
    MARK_SUSPECT = 1 << 13, /* A file that it is made from was touched, so it must be read again. */
    MARK_CARRIED = 1 << 14, /* Extras of the old folder have been linked into the staged one. */
};

/* See mount_locks.h. */
struct mount_lock {
    uint32_t entry;
    dev_t device;
    ino_t inode;
    struct lock lock;
};

struct placement {
    struct sink *sink;
    struct claimant claimant;
    struct manifest manifest;
    const struct layout *layout; /* NULL if the files do not arrive in blocks of their own */
    struct phrase unpack_folder; /* the hidden name that holds an archive's files, or "" */
    struct source_ids sources;
    struct destination destination;
    struct ignore ignore;
    struct ignore spared;
    struct sweeper sweeper;
    struct flusher flusher;
    struct lookup carried; /* the inode numbers of extras, as carry.c last linked them */
    ARRAY(struct mount_lock) mount_locks;

    /* These have an item for each entry. */
    _Atomic uint16_t *marks;
    struct stamp *stamps; /* of the old entry, and of the staged one once that is finished */
    uint16_t *old_modes;  /* of folders with MARK_OPENED_UP */

    pthread_mutex_t room_lock; /* It guards the next two, which belong to room_make. */
    bool room_tried;
    bool room_made;

    bool is_in_source; /* DEST is the very folder that is being sent. */
    bool switched_in_two_steps;
    bool committed;
    bool has_old_content;
};

/* Compiles the request's patterns. `placement` must be all zeros. */
bool placement_init(struct placement *placement, struct sink *sink, struct error *error);
void placement_free(struct placement *placement);

/* Decodes the manifest and the sources' ids, and opens DEST. */
bool placement_open(struct placement *placement, enum destination_use use, struct error *error);

/* Once the manifest is whole: makes room for the marks. */
bool placement_begin(struct placement *placement, struct error *error);

/* Gives the claimant the names that the manifest has for the folder DEST. */
bool placement_set_scope(struct placement *placement, struct error *error);

/* Looks at an entry's final name, after its parent's. `old` is set with MARK_OLD or MARK_CLASH. */
bool placement_inspect(struct placement *placement, uint32_t index, const struct entry *entry,
                       struct stat *old, struct error *error);

static inline bool is_marked(const struct placement *placement, uint32_t index, unsigned marks)
{
    return (placement->marks[index] & marks) != 0;
}

static inline void mark(struct placement *placement, uint32_t index, unsigned marks)
{
    placement->marks[index] |= (uint16_t)marks;
}

static inline void unmark(struct placement *placement, uint32_t index, unsigned marks)
{
    placement->marks[index] &= (uint16_t)~marks;
}

/*
 * Paths relative to the base, valid while `path` is. The current one is the staged path if the
 * entry is staged, and else the final one. That holds only until the commit.
 */
const char *final_path(const struct placement *placement, uint32_t index, struct path *path);
const char *staged_path(const struct placement *placement, uint32_t index, struct path *path);
const char *current_path(const struct placement *placement, uint32_t index, struct path *path);
const char *hidden_path(const struct placement *placement, uint32_t index, enum hidden_kind kind,
                        struct path *path);

/* Whether all that a folder holds is the source's business, as --delete needs to know. */
bool placement_owns_folder(const struct placement *placement, uint32_t index);

/* Whether --delete removes what the source lacks from the old folder under an entry's name. */
bool placement_deletes_in(const struct placement *placement, uint32_t index);

/*
 * These look at or open one of the entry's paths, and report like system calls. They follow a link
 * only in the source itself, where -L has sent what it leads to.
 */
bool placement_stat(const struct placement *placement, uint32_t index, const char *path,
                    struct stat *status);
int placement_no_follow(const struct placement *placement, uint32_t index); /* a flag for open */

/* Whether what is at `path`, which is no folder, has the entry's size, target or device number. */
bool has_same_size(const char *path, const struct stat *status, const struct entry *entry);

/* Compares `status` with the entry's stamp. Fails if it has changed, and marks it if that is
 * unsure. */
bool placement_check_unchanged(struct placement *placement, uint32_t index,
                               const struct stat *status, struct error *error);

/* Record that the entry was changed by something else, or that it is a source. Always false. */
bool placement_fail_as_changed(struct placement *placement, uint32_t index, struct error *error);
bool placement_fail_as_source(struct placement *placement, uint32_t index, struct error *error);

/* Releases the lock on the file system that is mounted at an entry, if there is one. */
void placement_unlock_mount(struct placement *placement, uint32_t index);

/* These name the entry's final path before the recorded error, or before errno. Always false. */
bool placement_blame(struct placement *placement, uint32_t index, struct error *error);
bool placement_fail(struct placement *placement, uint32_t index, const char *what,
                    struct error *error);
