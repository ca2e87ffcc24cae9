/* Completes a staged file from the old one, once every extent that differs has arrived. */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/io.h"
#include "files/content.h"
#include "files/write/tree_sink.h"

/* Copies the runs of extents that were confirmed in the old file. */
static bool fill_piece(struct tree_sink *self, const struct piece *piece, uint64_t size, int old,
                       int staged)
{
    uint64_t length = MIN(piece->length, size - piece->offset), step = self->layout.block_size;

    for (uint64_t start = 0, end; start < length; start = end + step) {
        for (end = start; end < length; end += step)
            if (tree_sink_is_in_stage(self, piece->entry, piece->first_extent + end / step))
                break;
        if (!copy_range(old, staged,
                        (struct segment){piece->offset + start, MIN(end, length) - start},
                        &self->sink.progress_count))
            return false;
    }
    return true;
}

static bool fill_from_old(struct tree_sink *self, uint32_t index, const struct entry *entry,
                          int staged, struct error *error)
{
    struct placement *placement = &self->placement;
    const struct layout *layout = &self->layout;
    struct path path;
    struct stat status;
    /* An old file that cannot be opened has confirmed nothing, and is not needed. */
    int old = open(final_path(placement, index, &path), O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    bool ok = true;

    for (size_t i = layout_first_piece(layout, index);
         ok && i < layout->pieces.count && layout->pieces.items[i].entry == index; i++)
        ok = fill_piece(self, &layout->pieces.items[i], entry->size, old, staged) ||
             placement_fail(placement, index, "cannot rebuild it", error);
    if (ok && old >= 0)
        ok = fstat(old, &status) == 0
                 ? placement_check_unchanged(placement, index, &status, error)
                 : placement_fail(placement, index, "cannot look at it", error);
    io_close(&old);
    return ok;
}

/* A stream has no mode of its own, and keeps the old one as a shell's `>` would. */
static bool keep_old_mode(struct placement *placement, uint32_t index, int staged,
                          struct error *error)
{
    struct path path;
    struct stat old, own;

    if (lstat(final_path(placement, index, &path), &old) < 0)
        return errno == ENOENT || placement_fail(placement, index, "cannot look at it", error);
    if (fstat(staged, &own) == 0 && (own.st_mode & ALLPERMS) == (old.st_mode & ACCESSPERMS))
        return true;
    if (!(old.st_mode & S_IRUSR) && stage_flushes_each(placement) && fsync(staged) < 0)
        return placement_fail(placement, index, "cannot flush it", error);
    if (fchmod(staged, old.st_mode & ACCESSPERMS) == 0)
        return true;
    if (!omissions_cover(errno))
        return placement_fail(placement, index, "cannot keep its mode", error);
    omissions_add(&placement->sink->omissions, path.text, "the mode of the file that it replaces");
    return true;
}

/*
 * This job's own writes hide whether anything else has written into a partial copy since its blocks
 * were compared. So what was taken from it is always read again.
 */
static bool check_rebuilt(struct tree_sink *self, uint32_t index, struct error *error)
{
    struct placement *placement = &self->placement;

    if (is_marked(placement, index, MARK_SUSPECT))
        return stage_recheck(placement, index, UINT64_MAX, error);
    return !is_marked(placement, index, MARK_PARTIAL) ||
           stage_recheck(placement, index, self->resumed_end, error);
}

static bool is_unchanged(struct tree_sink *self, uint32_t index, const struct entry *entry)
{
    struct placement *placement = &self->placement;
    struct path path;

    return !is_marked(placement, index, MARK_STAGED) &&
           is_marked(placement, index, MARK_SAME_SIZE) &&
           (is_marked(placement, index, MARK_TRUSTED | MARK_SOURCE) ||
            holes_are_blank(final_path(placement, index, &path), entry,
                            &self->sink.progress_count));
}

bool tree_sink_complete_file(struct tree_sink *self, uint32_t index, const struct entry *entry,
                             struct error *error)
{
    struct placement *placement = &self->placement;
    struct open_file file = {.fd = -1};

    if (is_marked(placement, index, MARK_WHOLE) || is_unchanged(self, index, entry))
        return true;

    bool ok = tree_sink_open_written(self, &file, index, entry, error) &&
              (!is_marked(placement, index, MARK_OLD) ||
               fill_from_old(self, index, entry, file.fd, error)) &&
              (ftruncate(file.fd, (off_t)entry->size) == 0 ||
               placement_fail(placement, index, "cannot write it", error)) &&
              check_rebuilt(self, index, error) &&
              (!(entry->flags & ENTRY_IMPLIED) || !is_marked(placement, index, MARK_OLD) ||
               keep_old_mode(placement, index, file.fd, error)) &&
              tree_sink_finish_written(self, &file, entry, error);
    io_close(&file.fd);
    return ok;
}
