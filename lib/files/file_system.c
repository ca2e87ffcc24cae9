#include "files/file_system.h"

#include <limits.h>
#include <linux/magic.h>
#include <mntent.h>
#include <stdio.h>
#include <string.h>
#include <sys/statfs.h>
#include <sys/utsname.h>

/* The kernel's headers lack these, or have them only in recent versions. */
#define ZFS_MAGIC 0x2fc12fc1U
#define BCACHEFS_MAGIC 0xca451a4eU

/* Before Linux 5.8, syncfs succeeds whatever became of the writes. */
static bool syncfs_reports_errors(void)
{
    struct utsname system;

    return uname(&system) == 0 && strverscmp(system.release, "5.8") >= 0;
}

/*
 * Only known kinds get credit. On Lustre, for one, syncfs returns before the servers have stored
 * anything, and most FUSE file systems never hear of the call.
 */
static struct file_system describe_type(uint32_t type)
{
    switch (type) {
    case EXT4_SUPER_MAGIC:
    case XFS_SUPER_MAGIC:
    case F2FS_SUPER_MAGIC:
    case TMPFS_MAGIC:
    case RAMFS_MAGIC:
        return (struct file_system){.is_local = true, .syncfs_suffices = syncfs_reports_errors()};
    case BTRFS_SUPER_MAGIC:
        return (struct file_system){
            .is_local = true, .syncfs_suffices = syncfs_reports_errors(), .may_compress = true};
    case ZFS_MAGIC:
    case BCACHEFS_MAGIC:
        return (struct file_system){.is_local = true, .may_compress = true};
    case OVERLAYFS_SUPER_MAGIC:
        return (struct file_system){.is_local = true, .is_overlay = true};
    case MSDOS_SUPER_MAGIC:
    case SQUASHFS_MAGIC:
        return (struct file_system){.is_local = true};
    default:
        return (struct file_system){0};
    }
}

static struct file_system describe(const struct statfs *status)
{
    struct file_system file_system = describe_type((uint32_t)status->f_type);

    file_system.capacity = (uint64_t)status->f_blocks * (uint64_t)status->f_frsize;
    return file_system;
}

struct file_system file_system_of(int fd)
{
    struct statfs status;

    return fstatfs(fd, &status) == 0 ? describe(&status) : (struct file_system){0};
}

struct file_system file_system_at(const char *path)
{
    struct statfs status;

    return statfs(path, &status) == 0 ? describe(&status) : (struct file_system){0};
}

bool file_system_list_mounts(const char *folder, struct buffer *mounts, struct error *error)
{
    FILE *table = setmntent("/proc/self/mounts", "re");
    size_t length = strcmp(folder, "/") == 0 ? 0 : strlen(folder);
    char line[3 * PATH_MAX];
    struct mntent mount;

    if (!table)
        return FAIL_ERRNO(error, "cannot list the mount points");
    while (getmntent_r(table, &mount, line, sizeof line))
        if (strncmp(mount.mnt_dir, folder, length) == 0 && mount.mnt_dir[length] == '/' &&
            mount.mnt_dir[length + 1])
            wire_put_string(mounts, mount.mnt_dir + length + 1);
    endmntent(table);
    return !mounts->failed || FAIL_MEMORY(error);
}
