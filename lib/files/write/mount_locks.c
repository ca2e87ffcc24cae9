#include "files/write/mount_locks.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "files/file_system.h"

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
    struct stat status;

    snprintf(path, sizeof path, "%s", mount);

    uint32_t index = manifest_find_path(&placement->manifest, path);
    return index == NO_ENTRY || lstat(mount, &status) < 0 || !S_ISDIR(status.st_mode) ||
           is_listed(placement, &status) ||
           source_ids_match(&placement->sources, AT_FDCWD, mount, &status, index) != SOURCE_NONE ||
           ARRAY_PUSH(&placement->mount_locks,
                      ((struct mount_lock){
                          .entry = index, .device = status.st_dev, .inode = status.st_ino}),
                      error);
}

static bool list_mounts(struct placement *placement, struct error *error)
{
    struct buffer mounts = {0};
    char base[PATH_MAX];
    bool ok = (getcwd(base, sizeof base) || FAIL_ERRNO(error, "cannot list the mount points")) &&
              file_system_list_mounts(base, &mounts, error);

    for (struct reader reader = reader_over(buffer_span(&mounts)); ok && reader.left > 0;)
        ok = list_mount(placement, wire_get_string(&reader), error);
    buffer_free(&mounts);
    return ok;
}

/* Where no lock can be made, no host can write either. */
static bool try_all(struct placement *placement, bool *own_job, struct error *error)
{
    struct path path;

    for (size_t i = 0; i < placement->mount_locks.count; i++) {
        struct mount_lock *mount = &placement->mount_locks.items[i];

        if (!claim_turn(&mount->lock, final_path(placement, mount->entry, &path),
                        domain_of(mount->inode, "/mount"), &placement->claimant, own_job, error) &&
            error->code != EACCES && error->code != EROFS)
            return placement_blame(placement, mount->entry, error);
    }
    return true;
}

/*
 * None is held between tries, so hosts that come to their mounts in another order cannot deadlock.
 */
bool mount_locks_take(struct placement *placement, struct error *error)
{
    struct claim_retry retry = {0};
    bool own_job = false;

    if (!list_mounts(placement, error))
        return false;
    while (!try_all(placement, &own_job, error)) {
        for (size_t i = 0; i < placement->mount_locks.count; i++)
            lock_release(&placement->mount_locks.items[i].lock);
        if (own_job)
            retry.deadline = 0;
        if (!claim_retry(&retry, &placement->claimant, error))
            return false;
    }
    return true;
}
