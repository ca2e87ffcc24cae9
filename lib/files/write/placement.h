/*
 * Where each entry of a manifest belongs on this host, and what is there now.
 *
 * An entry that has to be made is *staged*: under a hidden name beside its final one or, if its
 * parent is staged, under its own name inside that. So a new folder arrives by one rename.
 */
#pragma once

#include "files/ignore.h"
#include "files/inode_set.h"
#include "files/layout.h"
#include "files/source_ids.h"
#include "files/write/destination.h"
#include "files/write/donors.h"
#include "files/write/entry_state.h"
#include "files/write/flush.h"
#include "files/write/leftover.h"
#include "payload/sink.h"

#define SAME_NAME_ADVICE \
    "DEST takes two of the source's names for one, as a file system that ignores letter case does"

#define IN_PLACE_ADVICE "a changed file is rebuilt beside the old one, unless --inplace is given"

/* The lock on a file system that is mounted at an entry. mount_locks.h says why it is taken. */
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
    struct entry_state *states;  /* One for each entry, from placement_begin on. */
    const struct layout *layout; /* NULL if the files do not arrive in blocks of their own. */
    struct phrase unpack_folder; /* The hidden name that holds an archive's files, or "". */
    struct source_ids sources;
    struct destination destination;
    struct beneath *base; /* The destination's base, at which the entries' paths start. */
    struct ignore ignore;
    struct ignore spared;
    struct donors donors;
    struct sweeper sweeper;
    struct flusher flusher;
    struct lookup carried; /* The inode numbers of the extras that carry_extras has linked. */
    ARRAY(struct mount_lock) mount_locks;

    /* These belong to room_make. */
    pthread_mutex_t room_lock;
    bool room_tried;
    bool room_made;

    bool is_in_source; /* DEST is the very folder that is being sent. */
    bool switched_in_two_steps;
    bool committed;
    bool has_old_content;
};

enum entry_name {
    NAME_FINAL,
    NAME_STAGED,   /* With MARK_IN_PLACE, this is the final name. */
    NAME_CURRENT,  /* Before the commit: the staged name if it is staged, else the final. */
    NAME_REPLACED, /* The hidden name to which the commit moves what it replaces. */
};

/* Compiles the request's patterns. `placement` must be all zeros. */
bool placement_init(struct placement *placement, struct sink *sink, struct error *error);
void placement_free(struct placement *placement);

/* Decodes the manifest and the sources' ids, opens DEST, and calls placement_begin. */
bool placement_open(struct placement *placement, enum destination_use use, struct error *error);

/* Allocates the entries' states, once the manifest is whole. */
bool placement_begin(struct placement *placement, struct error *error);

/* Gives the claimant the names that the manifest has for the folder DEST. */
bool placement_set_scope(struct placement *placement, struct error *error);

/*
 * Looks at an entry's final name, and sets its `found`. Its parent must have been inspected. `old`
 * gets the status of whatever was found.
 */
bool placement_inspect(struct placement *placement, uint32_t index, const struct entry *entry,
                       struct stat *old, struct error *error);

/* Returns whether the entry has any of these marks. */
static inline bool placement_has(const struct placement *placement, uint32_t index, unsigned marks)
{
    return (placement->states[index].marks & marks) != 0;
}

/* Returns whether the source stands for the whole folder, and not just for some names in it. */
bool placement_owns_folder(const struct placement *placement, uint32_t index);

/* Returns whether an old entry keeps its own mode, owner and attributes, if its content stays. */
bool placement_keeps_metadata(const struct placement *placement, uint32_t index);

/* Returns whether --delete removes what the source lacks from the folder at an entry's name. */
bool placement_deletes_in(const struct placement *placement, uint32_t index);

/* Returns whether --inplace is worth advising, if there is no room for an entry. */
bool placement_could_write_in_place(const struct placement *placement, uint32_t index);

/* Returns whether hidden names with this lock id are this job's own. */
bool placement_holds_lock(const struct placement *placement, uint32_t lock_id);

/* Returns a path below the base, which lasts as long as `path`. */
const char *placement_path(const struct placement *placement, uint32_t index, enum entry_name name,
                           struct path *path);

/*
 * These are for reading an entry, and report a failure in errno. They follow links only in the
 * final name of an entry with MARK_SOURCE, where -L may have sent what a link leads to.
 */
bool placement_find(const struct placement *placement, uint32_t index, enum entry_name name,
                    struct path *path, struct location *at);
bool placement_stat(const struct placement *placement, uint32_t index, enum entry_name name,
                    struct stat *status);
int placement_open_entry(const struct placement *placement, uint32_t index, enum entry_name name,
                         int flags);

/* Returns whether what is at `at`, which is no folder, has the entry's size, target or device. */
bool placement_has_same_size(const struct location *at, const struct stat *status,
                             const struct entry *entry);

/* Returns whether a file could be read, and has only zeros where the entry has holes. */
bool placement_holes_are_blank(const struct placement *placement, uint32_t index,
                               enum entry_name name, const struct entry *entry);

/*
 * These compare a file with the entry's stamp. They fail if it has changed, and set MARK_SUSPECT if
 * only its content can tell.
 */
bool placement_check_status(struct placement *placement, uint32_t index, const struct stat *status,
                            struct error *error);
bool placement_check_file(struct placement *placement, uint32_t index, int fd, struct error *error);

/*
 * These record an error under the entry's final path, and return false. placement_blame puts the
 * path in front of an error that is already recorded, and placement_fail describes errno.
 */
bool placement_blame(struct placement *placement, uint32_t index, struct error *error);
bool placement_fail(struct placement *placement, uint32_t index, const char *what,
                    struct error *error);
bool placement_fail_as_changed(struct placement *placement, uint32_t index, struct error *error);
bool placement_fail_as_source(struct placement *placement, uint32_t index, struct error *error);
