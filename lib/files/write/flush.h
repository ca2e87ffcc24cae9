/*
 * Makes files and folders durable, and learns whether that worked. The calls that flush report like
 * system calls.
 */
#pragma once

#include <sys/types.h>

#include "base/memory.h"

struct flushed_file_system {
    dev_t device;
    int fd; /* -1 if nothing could be opened there */
    bool is_local;
    bool syncfs_suffices;
};

/* The file systems that a job writes to. All zeros is none. */
struct flusher {
    ARRAY(struct flushed_file_system) file_systems;
};

/*
 * Adds the file system of a folder, if it is new, and gives its number. Call it before writing
 * there, since syncfs reports only the failures that come after its descriptor was opened.
 */
bool flusher_watch(struct flusher *flusher, const char *folder, dev_t device, uint32_t *number,
                   struct error *error);
void flusher_free(struct flusher *flusher);

bool flusher_all_are_local(const struct flusher *flusher);

/* Whether flush_file_systems does all that is needed. */
bool flusher_syncfs_suffices(const struct flusher *flusher);

/* Calls syncfs on those that are local. Even where that is not enough, it makes fsync quick. */
bool flush_file_systems(const struct flusher *flusher);

/* `flags` is O_NOFOLLOW or 0. The error is EINVAL if the file system has no flush. */
bool flush_file(const char *path, int flags);
bool flush_folder(const struct flusher *flusher, const char *path);
