#include "base/file_system.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <mntent.h>
#include <stdio.h>
#include <string.h>
#include <sys/statfs.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/io.h"
#include "base/process.h"

/* The kernel's headers lack these, or have them only in recent versions. */
#define XFS_MAGIC 0x58465342U
#define F2FS_MAGIC 0xf2f52010U
#define OVERLAY_MAGIC 0x794c7630U
#define ZFS_MAGIC 0x2fc12fc1U
#define BCACHEFS_MAGIC 0xca451a4eU

/* Before Linux 5.8, syncfs succeeds whatever became of the writes. */
static bool syncfs_reports_errors(void)
{
    struct utsname system;

    return uname(&system) == 0 && strverscmp(system.release, "5.8") >= 0;
}

/*
 * Only known kinds are trusted. On Lustre, for one, syncfs returns before the servers have written
 * anything, and most FUSE file systems never hear of the call.
 */
static struct file_system describe_type(uint32_t type)
{
    switch (type) {
    case EXT4_SUPER_MAGIC:
    case F2FS_MAGIC:
        return (struct file_system){.is_local = true, .syncfs_suffices = syncfs_reports_errors()};
    case XFS_MAGIC:
        return (struct file_system){
            .is_local = true, .syncfs_suffices = syncfs_reports_errors(), .may_share_blocks = true};
    case TMPFS_MAGIC:
    case RAMFS_MAGIC:
        return (struct file_system){
            .is_local = true, .syncfs_suffices = syncfs_reports_errors(), .is_in_memory = true};
    case BTRFS_SUPER_MAGIC:
        return (struct file_system){
            .is_local = true, .syncfs_suffices = syncfs_reports_errors(), .may_compress = true};
    case ZFS_MAGIC:
    case BCACHEFS_MAGIC:
        return (struct file_system){.is_local = true, .may_compress = true};
    case OVERLAY_MAGIC:
        return (struct file_system){.is_local = true, .is_overlay = true};
    case MSDOS_SUPER_MAGIC:
    case SQUASHFS_MAGIC:
        return (struct file_system){.is_local = true};
    default:
        return (struct file_system){0};
    }
}

struct file_system file_system_of(int fd)
{
    struct statfs status;

    /* Before Linux 3.12, fstatfs refuses an O_PATH descriptor. */
    if (fstatfs(fd, &status) < 0 && statfs(file_system_fd_path(fd).text, &status) < 0)
        return (struct file_system){0};

    struct file_system file_system = describe_type((uint32_t)status.f_type);
    file_system.capacity = (uint64_t)status.f_blocks * (uint64_t)status.f_frsize;
    file_system.available = (uint64_t)(process_user() == 0 ? status.f_bfree : status.f_bavail) *
                            (uint64_t)status.f_frsize;
    return file_system;
}

struct phrase file_system_fd_path(int fd)
{
    struct phrase path;

    snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", fd);
    return path;
}

void file_system_blame_proc(struct error *error)
{
    if (error->code == ENOENT && access("/proc/self/fd", F_OK) < 0)
        error_advise(error, "mount /proc on this host");
}

bool file_system_real_path(int fd, char path[static PATH_MAX])
{
    ssize_t length = readlink(file_system_fd_path(fd).text, path, PATH_MAX - 1);

    path[length < 0 ? 0 : length] = '\0';
    return length >= 0;
}

/*
 * Without statx, only opening a file or a folder makes NFS ask its server. One that this user may
 * not read keeps the status that the kernel remembers.
 */
static bool status_after_opening(int folder, const char *path, int flags, struct stat *status)
{
    int nofollow = flags & AT_SYMLINK_NOFOLLOW ? O_NOFOLLOW : 0;
    int found = *path ? openat(folder, path, O_PATH | O_CLOEXEC | nofollow)
                      : fcntl(folder, F_DUPFD_CLOEXEC, 0);
    bool ok = found >= 0 && fstat(found, status) == 0;

    if (ok && (S_ISREG(status->st_mode) || S_ISDIR(status->st_mode)) &&
        !file_system_of(found).is_local) {
        int opened = open(file_system_fd_path(found).text, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

        ok = fstat(opened >= 0 ? opened : found, status) == 0;
        io_close(&opened);
    }
    io_close(&found);
    return ok;
}

bool file_system_fresh_status(int folder, const char *path, int flags, struct kernel_status *status)
{
    struct stat plain;

    if (kernel_status(folder, path, flags | KERNEL_FORCE_SYNC, status))
        return true;
    if (!kernel_lacks_call() || !status_after_opening(folder, path, flags, &plain))
        return false;
    *status = (struct kernel_status){.device = plain.st_dev,
                                     .inode = plain.st_ino,
                                     .mode = plain.st_mode,
                                     .size = plain.st_size,
                                     .changed = plain.st_ctim};
    return true;
}

bool file_system_list_mounts(int folder, struct buffer *mounts, struct error *error)
{
    char top[PATH_MAX], line[3 * PATH_MAX];
    FILE *table = file_system_real_path(folder, top) ? setmntent("/proc/self/mounts", "re") : NULL;
    size_t length = strcmp(top, "/") == 0 ? 0 : strlen(top);
    struct mntent mount;

    if (!table)
        return FAIL_ERRNO(error, "cannot list the mount points from /proc");
    while (getmntent_r(table, &mount, line, sizeof line))
        if (strncmp(mount.mnt_dir, top, length) == 0 && mount.mnt_dir[length] == '/' &&
            mount.mnt_dir[length + 1])
            wire_put_string(mounts, mount.mnt_dir + length + 1);
    endmntent(table);
    return !mounts->failed || FAIL_MEMORY(error);
}
