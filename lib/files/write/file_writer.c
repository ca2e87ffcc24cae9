#include "files/write/file_writer.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/bits.h"
#include "base/io.h"
#include "base/kernel.h"
#include "files/content.h"
#include "files/write/room.h"
#include "files/write/stage.h"

void file_writer_init(struct file_writer *writer, struct placement *placement)
{
    *writer = (struct file_writer){.placement = placement, .lock = PTHREAD_MUTEX_INITIALIZER};
    for (size_t i = 0; i < COUNT_OF(writer->creations); i++)
        writer->creations[i] = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    for (size_t i = 0; i < PINNED_FILES_MAX; i++)
        writer->pinned[i] = -1;
    extent_writer_init(&writer->extents);
}

static void pin(struct file_writer *writer, int fd)
{
    unsigned number =
        writer->pinned_count < PINNED_FILES_MAX ? writer->pinned_count++ : PINNED_FILES_MAX;

    if (number < PINNED_FILES_MAX)
        writer->pinned[number] = fcntl(fd, F_DUPFD_CLOEXEC, 0);
}

void file_writer_unpin(struct file_writer *writer)
{
    for (size_t i = 0; i < PINNED_FILES_MAX; i++)
        io_close(&writer->pinned[i]);
}

void file_writer_free(struct file_writer *writer)
{
    file_writer_unpin(writer);
    buffer_free(&writer->in_stage);
}

static bool record_extent(struct file_writer *writer, uint32_t entry, uint64_t number)
{
    struct buffer *bits = &writer->in_stage;

    if (!entry_is_old(&writer->placement->states[entry]))
        return true;
    pthread_mutex_lock(&writer->lock);
    while (bits->length <= number / 8 && !bits->failed)
        wire_put_u64(bits, 0);
    bool ok = !bits->failed;
    if (ok)
        bits_add(bits->data, number);
    pthread_mutex_unlock(&writer->lock);
    return ok;
}

bool file_writer_has_extent(struct file_writer *writer, uint32_t entry, uint64_t number)
{
    const struct buffer *bits = &writer->in_stage;

    if (!entry_is_old(&writer->placement->states[entry]))
        return true;
    pthread_mutex_lock(&writer->lock);
    bool set = bits_has(buffer_span(bits), number);
    pthread_mutex_unlock(&writer->lock);
    return set;
}

bool file_writer_resume_extent(struct file_writer *writer, uint32_t entry, uint64_t number)
{
    for (uint_least64_t end = writer->resumed_end;
         end <= number && !atomic_compare_exchange_weak(&writer->resumed_end, &end, number + 1);)
        continue;
    return record_extent(writer, entry, number);
}

bool file_writer_close(struct file_writer *writer, struct open_file *file, struct error *error)
{
    int fd = file->fd;

    file->fd = -1;
    return fd < 0 || close(fd) == 0 ||
           placement_fail(writer->placement, file->entry, "cannot write it", error);
}

/* Such a file arrives as one extent, and is completed at once to leave little for the end. */
static bool is_small(const struct placement *placement, uint32_t index, const struct entry *entry)
{
    return entry->size <= placement->layout->block_size &&
           !(entry->flags & (ENTRY_SPARSE | ENTRY_STREAM)) &&
           placement->states[index].copy != COPY_RESUMED;
}

/* The name is looked up after the descriptor was, so that removing a hard link cannot hide it. */
static bool has_only_staged_name(const struct placement *placement, uint32_t index,
                                 const struct stat *status)
{
    struct stat named;

    return status->st_nlink <= 1 && placement_stat(placement, index, NAME_STAGED, &named) &&
           named.st_ino == status->st_ino && named.st_nlink <= 1;
}

/*
 * Another file may have taken the staged name since it was last opened. If that has a second name,
 * writing it would change a file that is none of the job's. If not, the file system may only have
 * renumbered it, and reading it again will tell what it holds.
 */
static bool check_identity(struct placement *placement, uint32_t index, int fd, bool is_new,
                           struct error *error)
{
    struct entry_state *state = &placement->states[index];
    struct stat status;

    if (fstat(fd, &status) < 0)
        return placement_fail(placement, index, "cannot look at it", error);

    uint32_t inode = stamp_of(&status).inode;
    bool is_other = !is_new && inode != state->staged_inode;
    if (!S_ISREG(status.st_mode) || (is_other && !has_only_staged_name(placement, index, &status)))
        return placement_fail_as_changed(placement, index, error);
    if (is_other && state->staged_inode)
        state->marks |= MARK_SUSPECT;
    state->staged_inode = inode;
    return true;
}

/*
 * Makes `file` the entry's staged file. That is created only once, since making it again after
 * somebody has removed it would leave gaps.
 */
static bool open_staged(struct file_writer *writer, struct open_file *file, uint32_t index,
                        const struct entry *entry, struct error *error)
{
    struct placement *placement = writer->placement;
    struct entry_state *state = &placement->states[index];
    pthread_mutex_t *creation = &writer->creations[index % COUNT_OF(writer->creations)];
    bool keeps_new_mode = (entry->flags & ENTRY_IMPLIED) && !entry_is_old(state);
    struct path path;

    if (file->fd >= 0 && file->entry == index)
        return true;
    if (state->marks & MARK_SOURCE)
        return placement_fail_as_source(placement, index, error);
    if (!file_writer_close(writer, file, error))
        return false;
    *file = (struct open_file){.entry = index, .fd = -1};
    pthread_mutex_lock(creation);

    bool is_new = !entry_is_staged(state);
    file->fd = beneath_open(placement->base, placement_path(placement, index, NAME_STAGED, &path),
                            O_WRONLY | (is_new ? O_CREAT | O_EXCL : 0),
                            keeps_new_mode ? DEFFILEMODE : S_IRUSR | S_IWUSR);
    /* This must not come earlier, since other threads open a file as soon as it is staged. */
    if (is_new)
        state->copy = COPY_STARTED;

    bool ok =
        (file->fd >= 0 ||
         placement_fail(placement, index,
                        is_new ? "cannot create it" : "cannot open its partial copy", error)) &&
        ((is_new && is_small(placement, index, entry)) ||
         check_identity(placement, index, file->fd, is_new, error));
    pthread_mutex_unlock(creation);
    if (!ok)
        io_close(&file->fd);
    else if (is_new)
        pin(writer, file->fd);
    return ok;
}

/*
 * No space is allocated ahead where blocks will be shared, nor in a partial copy. SEEK_DATA is
 * telling what that holds, and takes such space for data once the kernel has read ahead into it.
 */
static bool put_extent(struct file_writer *writer, struct open_file *file,
                       struct placed_extent extent)
{
    extent.may_allocate =
        !writer->shares_blocks && writer->placement->states[file->entry].copy != COPY_RESUMED;
    return extent_writer_put(&writer->extents, file, &extent) ||
           (room_make(writer->placement) && extent_writer_put(&writer->extents, file, &extent));
}

bool file_writer_write(struct file_writer *writer, struct open_file *file, struct place place,
                       uint64_t number, const struct extent *extent, struct error *error)
{
    struct placement *placement = writer->placement;
    struct entry entry = manifest_get(&placement->manifest, place.entry);

    if (placement->sink->config.request.only_adds &&
        entry_is_old(&placement->states[place.entry]) &&
        placement->states[place.entry].copy != COPY_RESUMED)
        return placement_fail_as_changed(placement, place.entry, error);
    if (!record_extent(writer, place.entry, number))
        return FAIL_MEMORY(error);
    if (!open_staged(writer, file, place.entry, &entry, error))
        return false;
    if (!put_extent(
            writer, file,
            (struct placed_extent){.place = place, .length = extent->length, .data = extent->data}))
        return placement_fail(placement, place.entry, "cannot write it", error);
    return !is_small(placement, place.entry, &entry) ||
           stage_complete_written(placement, place.entry, &entry, &file->fd, error);
}

/*
 * A server, or a file system that shares blocks, does better with the long runs that are copied at
 * the end, since it need not move their bytes through this host's memory. A file of one block is
 * left to the end too, since open_staged expects it to be opened only once.
 */
bool file_writer_wants_copy(struct file_writer *writer, struct place place, uint64_t number)
{
    const struct entry_state *state = &writer->placement->states[place.entry];

    return layout_is_bulk(place) && place.piece->length > writer->placement->layout->block_size &&
           !writer->placement->flusher.has_remote && !writer->shares_blocks &&
           state->copy != COPY_COMPLETE &&
           (entry_is_staged(state) || state->found == FOUND_SAME_KIND) &&
           !file_writer_has_extent(writer, place.entry, number);
}

/*
 * The stamp is checked each time, since the old file may be gone when the staged one is completed.
 * The extent is recorded last, since other threads may be reading it back meanwhile.
 */
bool file_writer_copy(struct file_writer *writer, struct open_file *file, struct place place,
                      uint64_t number, size_t length, int old, struct error *error)
{
    struct placement *placement = writer->placement;
    struct entry entry = manifest_get(&placement->manifest, place.entry);

    if (!placement_check_file(placement, place.entry, old, error) ||
        !open_staged(writer, file, place.entry, &entry, error))
        return false;
    if (kernel_share_range(old, file->fd, (off_t)place.offset, length))
        writer->shares_blocks = true;
    else if (!put_extent(writer, file,
                         (struct placed_extent){.place = place, .length = length, .from = old}))
        return placement_fail(placement, place.entry, "cannot rebuild it", error);
    return placement_check_file(placement, place.entry, old, error) &&
           (record_extent(writer, place.entry, number) || FAIL_MEMORY(error));
}

/* Copies the runs of extents that were confirmed in the old file, and are still only there. */
static bool fill_piece(struct file_writer *writer, const struct piece *piece, uint64_t size,
                       int old, int staged)
{
    const struct placement *placement = writer->placement;
    uint64_t length = MIN(piece->length, size - piece->offset),
             step = placement->layout->block_size;

    for (uint64_t start = 0, end; start < length; start = end + step) {
        for (end = start; end < length; end += step)
            if (file_writer_has_extent(writer, piece->entry, piece->first_extent + end / step))
                break;
        if (!content_copy_range(old, staged,
                                (struct segment){piece->offset + start, MIN(end, length) - start},
                                &placement->sink->progress_count))
            return false;
    }
    return true;
}

/* The stamp is checked before the copy too, so that no other file than the old one is read. */
static bool fill_from_old(struct file_writer *writer, uint32_t index, const struct entry *entry,
                          int staged, struct error *error)
{
    struct placement *placement = writer->placement;
    const struct layout *layout = placement->layout;
    /* If the old file cannot be opened, that is an error only when an extent is needed from it. */
    int old = placement_open_entry(placement, index, NAME_FINAL, O_RDONLY);
    bool ok = old < 0 || placement_check_file(placement, index, old, error);

    for (size_t i = layout_first_piece(layout, index);
         ok && i < layout->pieces.count && layout->pieces.items[i].entry == index; i++)
        ok = fill_piece(writer, &layout->pieces.items[i], entry->size, old, staged) ||
             placement_fail(placement, index, "cannot rebuild it", error);
    ok = ok && (old < 0 || placement_check_file(placement, index, old, error));
    io_close(&old);
    return ok;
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
 * This job's own writes hide whether anything else has written into a partial copy since its blocks
 * were compared. So what was taken from it is always read again. So is what was compared on the
 * disk, since it has been copied from the cache.
 */
static bool check_rebuilt(struct file_writer *writer, uint32_t index, struct error *error)
{
    struct placement *placement = writer->placement;

    if (placement_has(placement, index, MARK_SUSPECT) ||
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

    return !entry_is_staged(state) && state->found >= FOUND_SAME_SIZE &&
           (state->found == FOUND_TRUSTED || (state->marks & MARK_SOURCE) ||
            placement_holes_are_blank(placement, index, NAME_FINAL, entry));
}

bool file_writer_complete(struct file_writer *writer, uint32_t index, const struct entry *entry,
                          struct error *error)
{
    struct placement *placement = writer->placement;
    bool is_old = entry_is_old(&placement->states[index]);
    struct open_file file = {.fd = -1};

    if (placement->states[index].copy == COPY_COMPLETE || is_unchanged(placement, index, entry))
        return true;

    bool ok = open_staged(writer, &file, index, entry, error) &&
              (!is_old || fill_from_old(writer, index, entry, file.fd, error)) &&
              (ftruncate(file.fd, (off_t)entry->size) == 0 ||
               placement_fail(placement, index, "cannot write it", error)) &&
              check_rebuilt(writer, index, error) &&
              (!(entry->flags & ENTRY_IMPLIED) || !is_old ||
               keep_old_mode(placement, index, file.fd, error)) &&
              stage_complete_written(placement, index, entry, &file.fd, error);
    io_close(&file.fd);
    return ok;
}
