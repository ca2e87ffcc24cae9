#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/process.h"
#include "payload/content.h"
#include "payload/extras.h"
#include "payload/metadata.h"
#include "payload/stage.h"

bool stage_dress(struct placement *placement, uint32_t index, const struct entry *entry,
                 struct error *error)
{
    struct path staged, shown;

    if (is_marked(placement, index, MARK_DRESSED))
        return true;
    mark(placement, index, MARK_DRESSED);
    return metadata_apply(staged_path(placement, index, &staged), entry,
                          final_path(placement, index, &shown), &placement->sink->omissions, error);
}

static bool cannot_hold(int code)
{
    return code == EPERM || code == EOPNOTSUPP || code == ENOSYS;
}

static bool make_special(struct placement *placement, uint32_t index, const struct entry *entry,
                         struct error *error)
{
    struct path storage;
    const char *path = staged_path(placement, index, &storage);
    int result = S_ISLNK(entry->mode) ? symlink(entry->target, path)
                                      : mknod(path, (entry->mode & S_IFMT) | 0600, entry->size);

    if (result < 0 && !cannot_hold(errno))
        return placement_fail(placement, index, "cannot create it", error);
    mark(placement, index, result < 0 ? MARK_OMITTED : MARK_STAGED);
    if (result < 0)
        omissions_add(&placement->sink->omissions, final_path(placement, index, &storage),
                      kind_of_mode(entry->mode));
    return result < 0 || stage_dress(placement, index, entry, error);
}

/* Makes the entry a second name of `existing`, or failing that a copy of it. */
static bool link_or_copy(struct placement *placement, uint32_t index, const struct entry *entry,
                         const char *existing, bool may_link, struct error *error)
{
    struct path storage;
    const char *path = staged_path(placement, index, &storage);

    if (may_link && linkat(AT_FDCWD, existing, AT_FDCWD, path, 0) == 0) {
        mark(placement, index, MARK_STAGED | MARK_DRESSED);
        return true;
    }
    if (may_link && entry->same_as != NO_ENTRY)
        omissions_add(&placement->sink->omissions, existing, "a hard link, which became a copy");
    if (!S_ISREG(entry->mode))
        return make_special(placement, index, entry, error);
    mark(placement, index, MARK_STAGED);
    if (!copy_file(existing, path, &placement->sink->strides))
        return placement_fail(placement, index, "cannot write it", error);
    return stage_dress(placement, index, entry, error);
}

/* The old content is right. Its metadata may be mended in place if that shows nowhere else. */
static bool keep_old(struct placement *placement, uint32_t index, const struct entry *entry,
                     struct error *error)
{
    struct path storage;
    const char *path = final_path(placement, index, &storage);
    struct stat old;

    if (lstat(path, &old) < 0)
        return placement_fail(placement, index, "cannot look at it", error);
    if (S_ISREG(entry->mode) && !placement_check_unchanged(placement, index, &old, error))
        return false;

    bool matches = metadata_matches(path, &old, entry);
    if (is_marked(placement, index, MARK_INSIDE))
        return link_or_copy(placement, index, entry, path, matches, error);
    if (matches)
        mark(placement, index, MARK_DRESSED);
    else if (old.st_nlink > 1 || placement->sink->setting.request.atomic ||
             (old.st_uid != process_user() && process_user() != 0))
        return link_or_copy(placement, index, entry, path, false, error);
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
    const char *first = is_marked(placement, entry->same_as, MARK_STAGED)
                            ? staged_path(placement, entry->same_as, &first_storage)
                            : final_path(placement, entry->same_as, &first_storage);

    if (is_marked(placement, entry->same_as, MARK_OMITTED))
        return make_special(placement, index, entry, error);
    if (is_marked(placement, index, MARK_INSIDE) ||
        !is_same_file(first, final_path(placement, index, &own_storage)))
        return link_or_copy(placement, index, entry, first, true, error);
    mark(placement, index, MARK_DRESSED);
    return true;
}

static bool finish_entry(struct placement *placement, uint32_t index, const struct entry *entry,
                         struct error *error)
{
    if (entry->same_as != NO_ENTRY)
        return make_hard_link(placement, index, entry, error);
    if (is_marked(placement, index, MARK_STAGED))
        return stage_dress(placement, index, entry, error);
    if (is_marked(placement, index, MARK_SAME_SIZE))
        return keep_old(placement, index, entry, error);
    return make_special(placement, index, entry, error);
}

static bool finish_folder(struct placement *placement, uint32_t index, const struct entry *entry,
                          struct error *error)
{
    struct path old, staged;

    if (!is_marked(placement, index, MARK_STAGED))
        return true;
    if (!is_marked(placement, index, MARK_OLD))
        return stage_dress(placement, index, entry, error);
    if (!handle_extras(placement, index, EXTRAS_CARRY, error))
        return false;
    if (entry->flags & ENTRY_IMPLIED)
        return metadata_copy(final_path(placement, index, &old),
                             staged_path(placement, index, &staged), &placement->sink->omissions,
                             error);
    return stage_dress(placement, index, entry, error);
}

/* Folders come last, the deepest first, since filling one changes its time and needs its rights. */
bool stage_finish(struct placement *placement, struct error *error)
{
    uint32_t count = manifest_count(&placement->manifest);

    for (uint32_t index = 0; index < count; index++, placement->sink->strides++) {
        struct entry entry = manifest_get(&placement->manifest, index);

        if (!S_ISDIR(entry.mode) && !finish_entry(placement, index, &entry, error))
            return false;
    }
    for (uint32_t index = count; index-- > 0; placement->sink->strides++) {
        struct entry entry = manifest_get(&placement->manifest, index);

        if (S_ISDIR(entry.mode) && !finish_folder(placement, index, &entry, error))
            return false;
    }
    return stage_flush(placement, false, error);
}
