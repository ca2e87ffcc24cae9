#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/process.h"
#include "files/content.h"
#include "files/metadata.h"
#include "files/write/carry.h"
#include "files/write/stage.h"

static bool stamp_staged(struct placement *placement, uint32_t index, const char *path, int fd,
                         struct error *error)
{
    struct stat status;

    if ((fd >= 0 ? fstat(fd, &status) : lstat(path, &status)) < 0)
        return placement_fail(placement, index, "cannot look at it", error);
    placement->stamps[index] = stamp_of(&status);
    return true;
}

bool stage_dress(struct placement *placement, uint32_t index, const struct entry *entry, int fd,
                 struct error *error)
{
    struct path storage, shown;

    if (is_marked(placement, index, MARK_DRESSED))
        return true;
    mark(placement, index, MARK_DRESSED);

    const char *path = staged_path(placement, index, &storage);
    /* Afterwards the mode would not let the file be opened for that. */
    if (S_ISREG(entry->mode) && !(entry->mode & S_IRUSR) && !(entry->flags & ENTRY_IMPLIED) &&
        stage_flushes_each(placement) && !stage_flush_file(placement, index, path))
        return placement_fail(placement, index, "cannot flush it", error);
    return metadata_apply(path, fd, entry, final_path(placement, index, &shown),
                          &placement->sink->omissions, error) &&
           (S_ISDIR(entry->mode) || stamp_staged(placement, index, path, fd, error));
}

static bool make_special(struct placement *placement, uint32_t index, const struct entry *entry,
                         struct error *error)
{
    struct path storage;
    const char *path = staged_path(placement, index, &storage);
    int result = S_ISLNK(entry->mode) ? symlink(entry->target, path)
                                      : mknod(path, (entry->mode & S_IFMT) | 0600, entry->size);

    if (result < 0 && !omissions_cover(errno))
        return placement_fail(placement, index, "cannot create it", error);
    mark(placement, index, result < 0 ? MARK_OMITTED : MARK_STAGED);
    if (result < 0)
        omissions_add(&placement->sink->omissions, final_path(placement, index, &storage),
                      manifest_kind_name(entry->mode));
    return result < 0 || stage_dress(placement, index, entry, -1, error);
}

static bool check_unchanged(struct placement *placement, uint32_t index, const char *path,
                            struct stat *status, struct error *error)
{
    if (!placement_stat(placement, index, path, status))
        return errno == ENOENT ? placement_fail_as_changed(placement, index, error)
                               : placement_fail(placement, index, "cannot look at it", error);
    return placement_check_unchanged(placement, index, status, error);
}

/* `existing` has the content of entry `owner`, which is this one or the first of its hard links. */
static bool copy_existing(struct placement *placement, uint32_t index, const struct entry *entry,
                          uint32_t owner, const char *existing, struct error *error)
{
    struct path path;
    struct stat status;

    if (!S_ISREG(entry->mode))
        return make_special(placement, index, entry, error);
    mark(placement, index, MARK_STAGED);
    if (!copy_file(existing, staged_path(placement, index, &path),
                   &placement->sink->progress_count))
        return placement_fail(placement, index, "cannot write it", error);
    if (!check_unchanged(placement, owner, existing, &status, error))
        return false;
    mark(placement, index, placement->marks[owner] & MARK_SUSPECT);
    return stage_dress(placement, index, entry, -1, error);
}

/* Makes the entry a second name of `existing`, or failing that a copy of it. */
static bool link_or_copy(struct placement *placement, uint32_t index, const struct entry *entry,
                         uint32_t owner, const char *existing, struct error *error)
{
    struct path storage;
    const char *path = staged_path(placement, index, &storage);
    int flags = placement_no_follow(placement, owner) ? 0 : AT_SYMLINK_FOLLOW;

    if (linkat(AT_FDCWD, existing, AT_FDCWD, path, flags) == 0) {
        mark(placement, index, MARK_STAGED | MARK_DRESSED);
        if (!stamp_staged(placement, index, path, -1, error))
            return false;
        placement->stamps[owner] = placement->stamps[index]; /* The link has changed its time. */
        return true;
    }
    if (owner != index)
        omissions_add(&placement->sink->omissions, final_path(placement, index, &storage),
                      "a hard link, which became a copy");
    return copy_existing(placement, index, entry, owner, existing, error);
}

/* The old content is right. Its metadata may be mended in place if that shows nowhere else. */
static bool keep_old(struct placement *placement, uint32_t index, const struct entry *entry,
                     struct error *error)
{
    struct path storage;
    const char *path = final_path(placement, index, &storage);
    bool inside = is_marked(placement, index, MARK_INSIDE);
    struct stat old;

    if (!check_unchanged(placement, index, path, &old, error))
        return false;
    if (is_marked(placement, index, MARK_SOURCE) || metadata_matches(path, &old, entry)) {
        mark(placement, index, inside ? 0 : MARK_DRESSED);
        return !inside || link_or_copy(placement, index, entry, index, path, error);
    }
    if (inside || old.st_nlink > 1 || placement->sink->config.request.atomic ||
        (old.st_uid != process_user() && process_user() != 0))
        return copy_existing(placement, index, entry, index, path, error);
    return true;
}

static bool is_same_file(const char *left_path, const char *right_path)
{
    struct stat left, right;

    return lstat(left_path, &left) == 0 && lstat(right_path, &right) == 0 &&
           left.st_ino == right.st_ino && left.st_dev == right.st_dev;
}

static bool make_hard_link(struct placement *placement, uint32_t index, const struct entry *entry,
                           struct error *error)
{
    struct path first_storage, own_storage;
    const char *first = current_path(placement, entry->same_as, &first_storage);
    struct stat status;

    if (is_marked(placement, entry->same_as, MARK_OMITTED))
        return make_special(placement, index, entry, error);
    if (is_marked(placement, index, MARK_INSIDE) ||
        !(is_marked(placement, index, MARK_SOURCE) ||
          is_same_file(first, final_path(placement, index, &own_storage))))
        return check_unchanged(placement, entry->same_as, first, &status, error) &&
               link_or_copy(placement, index, entry, entry->same_as, first, error);
    mark(placement, index, MARK_DRESSED);
    return true;
}

static bool finish_entry(struct placement *placement, uint32_t index, const struct entry *entry,
                         struct error *error)
{
    if (entry->same_as != NO_ENTRY)
        return make_hard_link(placement, index, entry, error);
    if (is_marked(placement, index, MARK_STAGED))
        return stage_dress(placement, index, entry, -1, error);
    if (is_marked(placement, index, MARK_SAME_SIZE))
        return keep_old(placement, index, entry, error);
    return make_special(placement, index, entry, error);
}

static bool finish_folder(struct placement *placement, uint32_t index, const struct entry *entry,
                          struct error *error)
{
    if (!is_marked(placement, index, MARK_STAGED))
        return true;
    return is_marked(placement, index, MARK_OLD) ? carry_extras(placement, index, false, error)
                                                 : stage_dress(placement, index, entry, -1, error);
}

/* Folders come last, the deepest first, since filling one changes its time and needs its rights. */
bool stage_finish(struct placement *placement, struct error *error)
{
    uint32_t count = manifest_count(&placement->manifest);

    for (uint32_t index = 0; index < count; index++, placement->sink->progress_count++) {
        struct entry entry = manifest_get(&placement->manifest, index);

        if (!S_ISDIR(entry.mode) && !finish_entry(placement, index, &entry, error))
            return false;
    }
    if (!stage_check_suspects(placement, error) || !stage_flush_files(placement, error))
        return false;
    for (uint32_t index = count; index-- > 0; placement->sink->progress_count++) {
        struct entry entry = manifest_get(&placement->manifest, index);

        if (S_ISDIR(entry.mode) && !finish_folder(placement, index, &entry, error))
            return false;
    }
    return stage_flush_staged(placement, error) &&
           destination_check_kept(&placement->destination, error);
}

/* A folder that an archive only implies keeps the old one's metadata. */
static bool dress_like_old(struct placement *placement, uint32_t index, struct error *error)
{
    struct path old_storage, staged;
    const char *old = final_path(placement, index, &old_storage);
    struct stat status;

    if (lstat(old, &status) < 0)
        return placement_fail(placement, index, "cannot look at it", error);
    return metadata_copy(old, staged_path(placement, index, &staged),
                         is_marked(placement, index, MARK_OPENED_UP)
                             ? S_IFDIR | placement->old_modes[index]
                             : status.st_mode,
                         &placement->sink->omissions, error);
}

bool stage_catch_up(struct placement *placement, struct error *error)
{
    for (uint32_t index = manifest_count(&placement->manifest); index-- > 0;) {
        struct entry entry = manifest_get(&placement->manifest, index);

        if (S_ISDIR(entry.mode) && is_marked(placement, index, MARK_STAGED) &&
            is_marked(placement, index, MARK_OLD) &&
            !(carry_extras(placement, index, true, error) &&
              (entry.flags & ENTRY_IMPLIED ? dress_like_old(placement, index, error)
                                           : stage_dress(placement, index, &entry, -1, error))))
            return false;
    }
    return true;
}
