/* Lists, opens up and removes folders that are already on this host, never following a link. */
#pragma once

#include <stdatomic.h>
#include <sys/stat.h>

#include "base/wire.h"

/* One name in a folder that is being walked. */
struct child {
    int folder; /* A descriptor of its parent. A walk below the child may replace it. */
    const char *name;
    struct buffer *path;                   /* Its path, for messages and patterns. */
    atomic_uint_least64_t *progress_count; /* It grows with each child that the walk visits. */
    unsigned depth;                        /* The number of levels below the walk's start. */
};

/* A visitor may remove the child. Returning false ends the walk. */
typedef bool child_visitor(void *context, struct child *child, struct error *error);

/*
 * Visits each name in the folder `self`. However deep a walk goes, it keeps only a few dozen
 * descriptors open.
 */
bool folder_visit_children(struct child *self, child_visitor *visit, void *context,
                           struct error *error);

/* Begins a walk at the folder `name` in `parent`. The children's paths begin with `shown`. */
bool folder_visit(int parent, const char *name, const char *shown,
                  atomic_uint_least64_t *progress_count, child_visitor *visit, void *context,
                  struct error *error);

/* Gives the status of a child. If it has vanished, `st_mode` is 0. */
bool child_status(const struct child *child, struct stat *status, struct error *error);

/*
 * Returns whether anything is mounted on the child, be it only another folder of the same disk. It
 * keeps errno.
 */
bool child_is_mount_point(const struct child *child);

/*
 * Writes the child's path to the empty `path`, with `folder` in place of its first `prefix` bytes.
 * Returns that text. The caller checks `path->failed`.
 */
const char *child_path_under(const struct child *child, size_t prefix, const char *folder,
                             struct buffer *path);

/* Returns whether NFS or FUSE gave this name to a removed file that is still open. */
bool child_is_open_remnant(const struct child *child);

/* Removes a file, or a folder with all in it, but crosses no mount point. Absence is success. */
bool child_remove(struct child *child, struct error *error);

/* Does the same, and adds the room that the removed files took to `*freed`, unless that is NULL. */
bool child_remove_counting(struct child *child, uint64_t *freed, struct error *error);

/* Does what child_remove does to `name` in `parent`. Errors call it `shown`. */
bool folder_remove(int parent, const char *name, const char *shown,
                   atomic_uint_least64_t *progress_count, struct error *error);

/* Returns an O_PATH descriptor of a folder, or -1 with errno, which is ENOTDIR for a link. */
int folder_open(int parent, const char *name);

/* Sets the mode of the folder `name`, or of `parent` if that is "". Reports a failure in errno. */
bool folder_set_mode(int parent, const char *name, mode_t mode);

/*
 * Lets the owner list and change a folder, and returns whether that changed its mode. A user who
 * may not do so learns it from the next call on the folder.
 */
bool folder_open_up(int parent, const char *name, const struct stat *status);

/* Returns whether a folder's mode lets its owner list it, and look at what it holds. */
static inline bool folder_is_listable(const struct stat *status)
{
    return (status->st_mode & (S_IRUSR | S_IXUSR)) == (S_IRUSR | S_IXUSR);
}
