#include "files/file_id.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/stat.h>

#include "base/checksum.h"
#include "base/file_system.h"
#include "base/io.h"
#include "base/lookup.h"
#include "base/memory.h"

static bool identify_kernel(uint64_t *kernel)
{
    static atomic_uint_least64_t known;
    char boot_id[64];

    if (known == 0) {
        int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
        ssize_t length = fd < 0 ? -1 : io_read_at(fd, boot_id, sizeof boot_id, 0);

        io_close(&fd);
        if (length < 0)
            return false;
        known = checksum_of(boot_id, (size_t)length).low;
    }
    *kernel = known;
    return true;
}

bool file_id_read(int folder, const char *path, bool follow, struct file_id *id)
{
    int fd = openat(folder, path, O_PATH | O_CLOEXEC | (follow ? 0 : O_NOFOLLOW));
    struct kernel_status status;
    char real[PATH_MAX];
    bool ok = fd >= 0 && file_system_fresh_status(fd, "", AT_EMPTY_PATH, &status) &&
              identify_kernel(&id->kernel) && file_system_real_path(fd, real);

    if (ok) {
        struct file_system file_system = file_system_of(fd);

        id->device = status.device;
        id->inode = status.inode;
        id->changed = status.changed;
        id->kind = status.mode & S_IFMT;
        /* The kernel knows the name also where the caller said "." or went through a link. */
        id->name = lookup_hash(span_of(basename(real)), 0);
        id->capacity = file_system.capacity;
        id->is_local = file_system.is_local;
    }
    io_close(&fd);
    return ok;
}

struct file_id file_id_beside(const struct file_id *neighbour, const char *name,
                              const struct stat *status)
{
    struct file_id id = *neighbour;

    id.inode = status->st_ino;
    id.changed = status->st_ctim;
    id.kind = status->st_mode & S_IFMT;
    id.name = lookup_hash(span_of(name), 0);
    return id;
}

/* Hosts made from one disk image have the same inode numbers and times, but not the same files. */
enum file_id_match file_id_compare(const struct file_id *left, const struct file_id *right)
{
    if (left->inode != right->inode || left->kind != right->kind)
        return FILE_ID_OTHER;
    if (left->kernel == right->kernel && left->device == right->device)
        return FILE_ID_SAME;
    if (left->is_local && right->is_local)
        return FILE_ID_OTHER;

    /*
     * The roots of most file systems have the same inode number, so their sizes must agree too.
     * That of a pool such as ZFS drifts a little.
     */
    uint64_t larger = MAX(left->capacity, right->capacity);
    return MIN(left->capacity, right->capacity) >= larger - larger / 8 ? FILE_ID_PERHAPS
                                                                       : FILE_ID_OTHER;
}

void file_id_put(struct buffer *buffer, const struct file_id *id)
{
    wire_put_u64(buffer, id->kernel);
    wire_put_u64(buffer, id->device);
    wire_put_u64(buffer, id->inode);
    wire_put_u64(buffer, (uint64_t)id->changed.tv_sec);
    wire_put_u32(buffer, (uint32_t)id->changed.tv_nsec);
    wire_put_u32(buffer, id->kind);
    wire_put_u32(buffer, id->name);
    wire_put_u64(buffer, id->capacity);
    wire_put_u8(buffer, id->is_local);
}

struct file_id file_id_get(struct reader *reader)
{
    struct file_id id;

    id.kernel = wire_get_u64(reader);
    id.device = wire_get_u64(reader);
    id.inode = wire_get_u64(reader);
    id.changed.tv_sec = (time_t)wire_get_u64(reader);
    id.changed.tv_nsec = wire_get_u32(reader);
    id.kind = wire_get_u32(reader);
    id.name = wire_get_u32(reader);
    id.capacity = wire_get_u64(reader);
    id.is_local = wire_get_u8(reader);
    return id;
}
