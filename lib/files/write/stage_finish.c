/* Completes the staged entries: makes links and special files, and sets all metadata. */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/file_system.h"
#include "base/io.h"
#include "base/process.h"
#include "files/content.h"
#include "files/write/carry.h"
#include "files/write/stage.h"

/* A file that is really open is faster to work on, but costs a server two more requests. */
struct metadata_target stage_open_target(struct placement *placement, struct beneath *base,
                                         const char *path, const struct entry *entry)
{
    int fd = S_ISREG(entry->mode) && !placement->flusher.has_remote
                 ? beneath_open(base, path, O_RDONLY, 0)
                 : -1;

    return (struct metadata_target){fd >= 0 ? fd : beneath_open(base, path, O_PATH, 0), fd >= 0,
                                    &placement->sink->omissions, path};
}

bool stage_complete(struct placement *placement, uint32_t index, const struct entry *entry, int fd,
                    bool is_open, struct error *error)
{
    struct entry_state *state = &placement->states[index];
    struct path shown;
    const struct metadata_target target = {fd, is_open, &placement->sink->omissions,
                                           placement_path(placement, index, NAME_FINAL, &shown)};
    struct stat status;

    if (state->copy == COPY_COMPLETE)
        return true;
    state->copy = COPY_COMPLETE;
    /* Once it has this mode, the file can no longer be opened in order to flush it. */
    if (S_ISREG(entry->mode) && !(entry->mode & S_IRUSR) && !(entry->flags & ENTRY_IMPLIED) &&
        stage_flushes_each(placement) && !stage_flush_file(placement, index, NAME_STAGED))
        return placement_fail(placement, index, "cannot flush it", error);
    if (!metadata_set(&target, entry, error))
        return false;
    if (S_ISDIR(entry->mode))
        return true;
    if (fstat(fd, &status) < 0)
        return placement_fail(placement, index, "cannot look at it", error);
    state->stamp = stamp_of(&status);
    return true;
}

/*
 * A file server may report a failed write, and set the time anew, when the file is closed. There
 * the metadata comes last, through an O_PATH descriptor, whose closing the server never sees.
 */
bool stage_complete_written(struct placement *placement, uint32_t index, const struct entry *entry,
                            int *fd, struct error *error)
{
    bool is_remote = placement->flusher.has_remote;
    int handle = is_remote ? open(file_system_fd_path(*fd).text, O_PATH | O_CLOEXEC) : -1;
    bool ok = is_remote ? handle >= 0 || placement_fail(placement, index, "cannot write it", error)
                        : stage_complete(placement, index, entry, *fd, true, error);

    if (close(*fd) < 0 && ok)
        ok = placement_fail(placement, index, "cannot write it", error);
    *fd = -1;
    ok = ok && (!is_remote || stage_complete(placement, index, entry, handle, false, error));
    io_close(&handle);
    return ok;
}

/*
 * Completes a folder or a special file, which was made by name, so that something else may have
 * that name by now. A second name would show a hard link to a file that is none of the job's.
 */
static bool complete_by_name(struct placement *placement, uint32_t index, const struct entry *entry,
                             struct error *error)
{
    int fd = placement_open_entry(placement, index, NAME_STAGED, O_PATH);
    struct stat status;
    bool ok;

    if (fd < 0 || fstat(fd, &status) < 0)
        ok = placement_fail(placement, index, "cannot look at it", error);
    else if ((status.st_mode & S_IFMT) != (entry->mode & S_IFMT) ||
             (!S_ISDIR(entry->mode) && status.st_nlink > 1))
        ok = placement_fail_as_changed(placement, index, error);
    else
        ok = stage_complete(placement, index, entry, fd, false, error);
    io_close(&fd);
    return ok;
}

static bool make_special(struct placement *placement, uint32_t index, const struct entry *entry,
                         struct error *error)
{
    struct path path;
    struct location at;
    bool made = placement_find(placement, index, NAME_STAGED, &path, &at) &&
                (S_ISLNK(entry->mode) ? symlinkat(entry->target, at.folder, at.name)
                                      : mknodat(at.folder, at.name, (entry->mode & S_IFMT) | 0600,
                                                entry->size)) == 0;

    location_release(&at);
    if (!made && !omissions_tolerate_errno(errno))
        return placement_fail(placement, index, "cannot create it", error);
    placement->states[index].copy = made ? COPY_STARTED : COPY_OMITTED;
    if (!made)
        omissions_add(&placement->sink->omissions,
                      placement_path(placement, index, NAME_FINAL, &path),
                      manifest_kind_name(entry->mode));
    return !made || complete_by_name(placement, index, entry, error);
}

static bool check_unchanged(struct placement *placement, uint32_t index, struct stat *status,
                            struct error *error)
{
    if (!placement_stat(placement, index, NAME_CURRENT, status))
        return errno == ENOENT ? placement_fail_as_changed(placement, index, error)
                               : placement_fail(placement, index, "cannot look at it", error);
    return placement_check_status(placement, index, status, error);
}

int stage_copy(struct placement *placement, uint32_t index, int from)
{
    struct path path;
    int to = beneath_open(placement->base, placement_path(placement, index, NAME_STAGED, &path),
                          O_WRONLY | O_CREAT | O_EXCL, S_IRUSR | S_IWUSR);

    placement->states[index].copy = COPY_STARTED;
    if (to >= 0 && !content_copy(from, to, &placement->sink->progress_count))
        io_close(&to);
    return to;
}

/*
 * Stages the entry as a copy of entry `original`, which is the entry itself or the first of its
 * hard links. The stamp is checked before the copy too, so that no other file is ever read.
 */
static bool copy_existing(struct placement *placement, uint32_t index, const struct entry *entry,
                          uint32_t original, struct error *error)
{
    if (!S_ISREG(entry->mode))
        return make_special(placement, index, entry, error);

    int from = placement_open_entry(placement, original, NAME_CURRENT, O_RDONLY), to = -1;
    bool ok = (from >= 0 || placement_fail(placement, index, "cannot write it", error)) &&
              placement_check_file(placement, original, from, error) &&
              ((to = stage_copy(placement, index, from)) >= 0 ||
               placement_fail(placement, index, "cannot write it", error)) &&
              placement_check_file(placement, original, from, error) &&
              stage_complete_written(placement, index, entry, &to, error);

    placement->states[index].marks |= placement->states[original].marks & MARK_SUSPECT;
    io_close(&from);
    io_close(&to);
    return ok;
}

/* A source may be reached through links, so the file that they lead to is checked first. */
static bool link_source(struct placement *placement, uint32_t original, const char *staged)
{
    int fd = placement_open_entry(placement, original, NAME_CURRENT, O_PATH);
    struct error ignored; /* The copy that is tried next fails with it. */
    bool ok = fd >= 0 && placement_check_file(placement, original, fd, &ignored) &&
              beneath_link(placement->base, AT_FDCWD, file_system_fd_path(fd).text, staged,
                           AT_SYMLINK_FOLLOW);

    io_close(&fd);
    return ok;
}

static bool link_existing(struct placement *placement, uint32_t index, uint32_t original)
{
    struct path staged, existing;
    struct location at;

    placement_path(placement, index, NAME_STAGED, &staged);
    if (placement_has(placement, original, MARK_SOURCE))
        return link_source(placement, original, staged.text);

    bool ok = placement_find(placement, original, NAME_CURRENT, &existing, &at) &&
              beneath_link(placement->base, at.folder, at.name, staged.text, 0);
    location_release(&at);
    return ok;
}

/* Stages the entry as a second name of entry `original`, or failing that as a copy of it. */
static bool link_or_copy(struct placement *placement, uint32_t index, const struct entry *entry,
                         uint32_t original, struct error *error)
{
    struct path shown;
    struct stat status;

    if (!link_existing(placement, index, original)) {
        if (original != index)
            omissions_add(&placement->sink->omissions,
                          placement_path(placement, index, NAME_FINAL, &shown),
                          "a hard link, which became a copy");
        return copy_existing(placement, index, entry, original, error);
    }
    placement->states[index].copy = COPY_COMPLETE;
    if (!placement_stat(placement, index, NAME_STAGED, &status))
        return placement_fail(placement, index, "cannot look at it", error);
    /* Linking has changed the file's change time, and on an overlay its inode number. */
    if (stamp_of(&status).outline != placement->states[original].stamp.outline)
        return placement_fail_as_changed(placement, original, error);
    placement->states[original].stamp = placement->states[index].stamp = stamp_of(&status);
    return true;
}

static bool has_right_attributes(struct placement *placement, uint32_t index,
                                 const struct entry *entry)
{
    struct path path;

    /* Changing an attribute since it was compared would have made the file a suspect. */
    if (placement_has(placement, index, MARK_SAME_XATTRS) &&
        !placement_has(placement, index, MARK_SUSPECT))
        return true;

    struct metadata_target target = stage_open_target(
        placement, placement->base, placement_path(placement, index, NAME_FINAL, &path), entry);
    bool right = target.fd >= 0 && metadata_attributes_match(&target, entry);
    io_close(&target.fd);
    return right;
}

/*
 * Deals with an entry whose old content is right. Wrong metadata is left for the commit to mend in
 * place, unless that would show under another name, break --atomic, or be forbidden.
 */
static bool keep_old(struct placement *placement, uint32_t index, const struct entry *entry,
                     struct error *error)
{
    bool inside = placement_has(placement, index, MARK_INSIDE);
    struct stat old;

    if (!check_unchanged(placement, index, &old, error))
        return false;
    if (placement_has(placement, index, MARK_SOURCE) ||
        placement_keeps_metadata(placement, index) ||
        (metadata_status_matches(&old, entry) && has_right_attributes(placement, index, entry))) {
        if (inside)
            return link_or_copy(placement, index, entry, index, error);
        placement->states[index].copy = COPY_UNNEEDED;
        return true;
    }
    if (inside || old.st_nlink > 1 || placement->sink->config.request.atomic ||
        (old.st_uid != process_user() && process_user() != 0))
        return copy_existing(placement, index, entry, index, error);
    return true;
}

static bool is_linked_already(const struct placement *placement, uint32_t index, uint32_t first)
{
    struct stat own, other;

    return entry_is_old(&placement->states[index]) &&
           placement_stat(placement, index, NAME_FINAL, &own) &&
           placement_stat(placement, first, NAME_CURRENT, &other) && own.st_ino == other.st_ino &&
           own.st_dev == other.st_dev;
}

static bool make_hard_link(struct placement *placement, uint32_t index, const struct entry *entry,
                           struct error *error)
{
    struct stat status;

    if (!placement_has(placement, index, MARK_INSIDE) &&
        (placement_has(placement, index, MARK_SOURCE) ||
         is_linked_already(placement, index, entry->same_as))) {
        placement->states[index].copy = COPY_UNNEEDED;
        return true;
    }
    if (placement->states[entry->same_as].copy == COPY_OMITTED)
        return make_special(placement, index, entry, error);
    return check_unchanged(placement, entry->same_as, &status, error) &&
           link_or_copy(placement, index, entry, entry->same_as, error);
}

static bool finish_entry(struct placement *placement, uint32_t index, const struct entry *entry,
                         struct error *error)
{
    const struct entry_state *state = &placement->states[index];

    if (entry->same_as != NO_ENTRY)
        return make_hard_link(placement, index, entry, error);
    if (state->copy == COPY_COMPLETE)
        return true;
    if (S_ISREG(entry->mode) && (entry_is_staged(state) || state->found < FOUND_SAME_SIZE)) {
        error_set(error, "has not been written");
        return placement_blame(placement, index, error);
    }
    return (state->found >= FOUND_SAME_SIZE ? keep_old : make_special)(placement, index, entry,
                                                                       error);
}

static bool finish_folder(struct placement *placement, uint32_t index, const struct entry *entry,
                          struct error *error)
{
    const struct entry_state *state = &placement->states[index];

    if (!entry_is_staged(state))
        return true;
    return entry_is_old(state) ? carry_extras(placement, index, false, error)
                               : complete_by_name(placement, index, entry, error);
}

/* Folders come last, the deepest first, since filling one changes its time and needs its rights. */
bool stage_finish(struct placement *placement, struct error *error)
{
    uint32_t count = manifest_count(&placement->manifest);

    beneath_forget(placement->base, ".");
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

bool stage_set_time(struct placement *placement, uint32_t index, const struct entry *entry,
                    enum entry_name name, struct error *error)
{
    struct path shown;
    struct metadata_target target = {
        placement_open_entry(placement, index, name, O_PATH | O_DIRECTORY), false,
        &placement->sink->omissions, placement_path(placement, index, NAME_FINAL, &shown)};
    bool ok = (target.fd >= 0 || placement_fail(placement, index, "cannot look at it", error)) &&
              metadata_set_time(&target, entry, error);

    io_close(&target.fd);
    return ok;
}

static bool complete_like_old(struct placement *placement, uint32_t index, struct error *error)
{
    struct entry_state *state = &placement->states[index];
    struct path old, staged;
    struct stat status;

    if (!placement_stat(placement, index, NAME_FINAL, &status))
        return placement_fail(placement, index, "cannot look at it", error);
    state->copy = COPY_COMPLETE;
    return carry_metadata(
        placement, placement_path(placement, index, NAME_FINAL, &old),
        placement_path(placement, index, NAME_STAGED, &staged),
        state->marks & MARK_OPENED_UP ? S_IFDIR | state->old_mode : status.st_mode, error);
}

/* A folder that an archive only implies keeps the old one's time too. */
static bool complete_replacement(struct placement *placement, uint32_t index,
                                 const struct entry *entry, struct error *error)
{
    if (entry->flags & ENTRY_IMPLIED)
        return complete_like_old(placement, index, error);
    if (placement_keeps_metadata(placement, index))
        return complete_like_old(placement, index, error) &&
               stage_set_time(placement, index, entry, NAME_STAGED, error);
    return complete_by_name(placement, index, entry, error);
}

bool stage_catch_up(struct placement *placement, struct error *error)
{
    beneath_forget(placement->base, ".");
    for (uint32_t index = manifest_count(&placement->manifest); index-- > 0;) {
        struct entry entry = manifest_get(&placement->manifest, index);

        if (S_ISDIR(entry.mode) && placement->states[index].copy == COPY_STARTED &&
            !(carry_extras(placement, index, true, error) &&
              complete_replacement(placement, index, &entry, error)))
            return false;
    }
    return true;
}
