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
    uint32_t folder; /* the entry whose folder is being listed, or NO_ENTRY inside an extra */
    bool deleting;
    size_t carried;

    /* The entry's two places, and the length of its path in the manifest. */
    const char *old;
    const char *staged;
    size_t path_length;
};

static bool visit_old(void *context, struct child *child, struct error *error);

static const char *path_under(const struct carrying *carrying, const char *folder,
                              const struct child *child, struct buffer *path)
{
    const char *rest = buffer_text(child->path) + carrying->path_length;

    buffer_printf(path, "%s/%s", folder, rest + (*rest == '/'));
    return buffer_text(path);
}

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

    bool gone = lstat(path_under(carrying, carrying->old, child, &old), &status) < 0 &&
                errno == ENOENT && !old.failed;
    buffer_free(&old);
    return !gone || remove_child(child, error);
}

static bool prune(struct carrying *carrying, const char *staged, const char *shown,
                  struct error *error)
{
    return visit_folder(staged, shown, &carrying->placement->sink->progress_count, visit_staged,
                        carrying, error);
}

/* A folder that --delete removes is made only if something in it stays. */
static bool link_extra(const struct child *child, char *staged, struct error *error)
{
    char *slash = strrchr(staged, '/');

    if (linkat(child->folder, child->name, AT_FDCWD, staged, 0) == 0)
        return true;
    if (errno == ENOENT) {
        *slash = '\0';
        bool made = io_make_folders(staged, error);
        *slash = '/';
        if (!made)
            return false;
        if (linkat(child->folder, child->name, AT_FDCWD, staged, 0) == 0 || errno == ENOENT)
            return true;
    }
    return FAIL_ERRNO(error, "cannot link %s into the new folder", buffer_text(child->path));
}

static bool complete_folder(struct carrying *carrying, struct child *child,
                            const struct stat *status, const char *staged, struct error *error)
{
    struct placement *placement = carrying->placement;
    struct buffer old = {0};
    bool ok = prune(carrying, staged, buffer_text(child->path), error) &&
              metadata_copy(path_under(carrying, carrying->old, child, &old), staged,
                            status->st_mode, &placement->sink->omissions, error) &&
              (!stage_flushes_each(placement) || flush_folder(&placement->flusher, staged) ||
               FAIL_ERRNO(error, "cannot flush %s", buffer_text(child->path)));

    buffer_free(&old);
    return ok;
}

static bool carry_folder(struct carrying *carrying, struct child *child, const struct stat *status,
                         const char *staged, bool stays, struct error *error)
{
    struct carrying inner = *carrying;
    bool opened = (status->st_mode & (S_IRUSR | S_IXUSR)) != (S_IRUSR | S_IXUSR) &&
                  open_up_folder(child->folder, child->name, status);

    inner.folder = NO_ENTRY;
    inner.deleting = !stays;
    inner.carried = stays;
    bool ok = (!stays || io_make_folders(staged, error)) &&
              visit_children(child, visit_old, &inner, error);
    if (ok && carrying->is_last)
        ok = inner.carried > 0 ? complete_folder(&inner, child, status, staged, error)
                               : remove_path(AT_FDCWD, staged, child->progress_count, error) ||
                                     error->code == ENAMETOOLONG;
    if (opened && !restore_mode(child->folder, child->name, status) && ok)
        return FAIL_ERRNO(error, "cannot restore the mode of %s", buffer_text(child->path));
    carrying->carried += inner.carried;
    return ok;
}

/* The index has no array behind it. A hash of the number and its low bits stand for the inode. */
static bool note_carried(struct placement *placement, const struct stat *status,
                         struct error *error)
{
    return was_carried(placement, status) ||
           lookup_add(&placement->carried, stamp_of(status).inode,
                      (uint32_t)(status->st_ino & INT32_MAX), error);
}

bool was_carried(const struct placement *placement, const struct stat *status)
{
    uint32_t low_bits;

    for (struct lookup_cursor cursor = lookup_start(&placement->carried, stamp_of(status).inode);
         lookup_next(&cursor, &low_bits);)
        if (low_bits == (status->st_ino & INT32_MAX))
            return true;
    return false;
}

static bool carry(struct carrying *carrying, struct child *child, const struct stat *status,
                  bool stays, char *staged, struct error *error)
{
    struct stat earlier;

    if (carrying->is_last && !S_ISDIR(status->st_mode) &&
        !note_carried(carrying->placement, status, error))
        return false;
    if (carrying->is_last && lstat(staged, &earlier) == 0) {
        bool fits =
            S_ISDIR(status->st_mode) ? S_ISDIR(earlier.st_mode) : earlier.st_ino == status->st_ino;

        if (!fits && !remove_path(AT_FDCWD, staged, child->progress_count, error))
            return false;
        if (fits && !S_ISDIR(status->st_mode)) {
            carrying->carried++;
            return true;
        }
    }
    if (S_ISDIR(status->st_mode))
        return carry_folder(carrying, child, status, staged, stays, error);
    carrying->carried++;
    return link_extra(child, staged, error);
}

static bool visit_old(void *context, struct child *child, struct error *error)
{
    struct carrying *carrying = context;
    struct buffer staged = {0};
    struct stat status;
    uint32_t domain;

    if (is_entry(carrying, child) || hidden_parse(child->name, &domain) != HIDDEN_NOT ||
        is_open_remnant(child->name))
        return true;
    if (!child_status(child, &status, error))
        return false;

    bool stays = !carrying->deleting || is_spared(carrying->placement, child, &status);
    if (status.st_mode == 0 || (!stays && !S_ISDIR(status.st_mode)))
        return true;
    path_under(carrying, carrying->staged, child, &staged);

    bool ok = staged.failed ? FAIL_MEMORY(error)
                            : carry(carrying, child, &status, stays, (char *)staged.data, error);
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
                                .old = final_path(placement, index, &old),
                                .staged = staged_path(placement, index, &staged),
                                .path_length = index == ROOT_ENTRY ? 0 : strlen(shown)};

    if (!visit_folder(carrying.old, shown, &placement->sink->progress_count, visit_old, &carrying,
                      error) ||
        (is_last && is_marked(placement, index, MARK_CARRIED) &&
         !prune(&carrying, carrying.staged, shown, error)))
        return blame_root(placement, error);
    if (carrying.carried > 0)
        mark(placement, index, MARK_CARRIED);
    return true;
}
