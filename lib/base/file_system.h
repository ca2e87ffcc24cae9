/* What relaycp may assume about a file system, and what the kernel can tell about a descriptor. */
#pragma once

#include <limits.h>
#include <sys/stat.h>

#include "base/format.h"
#include "base/kernel.h"
#include "base/wire.h"

/* All zeros is what holds for a file system that is not known, or that cannot be asked. */
struct file_system {
    bool is_local;         /* Only this kernel writes to it, so its locks reach every writer. */
    bool syncfs_suffices;  /* syncfs makes all of it durable, and reports failed writes. */
    bool may_compress;     /* A file may take less room than its size. */
    bool may_share_blocks; /* A copy of a file may take no room. */
    bool is_overlay;
    bool is_in_memory;  /* The page cache is all that it has. */
    uint64_t capacity;  /* Its size in bytes. */
    uint64_t available; /* The number of bytes that this user can still write. */
};

/* Every descriptor in this header may have been opened with O_PATH. */
struct file_system file_system_of(int fd);

/*
 * Returns a path in /proc for calls that take no O_PATH descriptor. It leads to the very file that
 * `fd` was opened on, and no further even if that is a symbolic link.
 */
struct phrase file_system_fd_path(int fd);

/* Adds advice to an error that may come from such a path on a host that lacks /proc. */
void file_system_blame_proc(struct error *error);

/* Gives the absolute path that `fd` has now, with no links in it. Reports a failure in errno. */
bool file_system_real_path(int fd, char path[static PATH_MAX]);

/* Works as fstatat, but makes a network file system ask its server. Reports a failure in errno. */
bool file_system_fresh_status(int folder, const char *path, int flags,
                              struct kernel_status *status);

/* Appends, as strings, the mount points below `folder`. Their paths are relative to it. */
bool file_system_list_mounts(int folder, struct buffer *mounts, struct error *error);

/* Returns the bytes that removing a file's name frees. That is none while it has another name. */
static inline uint64_t file_system_room_freed(const struct stat *status)
{
    return status->st_nlink > 1 ? 0 : (uint64_t)status->st_blocks * S_BLKSIZE;
}
