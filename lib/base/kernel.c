#include "base/kernel.h"

#include <errno.h>
#include <stdint.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

/* Old headers lack some of the numbers. Other architectures need the headers of Linux 4.11. */
#if defined __x86_64__
enum {
    CALL_RENAMEAT2 = 316,
    CALL_GETRANDOM = 318,
    CALL_MEMFD_CREATE = 319,
    CALL_COPY_FILE_RANGE = 326,
    CALL_STATX = 332,
};
#else
enum {
    CALL_RENAMEAT2 = __NR_renameat2,
    CALL_GETRANDOM = __NR_getrandom,
    CALL_MEMFD_CREATE = __NR_memfd_create,
    CALL_COPY_FILE_RANGE = __NR_copy_file_range,
    CALL_STATX = __NR_statx,
};
#endif

enum {
    CALL_FACCESSAT2 = 439, /* Since Linux 5.1, a new call has one number everywhere. */
    MEMORY_FILE_CLOSE_ON_EXEC = 1,
    STATUS_BASIC_FIELDS = 0x7ff,
    ATTRIBUTE_MOUNT_ROOT = 0x2000,
};

/* This is the kernel's struct statx. */
struct raw_status {
    uint32_t mask, block_size;
    uint64_t attributes;
    uint32_t links, user, group;
    uint16_t mode;
    uint64_t inode, size, blocks, known_attributes;
    struct {
        int64_t seconds;
        uint32_t nanoseconds, reserved;
    } accessed, born, changed, modified;
    uint32_t special_major, special_minor, device_major, device_minor;
    uint64_t rest[14];
};
_Static_assert(sizeof(struct raw_status) == 256, "statx writes 256 bytes");

bool kernel_lacks_call(void)
{
    return errno == ENOSYS || errno == EPERM;
}

pid_t kernel_thread_id(void)
{
    return (pid_t)syscall(SYS_gettid);
}

/* Neither source cuts a read of up to 256 bytes short. */
bool kernel_random(void *data, size_t length)
{
    ssize_t count = TEMP_FAILURE_RETRY(syscall(CALL_GETRANDOM, data, length, 0));

    if (count < 0 && kernel_lacks_call()) {
        int fd = open("/dev/urandom", O_RDONLY | O_CLOEXEC);

        if (fd < 0)
            return false;
        count = TEMP_FAILURE_RETRY(read(fd, data, length));
        close(fd);
    }
    if (count >= 0 && (size_t)count != length)
        errno = EIO;
    return count == (ssize_t)length;
}

/* The older call judges by the real user, which is the same unless the program is set-id. */
bool kernel_may_access(int folder, const char *path, int mode)
{
    return syscall(CALL_FACCESSAT2, folder, path, mode, AT_EACCESS) == 0 ||
           (kernel_lacks_call() && syscall(SYS_faccessat, folder, path, mode) == 0);
}

int kernel_memory_file(const char *name)
{
    return (int)syscall(CALL_MEMFD_CREATE, name, MEMORY_FILE_CLOSE_ON_EXEC);
}

ssize_t kernel_copy_range(int from, int to, off_t offset, size_t length)
{
    off_t in = offset, out = offset;

    return syscall(CALL_COPY_FILE_RANGE, from, &in, to, &out, length, 0);
}

bool kernel_share_range(int from, int to, off_t offset, size_t length)
{
    struct raw_clone_range {
        int64_t from;
        uint64_t from_offset, length, to_offset;
    } range = {from, (uint64_t)offset, length, (uint64_t)offset};

    return syscall(SYS_ioctl, to, (unsigned long)_IOW(0x94, 13, struct raw_clone_range), &range) ==
           0;
}

bool kernel_rename(int from_folder, const char *from, int to_folder, const char *to, unsigned flags)
{
    return (flags ? syscall(CALL_RENAMEAT2, from_folder, from, to_folder, to, flags)
                  : renameat(from_folder, from, to_folder, to)) == 0;
}

bool kernel_status(int folder, const char *path, int flags, struct kernel_status *status)
{
    struct raw_status raw;

    if (syscall(CALL_STATX, folder, path, flags, STATUS_BASIC_FIELDS, &raw) < 0)
        return false;
    *status = (struct kernel_status){
        .device = makedev(raw.device_major, raw.device_minor),
        .inode = raw.inode,
        .mode = raw.mode,
        .size = (off_t)raw.size,
        .changed = {raw.changed.seconds, raw.changed.nanoseconds},
        .knows_mount_roots = raw.known_attributes & ATTRIBUTE_MOUNT_ROOT,
        .is_mount_root = raw.attributes & ATTRIBUTE_MOUNT_ROOT,
    };
    return true;
}
