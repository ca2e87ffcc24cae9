/* Inspects DEST, makes the staged folders, and takes over earlier jobs' partial copies. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/file_system.h"
#include "base/io.h"
#include "base/kernel.h"
#include "base/process.h"
#include "files/content.h"
#include "files/write/extras.h"
#include "files/write/inventory.h"
#include "files/write/mount_locks.h"
#include "files/write/moved.h"
#include "files/write/room.h"
#include "files/write/stage.h"
#include "files/write/versions.h"

struct preparation {
    struct placement *placement;
    struct inventory inventory;
    ARRAY(struct need) needs; /* They are numbered as the flusher numbers the file systems. */
    uint32_t *need_of;        /* For each folder entry, the number of its file system. */
    uint64_t *held_bytes; /* For each file, the room that its partial copy or itself has already. */
};

/* A source that is pushed onto itself is found unchanged. Anything else would write into it. */
static bool spare_source(struct placement *placement, uint32_t index, const struct entry *entry,
                         struct error *error)
{
    const struct entry_state *state = &placement->states[index];
    bool fits = S_ISDIR(entry->mode) ? entry_is_old(state) && !(state->marks & MARK_INSIDE)
                                     : state->found >= FOUND_SAME_SIZE;

    return fits || placement_fail_as_source(placement, index, error);
}

/* If the job that left a partial copy wakes, its writes then go to a file that has no name. */
static bool replace_by_copy(struct placement *placement, uint32_t index, const char *path)
{
    struct beneath *base = placement->base;
    struct path storage;
    const char *copy = placement_path(placement, index, NAME_REPLACED, &storage);
    char beside[PATH_MAX];

    if (placement_has(placement, index, MARK_INSIDE)) {
        snprintf(beside, sizeof beside, "%.*s/%s", (int)(strrchr(path, '/') - path), path,
                 hidden_name(placement->destination.lock_id, "", HIDDEN_OLD).text);
        copy = beside;
    }
    (void)beneath_unlink(base, copy, 0); /* Creating the copy fails if anything is still there. */

    int from = beneath_open(base, path, O_RDONLY, 0);
    int to =
        from < 0 ? -1 : beneath_open(base, copy, O_WRONLY | O_CREAT | O_EXCL, S_IRUSR | S_IWUSR);
    if (to >= 0 && !content_copy(from, to, base->progress_count))
        io_close(&to);
    io_close(&from);
    if (to >= 0 && close(to) == 0 && beneath_rename(base, copy, path, 0))
        return true;
    (void)beneath_unlink(base, copy, 0);
    return false;
}

/* Returns whether the leftover `fd` is of the entry's kind and the user's own, and opens it up. */
static bool make_writable(int fd, const struct entry *entry, const struct stat *found)
{
    const mode_t needed = S_IRUSR | S_IWUSR;

    /* In a shared folder, another user could have put it there to tamper with it later. */
    if (found->st_uid != process_user() || (found->st_mode & S_IFMT) != (entry->mode & S_IFMT))
        return false;
    if (S_ISDIR(entry->mode)) {
        folder_open_up(fd, "", found);
        return true;
    }
    /* With a second name it is a live file, linked in by an --atomic job. */
    return entry_has_content(entry) && found->st_nlink == 1 &&
           (chmod(file_system_fd_path(fd).text, needed) == 0 ||
            (found->st_mode & needed) == needed);
}

static bool resume_file(struct placement *placement, uint32_t index, const char *path,
                        const struct entry *entry, const struct stat *found)
{
    bool needs_copy = placement->claimant.last_holder_may_live;

    if ((needs_copy && !replace_by_copy(placement, index, path)) ||
        !placement_holes_are_blank(placement, index, NAME_STAGED, entry))
        return false;
    placement->states[index].staged_inode = needs_copy ? 0 : stamp_of(found).inode;
    return true;
}

/* Keeps or removes what has the staged name. `found->st_mode` is 0 unless something is kept. */
static bool take_over_leftover(struct preparation *preparation, uint32_t index,
                               const struct entry *entry, bool wanted, struct stat *found,
                               struct error *error)
{
    struct placement *placement = preparation->placement;
    struct path storage;

    found->st_mode = 0;
    if (!inventory_take(&preparation->inventory, index))
        return true;

    const char *path = placement_path(placement, index, NAME_STAGED, &storage);
    int fd = beneath_open(placement->base, path, O_PATH, 0);
    if (fd < 0 || fstat(fd, found) < 0) {
        io_close(&fd);
        return errno == ENOENT || placement_fail(placement, index, "cannot stage it", error);
    }

    bool usable = wanted && make_writable(fd, entry, found);
    io_close(&fd);
    if (usable && (S_ISDIR(entry->mode) || resume_file(placement, index, path, entry, found)))
        return true;
    found->st_mode = 0;
    return beneath_remove(placement->base, path, error) || placement_blame(placement, index, error);
}

/*
 * An overlay cannot rename a folder of its lower layer. Renaming the old folder onto one that is
 * not empty shows that, and can do nothing else.
 */
static bool check_exchangeable(struct placement *placement, uint32_t index, const char *staged,
                               struct error *error)
{
    struct path storage;
    const char *final = placement_path(placement, index, NAME_FINAL, &storage);
    char filler[PATH_MAX];
    int old = beneath_open(placement->base, final, O_PATH | O_DIRECTORY, 0);
    bool is_overlay = file_system_of(old).is_overlay;

    io_close(&old);
    if (!is_overlay)
        return true;
    snprintf(filler, sizeof filler, "%s/%s", staged,
             hidden_name(placement->destination.lock_id, "", HIDDEN_PART).text);
    if (!beneath_make_folder(placement->base, filler, S_IRWXU))
        return placement_fail(placement, index, "cannot stage it", error);

    bool immovable = !beneath_rename(placement->base, final, staged, 0) && errno == EXDEV;
    if (!beneath_unlink(placement->base, filler, AT_REMOVEDIR))
        return placement_fail(placement, index, "cannot stage it", error);
    if (!immovable)
        return true;
    error_set(error, "is a folder of the container's image, which --atomic cannot exchange; remove "
                     "it first, or push without --atomic");
    return placement_blame(placement, index, error);
}

static bool stage_folder(struct preparation *preparation, uint32_t index, const struct entry *entry,
                         struct error *error)
{
    struct placement *placement = preparation->placement;
    struct path storage;
    struct stat found;
    const char *path = placement_path(placement, index, NAME_STAGED, &storage);

    if (!take_over_leftover(preparation, index, entry, true, &found, error))
        return false;
    placement->states[index].copy = COPY_STARTED;
    if (found.st_mode) {
        if (!inventory_list_staged(&preparation->inventory, index, error))
            return false;
    } else if (!beneath_make_folder(placement->base, path,
                                    entry->flags & ENTRY_IMPLIED ? ACCESSPERMS : S_IRWXU)) {
        return placement_fail(placement, index, "cannot create it", error);
    }
    return !entry_is_old(&placement->states[index]) ||
           placement_has(placement, index, MARK_INSIDE) ||
           check_exchangeable(placement, index, path, error);
}

static bool use_device(struct preparation *preparation, uint32_t folder, const char *path,
                       dev_t device, struct error *error)
{
    uint32_t *need = &preparation->need_of[folder];

    if (!flusher_watch(&preparation->placement->flusher, preparation->placement->base, path, device,
                       need, error))
        return false;
    while (preparation->needs.count <= *need)
        if (!ARRAY_PUSH(&preparation->needs, (struct need){.folder = folder}, error))
            return false;
    return true;
}

/* Makes an old folder writable until the commit. One that is to be replaced is only read. */
static void open_up(struct placement *placement, uint32_t index, const char *path,
                    const struct stat *old, bool only_read)
{
    if ((only_read && folder_is_listable(old)) || (old->st_mode & S_IRWXU) == S_IRWXU ||
        !beneath_set_folder_mode(placement->base, path, old->st_mode | S_IRWXU))
        return;
    placement->states[index].old_mode = old->st_mode & ALLPERMS;
    placement->states[index].marks |= MARK_OPENED_UP;
}

/* If this job is cut short, the next one will find the folder there, and leave its mode alone. */
static bool set_up_new_root(struct placement *placement, struct entry entry, struct error *error)
{
    struct omissions ignored = {0}; /* The commit meets the same, and reports them. */
    struct metadata_target target = stage_open_target(placement, placement->base, ".", &entry);

    entry.mode |= S_IRWXU;
    target.omissions = &ignored;

    bool ok =
        (target.fd >= 0 || placement_fail(placement, ROOT_ENTRY, "cannot look at it", error)) &&
        metadata_set(&target, &entry, error);
    io_close(&target.fd);
    return ok;
}

static bool prepare_folder(struct preparation *preparation, uint32_t index,
                           const struct entry *entry, const struct stat *old, struct error *error)
{
    struct placement *placement = preparation->placement;
    bool is_base = index == ROOT_ENTRY && !*placement->destination.root_name;
    bool is_old = entry_is_old(&placement->states[index]);
    bool staged = !is_base && (placement->sink->config.request.atomic || !is_old);
    struct path storage;
    const char *path = placement_path(placement, index, NAME_FINAL, &storage);

    preparation->need_of[index] = preparation->need_of[entry->parent];
    if (is_base && placement->sink->config.request.keeps_metadata &&
        !placement_keeps_metadata(placement, index) && !set_up_new_root(placement, *entry, error))
        return false;
    if (is_old && !is_base)
        open_up(placement, index, path, old, staged);
    if (!staged && !is_base && !use_device(preparation, index, path, old->st_dev, error))
        return false;
    /* A lone file's lock covers no other names, and its folder may be huge. */
    if (is_old && (placement->destination.folder_lock.held || index != ROOT_ENTRY) &&
        !inventory_list_old(&preparation->inventory, index, error))
        return false;
    return !staged || stage_folder(preparation, index, entry, error);
}

/* What cannot be read can be neither compared nor copied, so it is sent anew. */
static void distrust_unreadable(struct placement *placement, uint32_t index, const struct stat *old)
{
    struct entry_state *state = &placement->states[index];

    if (state->found < FOUND_SAME_SIZE || !S_ISREG(old->st_mode) ||
        (old->st_uid == process_user() && (old->st_mode & S_IRUSR)))
        return;

    int fd = placement_open_entry(placement, index, NAME_FINAL, O_PATH);
    if (fd < 0 || !kernel_may_access(AT_FDCWD, file_system_fd_path(fd).text, R_OK)) {
        state->found = FOUND_SAME_KIND;
        state->whole_versions = 0;
        state->like_versions = 0;
    }
    io_close(&fd);
}

/* Writing into a file with further names would change those too, as in a folder of --link-dest. */
static bool suits_writing_in_place(const struct entry_state *state, const struct stat *old)
{
    return entry_is_old(state) && old->st_nlink == 1 &&
           (process_user() == 0 || (old->st_uid == process_user() && (old->st_mode & S_IRUSR)));
}

/* Prepares a file whose content is to arrive in blocks, unless that is trusted or is the source. */
static bool prepare_content(struct preparation *preparation, uint32_t index,
                            const struct entry *entry, const struct stat *old, struct error *error)
{
    struct placement *placement = preparation->placement;
    struct entry_state *state = &placement->states[index];
    bool in_place = placement->sink->config.request.in_place && suits_writing_in_place(state, old);
    struct stat found;

    if (!take_over_leftover(preparation, index, entry, !in_place, &found, error))
        return false;
    if (found.st_mode) {
        state->copy = COPY_RESUMED;
        placement->has_old_content = true;
        preparation->held_bytes[index] = (uint64_t)found.st_blocks * 512;
    } else if (in_place) {
        state->marks |= MARK_IN_PLACE;
        preparation->held_bytes[index] = (uint64_t)old->st_size;
    }
    return versions_find_older(placement, index, entry, old, error);
}

static bool prepare_other(struct preparation *preparation, uint32_t index,
                          const struct entry *entry, const struct stat *old, struct error *error)
{
    struct placement *placement = preparation->placement;
    struct entry_state *state = &placement->states[index];
    struct stat found;

    distrust_unreadable(placement, index, old);
    if (!versions_reserve_own(placement, old, error))
        return false;

    if (placement->layout && entry_has_content(entry) && state->found != FOUND_TRUSTED &&
        !(state->marks & MARK_SOURCE))
        return prepare_content(preparation, index, entry, old, error);
    return take_over_leftover(preparation, index, entry, false, &found, error);
}

/* A file that may turn out to be kept or linked takes no room, and nor may one under --sparse. */
static bool check_room(struct preparation *preparation, struct error *error)
{
    struct placement *placement = preparation->placement;

    if (!placement->layout || placement->sink->config.request.sparse)
        return true;
    for (uint32_t index = 0; index < manifest_count(&placement->manifest); index++) {
        const struct entry_state *state = &placement->states[index];
        struct entry entry = manifest_get(&placement->manifest, index);
        struct need *need = &preparation->needs.items[preparation->need_of[entry.parent]];
        uint64_t bytes = state->whole_versions ? 0 : entry_data_size(&entry);

        bytes -= MIN(bytes, preparation->held_bytes[index]);
        need->bytes += bytes;
        need->rebuilt_bytes += versions_of(state) ? bytes : 0;
        need->could_be_in_place |= bytes > 0 && placement_could_write_in_place(placement, index);
    }
    for (size_t i = 0; i < preparation->needs.count; i++)
        if (!room_check(placement, &preparation->needs.items[i], error))
            return false;
    return true;
}

/* Returns whether a path below the base is, or lies in, something that --atomic would exchange. */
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
    char base[PATH_MAX], path[PATH_MAX];
    struct buffer mounts = {0};
    bool ok = file_system_list_mounts(placement->base->fd, &mounts, error) &&
              (file_system_real_path(placement->base->fd, base) ||
               FAIL_ERRNO(error, "cannot list the mount points"));

    for (struct reader reader = reader_over(buffer_span(&mounts)); ok && reader.left > 0;) {
        const char *mount = wire_get_string(&reader);

        snprintf(path, sizeof path, "%s", mount);
        if (is_exchanged(placement, path))
            ok = FAIL(error,
                      "%s/%s: is a mount point, which --atomic cannot exchange; push to a folder "
                      "inside it",
                      strcmp(base, "/") == 0 ? "" : base, mount);
    }
    buffer_free(&mounts);
    return ok;
}

/*
 * A mount point is reported before a failure to step up, since its parent is often not ours to
 * write in, and that would be the less helpful error.
 */
static bool prepare_exchange(struct placement *placement, struct error *error)
{
    bool stepped = !placement_owns_folder(placement, ROOT_ENTRY) ||
                   destination_step_up(&placement->destination, &placement->claimant, error);
    struct error mount_error;

    if (refuse_mount_points(placement, &mount_error))
        return stepped;
    *error = mount_error;
    placement->claimant.obstacle = OBSTACLE_NONE;
    return false;
}

static bool would_replace(const struct entry_state *state, const struct entry *entry)
{
    return state->found != FOUND_NOTHING &&
           state->found < (S_ISDIR(entry->mode) ? FOUND_SAME_KIND : FOUND_SAME_SIZE);
}

static bool prepare_entry(struct preparation *preparation, uint32_t index, struct error *error)
{
    struct placement *placement = preparation->placement;
    struct entry entry = manifest_get(&placement->manifest, index);
    struct stat old = {0};

    if (!inventory_restore(&preparation->inventory, index, error) ||
        !placement_inspect(placement, index, &entry, &old, error) ||
        !inventory_check_spelling(&preparation->inventory, index, error))
        return false;
    if (placement->sink->config.request.only_adds &&
        would_replace(&placement->states[index], &entry))
        return placement_fail_as_changed(placement, index, error);
    if (placement_has(placement, index, MARK_SOURCE)) {
        if (!spare_source(placement, index, &entry, error))
            return false;
        if (!placement_has(placement, index, MARK_INSIDE))
            return true;
    }
    return extras_check_replaceable(placement, index, &entry, &old, EXTRAS_LOOK, error) &&
           (S_ISDIR(entry.mode) ? prepare_folder(preparation, index, &entry, &old, error)
                                : prepare_other(preparation, index, &entry, &old, error));
}

/* Leftovers go before the room is measured, since they may be what takes it. */
static void sweep(struct preparation *preparation)
{
    struct placement *placement = preparation->placement;
    struct error ignored; /* `relaycp clean` can try again. */
    struct path old;

    inventory_sweep(&preparation->inventory);
    if (*placement->destination.root_name)
        (void)beneath_remove(placement->base,
                             placement_path(placement, ROOT_ENTRY, NAME_REPLACED, &old), &ignored);
    else if (placement_owns_folder(placement, ROOT_ENTRY) && !placement->is_in_source)
        destination_sweep_beside(&placement->destination, &placement->claimant);
}

static bool prepare_entries(struct preparation *preparation, struct error *error)
{
    struct placement *placement = preparation->placement;
    struct stat base;

    if (fstat(placement->base->fd, &base) < 0)
        return placement_fail(placement, ROOT_ENTRY, "cannot look at it", error);
    if (!use_device(preparation, ROOT_ENTRY, ".", base.st_dev, error))
        return false;
    for (uint32_t index = 0; index < manifest_count(&placement->manifest); index++)
        if (!prepare_entry(preparation, index, error))
            return false;
    sweep(preparation);
    return (!placement->layout || !placement->sink->config.request.finds_moved_files ||
            moved_find(placement, error)) &&
           check_room(preparation, error);
}

bool stage_prepare(struct placement *placement, struct error *error)
{
    struct preparation preparation = {.placement = placement};
    bool exchanges = placement->sink->config.request.atomic && !placement->is_in_source;
    bool writes_into_old_folders = !exchanges && placement->destination.folder_lock.held;

    preparation.need_of =
        memory_allocate(manifest_count(&placement->manifest), sizeof(uint32_t), error);
    preparation.held_bytes =
        memory_allocate(manifest_count(&placement->manifest), sizeof(uint64_t), error);
    bool ok = preparation.need_of && preparation.held_bytes &&
              versions_open_folders(placement, error) &&
              (!exchanges || prepare_exchange(placement, error)) &&
              (!writes_into_old_folders || mount_locks_take(placement, error)) &&
              inventory_init(&preparation.inventory, placement, error) &&
              prepare_entries(&preparation, error);
    inventory_free(&preparation.inventory);
    free(preparation.needs.items);
    free(preparation.need_of);
    free(preparation.held_bytes);
    return ok;
}
