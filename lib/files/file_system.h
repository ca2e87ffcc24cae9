/* What relaycp may assume about a file system, and where others are mounted. */
#pragma once

#include "base/wire.h"

/* All zeros is what holds for a file system that is not known, or that cannot be asked. */
struct file_system {
    bool is_local;        /* Only this kernel writes to it, so its locks reach every writer. */
    bool syncfs_suffices; /* syncfs makes all of it durable, and reports failed writes. */
    bool may_compress;    /* A file may take less room than its size. */
    bool is_overlay;
    uint64_t capacity; /* in bytes */
};

struct file_system file_system_of(int fd);
struct file_system file_system_at(const char *path);

/*
 * Appends, as strings, the mount points below the absolute and resolved path `folder`. They are
 * relative to it.
 */
bool file_system_list_mounts(const char *folder, struct buffer *mounts, struct error *error);
