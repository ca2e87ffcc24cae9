/* Going through folders that are already on this host, never following a link. */
#pragma once

#include <sys/stat.h>

#include "base/wire.h"

struct child {
    int folder; /* a descriptor of its parent */
    const char *name;
    struct buffer *path; /* the path that the walk began with, and the names since */
};

typedef bool child_visitor(void *context, const struct child *child, struct error *error);

/* Visits what the folder `self` holds. The visitor may remove it. */
bool visit_children(const struct child *self, child_visitor *visit, void *context,
                    struct error *error);

/* The same for a folder at `path`, with the children's paths beginning at `shown`. */
bool visit_folder(const char *path, const char *shown, child_visitor *visit, void *context,
                  struct error *error);

/* Gives the status of a child. If it has vanished, `st_mode` is 0. */
bool child_status(const struct child *child, struct stat *status, struct error *error);

/* Bind mounts too. */
bool is_mount_point(const struct child *child);

/* Lets the owner read and change a folder. Whoever cannot will learn so from the next call. */
bool open_up_folder(int parent, const char *name, const struct stat *status);

/* Removes a file, or a folder with all in it, but crosses no mount point. Absence is success. */
bool remove_child(const struct child *child, struct error *error);
bool remove_path(int parent, const char *path, struct error *error);
