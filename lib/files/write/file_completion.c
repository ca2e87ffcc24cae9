/* Completes files after the last block, from the old content that the transfer has confirmed. */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/io.h"
#include "files/content.h"
#include "files/write/file_writer.h"
#include "files/write/stage.h"
#include "files/write/versions.h"

/* The copying of what one old version has for a staged file. */
struct filling {
    struct file_writer *writer;
    uint32_t index;
    unsigned version;
    int staged;
    int old; /* It is -1 until something is needed from it. */
};

/* The stamp is checked before the copy too, so that no other file than the old one is read. */
static bool copy_run(struct filling *filling, struct segment run, struct error *error)
{
    struct placement *placement = filling->writer->placement;

    if (run.length == 0)
        return true;
    if (filling->old < 0) {
        filling->old = versions_open(placement, filling->index, filling->version);
        if (filling->old >= 0 &&
            !versions_check(placement, filling->index, filling->version, filling->old, error))
            return false;
    }
    return (filling->old >= 0 &&
            content_copy_range(filling->old, filling->staged, run,
                               file_writer_zeros(filling->writer, filling->index),
                               &placement->sink->progress_count)) ||
           versions_fail(placement, filling->index, filling->version, "cannot rebuild it", error);
}

/* Copies the runs of extents that were confirmed in the version, and are still only there. */
static bool fill_piece(struct filling *filling, const struct piece *piece, uint64_t size,
                       struct error *error)
{
    uint64_t length = MIN(piece->length, size - piece->offset),
             step = filling->writer->placement->layout->block_size;

    for (uint64_t start = 0, end; start < length; start = end + step) {
        for (end = start; end < length; end += step)
            if (file_writer_holder(filling->writer, piece->entry,
                                   piece->first_extent + end / step) != filling->version)
                break;
        if (!copy_run(filling, (struct segment){piece->offset + start, MIN(end, length) - start},
                      error))
            return false;
    }
    return true;
}

static bool fill_from(struct filling filling, const struct entry *entry, struct error *error)
{
    struct placement *placement = filling.writer->placement;
    const struct layout *layout = placement->layout;
    bool ok = true;

    for (size_t i = layout_first_piece(layout, filling.index);
         ok && i < layout->pieces.count && layout->pieces.items[i].entry == filling.index; i++)
        ok = fill_piece(&filling, &layout->pieces.items[i], entry->size, error);
    ok = ok && (filling.old < 0 ||
                versions_check(placement, filling.index, filling.version, filling.old, error));
    io_close(&filling.old);
    return ok;
}

static bool fill_from_versions(struct file_writer *writer, uint32_t index,
                               const struct entry *entry, int staged, struct error *error)
{
    const struct entry_state *state = &writer->placement->states[index];
    unsigned first = state->marks & MARK_IN_PLACE ? OWN_VERSION + 1 : OWN_VERSION;

    for (unsigned version = first; version < OLD_VERSIONS_MAX; version++)
        if ((versions_of(state) & block_version_bit(version)) &&
            !fill_from((struct filling){writer, index, version, staged, -1}, entry, error))
            return false;
    return true;
}

/*
 * No block covers the source's holes, so a file that is written in place may still have data there.
 */
static bool clear_holes(struct placement *placement, uint32_t index, const struct entry *entry,
                        int staged, struct error *error)
{
    if (!placement_has(placement, index, MARK_IN_PLACE) || !(entry->flags & ENTRY_SPARSE))
        return true;

    int fd = placement_open_entry(placement, index, NAME_STAGED, O_RDONLY);
    struct segment data = {0};
    bool ok = fd >= 0;
    do {
        ok = ok &&
             content_find_data_in_holes(fd, entry, data.offset + data.length, &data,
                                        &placement->sink->progress_count) &&
             (data.length == 0 || content_clear(staged, data));
    } while (ok && data.length > 0);
    io_close(&fd);
    return ok || placement_fail(placement, index, "cannot write it", error);
}

/* A stream has no mode of its own, and keeps the old one as a shell's `>` would. */
static bool keep_old_mode(struct placement *placement, uint32_t index, int staged,
                          struct error *error)
{
    struct path path;
    struct stat old, own;

    if (!placement_stat(placement, index, NAME_FINAL, &old))
        return errno == ENOENT || placement_fail(placement, index, "cannot look at it", error);
    if (!S_ISREG(old.st_mode))
        return placement_fail_as_changed(placement, index, error);
    if (fstat(staged, &own) == 0 && (own.st_mode & ALLPERMS) == (old.st_mode & ACCESSPERMS))
        return true;
    if (!(old.st_mode & S_IRUSR) && stage_flushes_each(placement) && fsync(staged) < 0)
        return placement_fail(placement, index, "cannot flush it", error);
    if (fchmod(staged, old.st_mode & ACCESSPERMS) == 0)
        return true;
    if (!omissions_tolerate_errno(errno))
        return placement_fail(placement, index, "cannot keep its mode", error);
    omissions_add(&placement->sink->omissions, placement_path(placement, index, NAME_FINAL, &path),
                  "the mode of the file that it replaces");
    return true;
}

/*
 * This job's own writes hide whether anything else has written into a partial copy, or a file in
 * place, since its blocks were compared. So what was taken from it is always read again. So is what
 * was compared on the disk, since it has been copied from the cache.
 */
static bool check_rebuilt(struct file_writer *writer, uint32_t index, struct error *error)
{
    struct placement *placement = writer->placement;

    if (placement_has(placement, index, MARK_SUSPECT | MARK_IN_PLACE) ||
        (placement->sink->config.request.checks_disk && entry_is_old(&placement->states[index])))
        return stage_recheck(placement, index, UINT64_MAX, error);
    return placement->states[index].copy != COPY_RESUMED ||
           stage_recheck(placement, index, writer->resumed_end, error);
}

/* No extent of such a file has differed, and so only its holes still can. */
static bool is_unchanged(const struct placement *placement, uint32_t index,
                         const struct entry *entry)
{
    const struct entry_state *state = &placement->states[index];

    return !entry_is_staged(state) && (state->whole_versions & block_version_bit(OWN_VERSION)) &&
           (state->found == FOUND_TRUSTED || (state->marks & MARK_SOURCE) ||
            placement_holes_are_blank(placement, index, NAME_FINAL, entry));
}

bool file_writer_complete(struct file_writer *writer, uint32_t index, const struct entry *entry,
                          struct error *error)
{
    struct placement *placement = writer->placement;
    bool is_old = entry_is_old(&placement->states[index]);
    struct open_file file = {.fd = -1};

    if (is_unchanged(placement, index, entry))
        return true;
    if (!versions_try_link(placement, index, entry, error))
        return false;
    if (placement->states[index].copy == COPY_COMPLETE)
        return true;

    bool ok = file_writer_open(writer, &file, index, entry, error) &&
              fill_from_versions(writer, index, entry, file.fd, error) &&
              clear_holes(placement, index, entry, file.fd, error) &&
              (ftruncate(file.fd, (off_t)entry->size) == 0 ||
               placement_fail(placement, index, "cannot write it", error)) &&
              check_rebuilt(writer, index, error) &&
              (!(entry->flags & ENTRY_IMPLIED) || !is_old ||
               keep_old_mode(placement, index, file.fd, error)) &&
              stage_complete_written(placement, index, entry, &file.fd, error);
    io_close(&file.fd);
    return ok;
}
