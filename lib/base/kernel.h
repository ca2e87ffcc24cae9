/*
 * The system calls that glibc 2.17 has no function for. One binary runs on every glibc from that
 * one on, so they are made by number. Each reports a failure in errno.
 *
 * Linux 3.10 lacks most of them too, and a container's seccomp filter may refuse them with EPERM.
 */
#pragma once

#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/types.h>

#ifndef RENAME_NOREPLACE
#define RENAME_NOREPLACE 1
#endif
#ifndef RENAME_EXCHANGE
#define RENAME_EXCHANGE 2
#endif
#ifndef F_OFD_SETLK
#define F_OFD_SETLK 37
#endif
#ifndef O_TMPFILE
#define O_TMPFILE (020000000 | O_DIRECTORY)
#endif

/* Returns whether errno may mean that the kernel lacks the call, or that a filter hides it. */
bool kernel_lacks_call(void);

pid_t kernel_thread_id(void);

/* Fills `data` with at most 256 random bytes that are fit for keys. It works on every kernel. */
bool kernel_random(void *data, size_t length);

/* Works as faccessat with AT_EACCESS, which newer C libraries do not manage under such a filter. */
bool kernel_may_access(int folder, const char *path, int mode);

/* This is memfd_create, which came with Linux 3.17. The descriptor is closed on exec. */
int kernel_memory_file(const char *name);

/* This is copy_file_range, which came with Linux 4.5, for one offset in both files. */
ssize_t kernel_copy_range(int from, int to, off_t offset, size_t length);

/*
 * This is FICLONERANGE, of the same age. It makes two files share the blocks of a range that is not
 * empty, and fails at once where the file system cannot do that.
 */
bool kernel_share_range(int from, int to, off_t offset, size_t length);

/* This is renameat2. A flag needs Linux 3.15, and a file system that knows it. */
bool kernel_rename(int from_folder, const char *from, int to_folder, const char *to,
                   unsigned flags);

enum {
    KERNEL_FORCE_SYNC = 0x2000 /* This flag makes a network file system ask its server. */
};

/* Part of what statx tells. */
struct kernel_status {
    dev_t device;
    ino_t inode;
    mode_t mode;
    off_t size;
    struct timespec changed;
    bool knows_mount_roots; /* It is false before Linux 5.8. */
    bool is_mount_root;
};

/* This is statx, which came with Linux 4.11. It takes fstatat's flags and KERNEL_FORCE_SYNC. */
bool kernel_status(int folder, const char *path, int flags, struct kernel_status *status);
