#include "files/write/carry.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/io.h"
#include "files/metadata.h"
#include "files/write/extras.h"
#include "files/write/stage.h"

struct carrying {
    struct placement *placement;
    bool is_last;
    uint32_t folder; /* The entry whose folder is being listed, or NO_ENTRY inside an extra. */
    bool deleting;   /* --delete applies to this folder, so only what it spares is carried. */
    size_t carried;

    /* The entry's final and staged paths, and the length of its path in the manifest. */
    const char *old;
    const char *staged;
    size_t path_length;
};

static bool visit_old(void *context, struct child *child, struct error *error);

static bool is_entry(const struct carrying *carrying, const struct child *child)
{
    return carrying->folder != NO_ENTRY &&
           manifest_find(&carrying->placement->manifest, carrying->folder, child->name) != NO_ENTRY;
}

/* What was carried before, and has since been removed from the old folder, must not come back. */
static bool visit_staged(void *context, struct child *child, struct error *error)
{
    const struct carrying *carrying = context;
    struct buffer old = {0};
    struct stat status;

    if (is_entry(carrying, child))
        return true;

    bool gone = !beneath_stat(carrying->placement->base,
                              child_path_under(child, carrying->path_length, carrying->old, &old),
                              &status) &&
                errno == ENOENT && !old.failed;
    buffer_free(&old);
    return !gone || child_remove(child, error);
}

static bool prune(struct carrying *carrying, const char *staged, const char *shown,
                  struct error *error)
{
    return beneath_visit(carrying->placement->base, staged, shown, visit_staged, carrying, error);
}

/* A folder that --delete removes is made only once something in it turns out to stay. */
static bool link_extra(struct beneath *base, const struct child *child, const char *staged,
                       struct error *error)
{
    if (beneath_link(base, child->folder, child->name, staged, 0))
        return true;
    if (errno == ENOENT) {
        if (!beneath_make_folders(base, staged, (size_t)(strrchr(staged, '/') - staged), error))
            return false;
        if (beneath_link(base, child->folder, child->name, staged, 0) || errno == ENOENT)
            return true;
    }
    return FAIL_ERRNO(error, "cannot link %s into the new folder", buffer_text(child->path));
}

bool carry_metadata(struct placement *placement, const char *old, const char *staged, mode_t mode,
                    struct error *error)
{
    int from = beneath_open(placement->base, old, O_PATH | O_DIRECTORY, 0);
    int to = from < 0 ? -1 : beneath_open(placement->base, staged, O_PATH | O_DIRECTORY, 0);
    bool ok =
        (to >= 0 || FAIL_ERRNO(error, "%s", old)) &&
        metadata_copy(from, &(struct metadata_target){to, false, &placement->sink->omissions, old},
                      mode, error);

    io_close(&from);
    io_close(&to);
    return ok;
}

static bool complete_folder(struct carrying *carrying, struct child *child,
                            const struct stat *status, const char *staged, struct error *error)
{
    struct placement *placement = carrying->placement;
    struct buffer old = {0};
    bool ok = prune(carrying, staged, buffer_text(child->path), error) &&
              carry_metadata(placement,
                             child_path_under(child, carrying->path_length, carrying->old, &old),
                             staged, status->st_mode, error) &&
              (!stage_flushes_each(placement) ||
               flush_folder(&placement->flusher,
                            beneath_open(placement->base, staged, O_RDONLY | O_DIRECTORY, 0)) ||
               FAIL_ERRNO(error, "cannot flush %s", buffer_text(child->path)));

    buffer_free(&old);
    return ok;
}

static bool carry_folder(struct carrying *carrying, struct child *child, const struct stat *status,
                         const char *staged, bool stays, struct error *error)
{
    struct beneath *base = carrying->placement->base;
    struct carrying inner = *carrying;
    bool opened = !folder_is_listable(status) && folder_open_up(child->folder, child->name, status);

    inner.folder = NO_ENTRY;
    inner.deleting = !stays;
    inner.carried = stays;
    bool ok = (!stays || beneath_make_folders(base, staged, strlen(staged), error)) &&
              folder_visit_children(child, visit_old, &inner, error);
    if (ok && carrying->is_last)
        ok = inner.carried > 0 ? complete_folder(&inner, child, status, staged, error)
                               : beneath_remove(base, staged, error);
    if (opened && !folder_set_mode(child->folder, child->name, status->st_mode) && ok)
        return FAIL_ERRNO(error, "cannot restore the mode of %s", buffer_text(child->path));
    carrying->carried += inner.carried;
    return ok;
}

static bool carry(struct carrying *carrying, struct child *child, const struct stat *status,
                  bool stays, const char *staged, struct error *error)
{
    struct beneath *base = carrying->placement->base;
    struct stat earlier;

    if (carrying->is_last && !S_ISDIR(status->st_mode) &&
        !inode_set_add(&carrying->placement->carried, status, error))
        return false;
    if (carrying->is_last && beneath_stat(base, staged, &earlier)) {
        bool fits =
            S_ISDIR(status->st_mode) ? S_ISDIR(earlier.st_mode) : earlier.st_ino == status->st_ino;

        if (!fits && !beneath_remove(base, staged, error))
            return false;
        if (fits && !S_ISDIR(status->st_mode)) {
            carrying->carried++;
            return true;
        }
    }
    if (S_ISDIR(status->st_mode))
        return carry_folder(carrying, child, status, staged, stays, error);
    carrying->carried++;
    return link_extra(base, child, staged, error);
}

static bool visit_old(void *context, struct child *child, struct error *error)
{
    struct carrying *carrying = context;
    struct buffer staged = {0};
    struct stat status;
    uint32_t lock_id;

    if (is_entry(carrying, child) || hidden_parse(child->name, &lock_id) != HIDDEN_NOT ||
        child_is_open_remnant(child))
        return true;
    if (!child_status(child, &status, error))
        return false;

    bool stays = !carrying->deleting || extras_is_spared(carrying->placement, child, &status);
    if (status.st_mode == 0 || (!stays && !S_ISDIR(status.st_mode)))
        return true;
    child_path_under(child, carrying->path_length, carrying->staged, &staged);

    bool ok = staged.failed ? FAIL_MEMORY(error)
                            : carry(carrying, child, &status, stays, buffer_text(&staged), error);
    buffer_free(&staged);
    return ok;
}

bool carry_extras(struct placement *placement, uint32_t index, bool is_last, struct error *error)
{
    struct path old, staged, storage;
    const char *shown = manifest_path(&placement->manifest, index, &storage);
    struct carrying carrying = {.placement = placement,
                                .is_last = is_last,
                                .folder = index,
                                .deleting = placement_deletes_in(placement, index),
                                .old = placement_path(placement, index, NAME_FINAL, &old),
                                .staged = placement_path(placement, index, NAME_STAGED, &staged),
                                .path_length = index == ROOT_ENTRY ? 0 : strlen(shown)};

    if (!beneath_visit(placement->base, carrying.old, shown, visit_old, &carrying, error) ||
        (is_last && placement_has(placement, index, MARK_CARRIED) &&
         !prune(&carrying, carrying.staged, shown, error)))
        return destination_blame_root(&placement->destination, error);
    if (carrying.carried > 0)
        placement->states[index].marks |= MARK_CARRIED;
    return true;
}
