#include "files/write/mount_locks.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

#include "base/file_system.h"
#include "base/io.h"

/* One folder may be mounted in two places. */
static bool is_listed(const struct placement *placement, const struct stat *status)
{
    for (size_t i = 0; i < placement->mount_locks.count; i++)
        if (placement->mount_locks.items[i].device == status->st_dev &&
            placement->mount_locks.items[i].inode == status->st_ino)
            return true;
    return false;
}

static bool list_mount(struct placement *placement, const char *mount, struct error *error)
{
    char path[PATH_MAX];
    struct location at = {0};
    struct stat status;

    snprintf(path, sizeof path, "%s", mount);

    uint32_t index = manifest_find_path(&placement->manifest, path);
    bool is_written =
        index != NO_ENTRY && beneath_find(placement->base, mount, &at) &&
        fstatat(at.folder, at.name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(status.st_mode) &&
        source_ids_match(&placement->sources, at.folder, at.name, &status, index) == SOURCE_NONE;
    location_release(&at);
    return !is_written || is_listed(placement, &status) ||
           ARRAY_PUSH(&placement->mount_locks,
                      ((struct mount_lock){
                          .entry = index, .device = status.st_dev, .inode = status.st_ino}),
                      error);
}

static bool list_mounts(struct placement *placement, struct error *error)
{
    struct buffer mounts = {0};
    bool ok = file_system_list_mounts(placement->base->fd, &mounts, error);

    for (struct reader reader = reader_over(buffer_span(&mounts)); ok && reader.left > 0;)
        ok = list_mount(placement, wire_get_string(&reader), error);
    buffer_free(&mounts);
    return ok;
}

static bool try_all(struct placement *placement, struct error *error)
{
    for (size_t i = 0; i < placement->mount_locks.count; i++) {
        struct mount_lock *mount = &placement->mount_locks.items[i];
        int folder =
            placement_open_entry(placement, mount->entry, NAME_FINAL, O_PATH | O_DIRECTORY);
        bool ok = (folder >= 0 || FAIL_ERRNO(error, "cannot open it")) &&
                  claim_turn(&mount->lock, folder, hidden_lock_id(mount->inode, "/mount"),
                             &placement->claimant, error);

        io_close(&folder);
        /* Where no lock can be made, no host can write either. */
        if (!ok && error->code != EACCES && error->code != EROFS)
            return placement_blame(placement, mount->entry, error);
    }
    return true;
}

/* No lock is held between tries, so hosts with their mounts in another order cannot deadlock. */
bool mount_locks_take(struct placement *placement, struct error *error)
{
    if (!list_mounts(placement, error))
        return false;
    for (struct claim_retry retry = {0}; !try_all(placement, error);) {
        for (size_t i = 0; i < placement->mount_locks.count; i++)
            lock_release(&placement->mount_locks.items[i].lock);
        if (!claim_retry(&retry, &placement->claimant))
            return false;
    }
    return true;
}

void mount_locks_release(struct placement *placement, uint32_t index)
{
    for (size_t i = 0; i < placement->mount_locks.count; i++)
        if (placement->mount_locks.items[i].entry == index)
            lock_release(&placement->mount_locks.items[i].lock);
}
