/*
 * Makes files and folders durable, and learns whether that worked. The functions that flush report
 * a failure in errno.
 */
#pragma once

#include <sys/types.h>

#include "base/memory.h"
#include "files/write/beneath.h"

struct flushed_file_system {
    dev_t device;
    int fd; /* -1 if nothing could be opened there. */
    bool is_local;
};

/* The file systems that a job writes to. All zeros is none. */
struct flusher {
    ARRAY(struct flushed_file_system) file_systems;
    bool has_remote;  /* One of them is not known to be local. */
    bool needs_fsync; /* On one of them, flush_file_systems does not do all that is needed. */
};

/*
 * Adds the file system of a folder, if it is new, and gives its number. Call it before writing
 * there, since syncfs reports only the failures that come after its descriptor was opened.
 */
bool flusher_watch(struct flusher *flusher, struct beneath *base, const char *folder, dev_t device,
                   uint32_t *number, struct error *error);
void flusher_free(struct flusher *flusher);

/* Calls syncfs on those that are local. Even where that is not enough, it makes fsync quick. */
bool flush_file_systems(const struct flusher *flusher);

/*
 * These take the result of an open for reading, which may be -1 with errno, and close it. For a
 * file, errno is EINVAL if the file system has no flush.
 */
bool flush_file(int fd);
bool flush_folder(const struct flusher *flusher, int fd);
