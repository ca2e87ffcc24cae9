#include "files/write/flush.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/file_system.h"
#include "base/io.h"
#include "base/kernel.h"

bool flusher_watch(struct flusher *flusher, struct beneath *base, const char *folder, dev_t device,
                   uint32_t *number, struct error *error)
{
    for (*number = 0; *number < flusher->file_systems.count; ++*number)
        if (flusher->file_systems.items[*number].device == device)
            return true;

    /* A drop box cannot be opened, but a nameless file in it serves as well. */
    int fd = beneath_open(base, folder, O_RDONLY | O_DIRECTORY, 0);
    if (fd < 0)
        fd = beneath_open(base, folder, O_TMPFILE | O_WRONLY, 0600);

    int place = fd < 0 ? beneath_open(base, folder, O_PATH, 0) : -1;
    struct file_system kind = file_system_of(fd < 0 ? place : fd);
    io_close(&place);
    flusher->has_remote |= !kind.is_local;
    flusher->needs_fsync |= !kind.syncfs_suffices || fd < 0;
    if (ARRAY_PUSH(&flusher->file_systems,
                   ((struct flushed_file_system){device, fd, kind.is_local}), error))
        return true;
    io_close(&fd);
    return false;
}

void flusher_free(struct flusher *flusher)
{
    for (size_t i = 0; i < flusher->file_systems.count; i++)
        io_close(&flusher->file_systems.items[i].fd);
    free(flusher->file_systems.items);
}

bool flush_file_systems(const struct flusher *flusher)
{
    for (size_t i = 0; i < flusher->file_systems.count; i++) {
        const struct flushed_file_system *file_system = &flusher->file_systems.items[i];

        /* Before Linux 3.11 there are no nameless files, so a drop box leaves only this way. */
        if (file_system->is_local && file_system->fd < 0)
            sync();
        else if (file_system->is_local && syncfs(file_system->fd) < 0)
            return false;
    }
    return true;
}

bool flush_file(int fd)
{
    bool ok = fd >= 0 && fsync(fd) == 0;

    io_close(&fd);
    return ok;
}

/*
 * A file system that cannot flush a folder writes each change of one at once. A folder that its
 * owner may not open is flushed with the whole file system.
 */
bool flush_folder(const struct flusher *flusher, int fd)
{
    return flush_file(fd) || errno == EINVAL || (errno == EACCES && flush_file_systems(flusher));
}
