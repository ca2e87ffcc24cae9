/* Going through folders that are already on this host, never following a link. */
#pragma once

#include <stdatomic.h>
#include <sys/stat.h>

#include "base/wire.h"

struct child {
    int folder; /* a descriptor of its parent, which visit_children may replace with another */
    const char *name;
    struct buffer *path; /* the path that the walk began with, and the names since */
    atomic_uint_least64_t *progress_count; /* grows with each child that the walk visits */
    unsigned depth;                        /* below the start of the walk */
};

typedef bool child_visitor(void *context, struct child *child, struct error *error);

/*
 * Visits what the folder `self` holds. The visitor may remove it. However deep a walk goes, it
 * keeps only a few dozen descriptors open.
 */
bool visit_children(struct child *self, child_visitor *visit, void *context, struct error *error);

/* The same for a folder at `path`, with the children's paths beginning at `shown`. */
bool visit_folder(const char *path, const char *shown, atomic_uint_least64_t *progress_count,
                  child_visitor *visit, void *context, struct error *error);

/* Gives the status of a child. If it has vanished, `st_mode` is 0. */
bool child_status(const struct child *child, struct stat *status, struct error *error);

/* Like statx, but has a network file system ask its server. Reports like a system call. */
bool read_fresh_status(int folder, const char *path, int flags, struct statx *status);

/* Bind mounts too. */
bool is_mount_point(int folder, const char *name);

/*
 * Lets the owner list and change a folder, and tells whether that changed its mode. Whoever may not
 * will learn so from the next call.
 */
bool open_up_folder(int parent, const char *name, const struct stat *status);

/* Takes back open_up_folder. Reports like a system call. */
bool restore_mode(int parent, const char *name, const struct stat *status);

/* Whether NFS or FUSE gave this name to a removed file, which goes when it is no longer open. */
bool is_open_remnant(const char *name);

/* Removes a file, or a folder with all in it, but crosses no mount point. Absence is success. */
bool remove_child(struct child *child, struct error *error);
bool remove_path(int parent, const char *path, atomic_uint_least64_t *progress_count,
                 struct error *error);
