#include "files/write/file_writer.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/file_system.h"
#include "base/io.h"
#include "base/kernel.h"
#include "files/write/room.h"
#include "files/write/stage.h"
#include "files/write/versions.h"

void file_writer_init(struct file_writer *writer, struct placement *placement)
{
    *writer = (struct file_writer){.placement = placement, .holders = EXTENT_MAP_INITIALIZER};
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
    extent_map_free(&writer->holders);
}

static bool record_staged(struct file_writer *writer, uint32_t entry, uint64_t number)
{
    return !versions_of(&writer->placement->states[entry]) ||
           extent_map_set(&writer->holders, number, HOLDER_STAGED);
}

unsigned file_writer_holder(struct file_writer *writer, uint32_t entry, uint64_t number)
{
    return versions_of(&writer->placement->states[entry]) ? extent_map_get(&writer->holders, number)
                                                          : HOLDER_STAGED;
}

/* What a partial copy has is hashed as the own version, and is recorded already. */
bool file_writer_confirm(struct file_writer *writer, uint32_t entry, uint64_t number,
                         uint8_t versions)
{
    writer->placement->states[entry].whole_versions &= versions;
    return (versions & block_version_bit(OWN_VERSION)) ||
           extent_map_set(&writer->holders, number, (unsigned)__builtin_ctz(versions));
}

static bool has_earlier_content(const struct entry_state *state)
{
    return state->copy == COPY_RESUMED || (state->marks & MARK_IN_PLACE);
}

enum zeros file_writer_zeros(const struct file_writer *writer, uint32_t entry)
{
    if (!writer->placement->sink->config.request.sparse)
        return ZEROS_WRITTEN;
    return has_earlier_content(&writer->placement->states[entry]) ? ZEROS_PUNCHED : ZEROS_SKIPPED;
}

bool file_writer_resume_extent(struct file_writer *writer, uint32_t entry, uint64_t number)
{
    for (uint_least64_t end = writer->resumed_end;
         end <= number && !atomic_compare_exchange_weak(&writer->resumed_end, &end, number + 1);)
        continue;
    return record_staged(writer, entry, number);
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
           !has_earlier_content(&placement->states[index]);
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

/* A read-only file is made writable, until it gets the source's mode. A stream has none to give. */
static int open_old_for_writing(const struct placement *placement, uint32_t index,
                                const struct entry *entry)
{
    int fd = placement_open_entry(placement, index, NAME_FINAL, O_WRONLY);

    if (fd >= 0 || errno != EACCES || (entry->flags & ENTRY_IMPLIED))
        return fd;

    int handle = placement_open_entry(placement, index, NAME_FINAL, O_PATH);
    struct stat status;
    errno = EACCES;
    if (handle >= 0 && fstat(handle, &status) == 0 && status.st_nlink == 1 &&
        stamp_of(&status).inode == placement->states[index].stamp.inode &&
        chmod(file_system_fd_path(handle).text, status.st_mode | S_IWUSR) == 0)
        fd = placement_open_entry(placement, index, NAME_FINAL, O_WRONLY);
    io_close(&handle);
    return fd;
}

/* The file must still be the one that was compared, and must have got no second name since. */
static bool begin_in_place(struct placement *placement, uint32_t index, const struct entry *entry,
                           int *fd, struct error *error)
{
    struct stat status;

    *fd = open_old_for_writing(placement, index, entry);
    if (*fd < 0 || fstat(*fd, &status) < 0)
        return placement_fail(placement, index, "cannot write it", error);
    if (!placement_check_status(placement, index, &status, error))
        return false;
    if (!has_only_staged_name(placement, index, &status))
        return placement_fail_as_changed(placement, index, error);
    placement->states[index].staged_inode = stamp_of(&status).inode;
    placement->states[index].copy = COPY_STARTED;
    placement->sink->switched = true;
    return true;
}

static bool create_staged(struct placement *placement, uint32_t index, const struct entry *entry,
                          int *fd, struct error *error)
{
    struct entry_state *state = &placement->states[index];
    bool keeps_new_mode = (entry->flags & ENTRY_IMPLIED) && !entry_is_old(state);
    struct path path;

    *fd =
        beneath_open(placement->base, placement_path(placement, index, NAME_STAGED, &path),
                     O_WRONLY | O_CREAT | O_EXCL, keeps_new_mode ? DEFFILEMODE : S_IRUSR | S_IWUSR);
    /* This must not come earlier, since other threads open a file as soon as it is staged. */
    state->copy = COPY_STARTED;
    if (*fd < 0)
        return placement_fail(placement, index, "cannot create it", error);
    return is_small(placement, index, entry) || check_identity(placement, index, *fd, true, error);
}

static bool reopen_staged(struct placement *placement, uint32_t index, int *fd, struct error *error)
{
    *fd = placement_open_entry(placement, index, NAME_STAGED, O_WRONLY);
    return *fd >= 0 ? check_identity(placement, index, *fd, false, error)
                    : placement_fail(placement, index, "cannot open its partial copy", error);
}

/* The file is created only once, since making it again after somebody has removed it would leave
 * gaps. */
bool file_writer_open(struct file_writer *writer, struct open_file *file, uint32_t index,
                      const struct entry *entry, struct error *error)
{
    struct placement *placement = writer->placement;
    struct entry_state *state = &placement->states[index];
    pthread_mutex_t *creation = &writer->creations[index % COUNT_OF(writer->creations)];

    if (file->fd >= 0 && file->entry == index)
        return true;
    if (state->marks & MARK_SOURCE)
        return placement_fail_as_source(placement, index, error);
    if (!file_writer_close(writer, file, error))
        return false;
    *file = (struct open_file){.entry = index, .fd = -1};
    pthread_mutex_lock(creation);

    bool is_new = !entry_is_staged(state);
    bool ok = !is_new ? reopen_staged(placement, index, &file->fd, error)
              : state->marks & MARK_IN_PLACE
                  ? begin_in_place(placement, index, entry, &file->fd, error)
                  : create_staged(placement, index, entry, &file->fd, error);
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
        !writer->shares_blocks && !has_earlier_content(&writer->placement->states[file->entry]);
    extent.zeros = file_writer_zeros(writer, file->entry);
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
    placement->states[place.entry].whole_versions = 0;
    if (!record_staged(writer, place.entry, number))
        return FAIL_MEMORY(error);
    if (!file_writer_open(writer, file, place.entry, &entry, error))
        return false;
    if (!put_extent(
            writer, file,
            (struct placed_extent){.place = place, .length = extent->length, .data = extent->data}))
        return placement_fail(placement, place.entry, "cannot write it", error);
    if (!is_small(placement, place.entry, &entry))
        return true;
    if (file_writer_zeros(writer, place.entry) != ZEROS_WRITTEN &&
        ftruncate(file->fd, (off_t)entry.size) < 0)
        return placement_fail(placement, place.entry, "cannot write it", error);
    return stage_complete_written(placement, place.entry, &entry, &file->fd, error);
}

/*
 * A server, or a file system that shares blocks, does better with the long runs that are copied at
 * the end, since it need not move their bytes through this host's memory. A file of one block is
 * left to the end too, since file_writer_open expects it to be opened only once.
 */
bool file_writer_wants_copy(struct file_writer *writer, struct place place, uint64_t number)
{
    const struct entry_state *state = &writer->placement->states[place.entry];

    return layout_is_bulk(place) && place.piece->length > writer->placement->layout->block_size &&
           !writer->placement->flusher.has_remote && !writer->shares_blocks &&
           state->copy != COPY_COMPLETE && !(state->marks & MARK_IN_PLACE) &&
           (entry_is_staged(state) || state->whole_versions == 0) &&
           file_writer_holder(writer, place.entry, number) != HOLDER_STAGED;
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

    unsigned version = file_writer_holder(writer, place.entry, number);

    if (!versions_check(placement, place.entry, version, old, error) ||
        !file_writer_open(writer, file, place.entry, &entry, error))
        return false;
    if (kernel_share_range(old, file->fd, (off_t)place.offset, length))
        writer->shares_blocks = true;
    else if (!put_extent(writer, file,
                         (struct placed_extent){.place = place, .length = length, .from = old}))
        return versions_fail(placement, place.entry, version, "cannot rebuild it", error);
    return versions_check(placement, place.entry, version, old, error) &&
           (record_staged(writer, place.entry, number) || FAIL_MEMORY(error));
}
