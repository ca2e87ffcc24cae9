#include <errno.h>
#include <fcntl.h>
#include <mntent.h>
#include <stdio.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/process.h"
#include "payload/content.h"
#include "payload/extras.h"
#include "payload/folder.h"
#include "payload/metadata.h"
#include "payload/stage.h"

/* The room that one file system must have, and an old folder on it. */
struct need {
    dev_t device;
    uint32_t folder;
    uint64_t bytes;
};

struct preparation {
    struct placement *placement;
    ARRAY(struct need) needs;
    uint32_t *need_of; /* for each folder entry */
    uint32_t folder;   /* that is being searched for strays */
};

/* Pushed onto itself, a source is found unchanged. Anything else would write into it. */
static bool spare_source(struct placement *placement, uint32_t index, const struct entry *entry,
                         const struct stat *old, struct error *error)
{
    if (!is_marked(placement, index, MARK_OLD | MARK_CLASH) || !is_source(placement, old) ||
        (is_marked(placement, index, MARK_OLD) && times_equal(old->st_mtim, entry->modified)))
        return true;
    error_set(error, "is the source itself, which the push would change");
    return placement_blame(placement, index, error);
}

static bool is_reusable_file(struct placement *placement, const char *path,
                             const struct entry *entry, const struct stat *found)
{
    /* With a second name it is a live file, linked in by an --atomic job. */
    return entry_has_content(entry) && S_ISREG(found->st_mode) && found->st_nlink == 1 &&
           chmod(path, S_IRUSR | S_IWUSR) == 0 &&
           holes_are_blank(path, entry, &placement->sink->strides);
}

/* Leaves `found->st_mode` 0 unless the staged name holds something worth keeping. */
static bool take_over_leftover(struct placement *placement, uint32_t index,
                               const struct entry *entry, bool wanted, struct stat *found,
                               struct error *error)
{
    struct path storage;

    found->st_mode = 0;
    if (is_marked(placement, index, MARK_INSIDE) && is_marked(placement, entry->parent, MARK_FRESH))
        return true;

    const char *path = staged_path(placement, index, &storage);
    if (lstat(path, found) < 0)
        return errno == ENOENT || placement_fail(placement, index, "cannot stage it", error);
    /* In a shared folder, another user could have put it there to tamper with it later. */
    if (wanted && found->st_uid == process_user() &&
        (S_ISDIR(entry->mode) ? S_ISDIR(found->st_mode)
                              : is_reusable_file(placement, path, entry, found)))
        return true;
    found->st_mode = 0;
    return remove_path(AT_FDCWD, path, error) || placement_blame(placement, index, error);
}

static bool remove_stray(void *context, const struct child *child, struct error *error)
{
    const struct preparation *preparation = context;

    return manifest_find(&preparation->placement->manifest, preparation->folder, child->name) !=
               NO_ENTRY ||
           remove_child(child, error);
}

static bool stage_folder(struct preparation *preparation, uint32_t index, const struct entry *entry,
                         struct error *error)
{
    struct placement *placement = preparation->placement;
    struct path storage;
    struct stat found;
    const char *path = staged_path(placement, index, &storage);

    if (!take_over_leftover(placement, index, entry, true, &found, error))
        return false;
    mark(placement, index, MARK_STAGED | (found.st_mode ? 0 : MARK_FRESH));
    if (!found.st_mode)
        return mkdir(path, entry->flags & ENTRY_IMPLIED ? ACCESSPERMS : S_IRWXU) == 0 ||
               placement_fail(placement, index, "cannot create it", error);
    open_up_folder(AT_FDCWD, path, &found);
    preparation->folder = index;
    return visit_folder(path, ".", remove_stray, preparation, error) ||
           placement_blame(placement, index, error);
}

static bool use_device(struct preparation *preparation, uint32_t folder, dev_t device,
                       struct error *error)
{
    uint32_t *need = &preparation->need_of[folder];

    for (*need = 0; *need < preparation->needs.count; ++*need)
        if (preparation->needs.items[*need].device == device)
            return true;
    return ARRAY_PUSH(&preparation->needs, ((struct need){device, folder, 0}), error);
}

static bool prepare_folder(struct preparation *preparation, uint32_t index,
                           const struct entry *entry, const struct stat *old, struct error *error)
{
    struct placement *placement = preparation->placement;
    bool is_base = index == ROOT_ENTRY && !*placement->destination.root_name;
    struct path path;

    if (!is_base &&
        (placement->sink->setting.request.atomic || !is_marked(placement, index, MARK_OLD))) {
        preparation->need_of[index] = preparation->need_of[entry->parent];
        return stage_folder(preparation, index, entry, error);
    }
    if (!is_base && (old->st_mode & S_IRWXU) != S_IRWXU) {
        placement->identities[index] = old->st_mode;
        mark(placement, index, MARK_OPENED_UP);
        open_up_folder(AT_FDCWD, final_path(placement, index, &path), old);
    }
    return use_device(preparation, index, old->st_dev, error);
}

/* A file of the same size may turn out unchanged, and then takes no room. */
static bool prepare_other(struct preparation *preparation, uint32_t index,
                          const struct entry *entry, bool needs_room, struct error *error)
{
    struct placement *placement = preparation->placement;
    uint64_t bytes =
        needs_room && !is_marked(placement, index, MARK_SAME_SIZE) ? entry_data_size(entry) : 0;
    struct stat found;

    if (!take_over_leftover(placement, index, entry,
                            needs_room && !is_marked(placement, index, MARK_TRUSTED), &found,
                            error))
        return false;
    if (found.st_mode) {
        mark(placement, index, MARK_STAGED | MARK_PARTIAL);
        placement->has_old_content = true;
        bytes -= MIN(bytes, (uint64_t)found.st_blocks * 512);
    }
    preparation->needs.items[preparation->need_of[entry->parent]].bytes += bytes;
    return true;
}

static bool check_room(struct placement *placement, const struct need *need, struct error *error)
{
    struct path storage;
    const char *path =
        need->folder == ROOT_ENTRY ? "." : final_path(placement, need->folder, &storage);
    struct statvfs space;

    /* Some file systems do not say. A write will. */
    if (statvfs(path, &space) < 0 || space.f_blocks == 0)
        return true;

    uint64_t free_bytes = (process_user() == 0 ? space.f_bfree : space.f_bavail) * space.f_frsize;
    if (need->bytes <= free_bytes)
        return true;
    error_set(error, "needs %s, %s free", format_size(need->bytes).text,
              format_size(free_bytes).text);
    error->code = ENOSPC;
    return destination_blame(&placement->destination, path, error);
}

/* Whether the path, relative to the base, is or lies in something that --atomic would exchange. */
static bool is_exchanged(const struct placement *placement, char *path)
{
    const struct destination *destination = &placement->destination;
    const char *top = strsep(&path, "/");

    if (*destination->root_name || *destination->lone_name)
        return strcmp(top, destination->root_name) == 0 || strcmp(top, destination->lone_name) == 0;
    return manifest_find(&placement->manifest, ROOT_ENTRY, top) != NO_ENTRY;
}

static bool refuse_mount_points(const struct placement *placement, struct error *error)
{
    char base[PATH_MAX], line[3 * PATH_MAX], rest[PATH_MAX];
    FILE *mounts = getcwd(base, sizeof base) ? setmntent("/proc/self/mounts", "re") : NULL;
    struct mntent mount;
    bool ok = true;

    if (!mounts)
        return FAIL_ERRNO(error, "cannot list the mount points, as --atomic must");

    size_t length = strcmp(base, "/") == 0 ? 0 : strlen(base);
    while (ok && getmntent_r(mounts, &mount, line, sizeof line)) {
        if (strncmp(mount.mnt_dir, base, length) != 0 || mount.mnt_dir[length] != '/')
            continue;
        snprintf(rest, sizeof rest, "%s", mount.mnt_dir + length + 1);
        if (*rest && is_exchanged(placement, rest))
            ok = FAIL(error,
                      "%s: is a mount point, which --atomic cannot exchange; push to a "
                      "folder inside it",
                      mount.mnt_dir);
    }
    endmntent(mounts);
    return ok;
}

/* The mounts come first, because the parent of one is often not ours to write in. */
static bool prepare_exchange(struct placement *placement, struct error *error)
{
    bool stepped = !placement_owns_folder(placement, ROOT_ENTRY) ||
                   destination_step_up(&placement->destination, &placement->sink->claimant, error);
    struct error mount_error;

    if (refuse_mount_points(placement, &mount_error))
        return stepped;
    *error = mount_error;
    return false;
}

static bool prepare_entries(struct preparation *preparation, bool needs_room, struct error *error)
{
    struct placement *placement = preparation->placement;
    struct stat old;

    if (stat(".", &old) < 0)
        return placement_fail(placement, ROOT_ENTRY, "cannot look at it", error);
    if (!use_device(preparation, ROOT_ENTRY, old.st_dev, error))
        return false;
    for (uint32_t index = 0; index < manifest_count(&placement->manifest); index++) {
        struct entry entry = manifest_get(&placement->manifest, index);

        if (index != ROOT_ENTRY && is_marked(placement, entry.parent, MARK_STAGED))
            mark(placement, index, MARK_INSIDE);
        if (!placement_inspect(placement, index, &entry, &old, error) ||
            !spare_source(placement, index, &entry, &old, error) ||
            !check_replaceable(placement, index, &entry, &old, EXTRAS_COUNT, error) ||
            !(S_ISDIR(entry.mode) ? prepare_folder(preparation, index, &entry, &old, error)
                                  : prepare_other(preparation, index, &entry, needs_room, error)))
            return false;
    }
    return true;
}

bool stage_prepare(struct placement *placement, bool needs_room, struct error *error)
{
    struct preparation preparation = {.placement = placement};

    preparation.need_of = allocate(manifest_count(&placement->manifest), sizeof(uint32_t), error);
    bool ok = preparation.need_of &&
              (!placement->sink->setting.request.atomic || prepare_exchange(placement, error)) &&
              prepare_entries(&preparation, needs_room, error);
    for (size_t i = 0; ok && i < preparation.needs.count; i++)
        ok = check_room(placement, &preparation.needs.items[i], error);
    free(preparation.needs.items);
    free(preparation.need_of);
    return ok;
}
