/*
 * Reaches paths below one open folder, the base, without following a symbolic link.
 *
 * Another user may replace any name below the base at any moment, so the kernel is never given a
 * path with a slash in it. Each folder on the way is opened from its parent with O_NOFOLLOW, and
 * the last name is acted on with an *at call. A link on the way gives ENOTDIR. Mounts are crossed,
 * and a folder on the way need not be readable.
 *
 * The folders that were used last stay open, so that the next file in one costs no extra call.
 * A folder that something else has moved is therefore still found under its old path, until
 * beneath_forget is called.
 *
 * Paths are relative, and "." is the base. Threads may share a base. The functions that take no
 * `struct error` report a failure in errno.
 */
#pragma once

#include <pthread.h>

#include "files/folder.h"

enum {
    BENEATH_CACHE_SIZE = 32,
    /* It grows only while all are held. This is two for each thread that there can be. */
    BENEATH_CACHE_MAX = 264,
};

struct cached_folder {
    int fd;     /* An O_PATH descriptor, or -1. */
    char *path; /* NULL if the folder has been forgotten. */
    size_t length;
    uint64_t used_at;
    atomic_uint users;
};

/* All zeros is a base that is not open. */
struct beneath {
    bool is_open;
    int fd;
    atomic_uint_least64_t *progress_count; /* Listing and removing make it grow. */
    pthread_mutex_t lock;                  /* It guards `clock` and `cache`. */
    uint64_t clock;
    struct cached_folder cache[BENEATH_CACHE_MAX];
    size_t cache_size;
};

/* The two arguments that an *at call takes in place of a path. */
struct location {
    int folder;
    const char *name; /* It points into the path that was looked up. */
    struct cached_folder *held;
};

/* Takes over `fd`, a descriptor of the base. */
void beneath_init(struct beneath *base, int fd, atomic_uint_least64_t *progress_count);
void beneath_free(struct beneath *base);

/*
 * Opens the folder that holds `path`. The descriptor lasts until location_release, which keeps
 * errno and may also be called after a failure.
 */
bool beneath_find(struct beneath *base, const char *path, struct location *at);
void location_release(struct location *at);

/* Makes later calls look up `path` and all below it afresh. */
void beneath_forget(struct beneath *base, const char *path);

/* Adds O_NOFOLLOW, O_CLOEXEC, and O_NONBLOCK in case the name is now a FIFO's. */
int beneath_open(struct beneath *base, const char *path, int flags, mode_t mode);
bool beneath_stat(struct beneath *base, const char *path, struct stat *status);
bool beneath_make_folder(struct beneath *base, const char *path, mode_t mode);
bool beneath_set_folder_mode(struct beneath *base, const char *path, mode_t mode);

/* Each of these takes the flags of its system call: unlinkat, renameat2 or linkat. */
bool beneath_unlink(struct beneath *base, const char *path, int flags);
bool beneath_rename(struct beneath *base, const char *from, const char *to, unsigned flags);
bool beneath_move_in(struct beneath *base, int folder, const char *name, const char *to,
                     unsigned flags);
bool beneath_link(struct beneath *base, int folder, const char *name, const char *to, int flags);

/* Creates the folder at the first `length` bytes of `path`, and its missing parents. */
bool beneath_make_folders(struct beneath *base, const char *path, size_t length,
                          struct error *error);

/* These do for a path below the base what folder_visit and folder_remove do. */
bool beneath_visit(struct beneath *base, const char *path, const char *shown, child_visitor *visit,
                   void *context, struct error *error);
bool beneath_remove(struct beneath *base, const char *path, struct error *error);
