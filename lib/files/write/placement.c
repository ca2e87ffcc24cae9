#include "files/write/placement.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/file_system.h"
#include "base/io.h"
#include "files/content.h"
#include "files/metadata.h"

bool placement_init(struct placement *placement, struct sink *sink, struct error *error)
{
    const struct sink_request *request = &sink->config.request;

    placement->sink = sink;
    placement->base = &placement->destination.base;
    placement->room_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    claimant_init(&placement->claimant, sink);
    placement->sweeper.claimant = &placement->claimant;
    return ignore_add_all(&placement->ignore, request->ignored, error) &&
           ignore_add_all(&placement->spared, request->spared, error);
}

static void free_donors(struct donors *donors)
{
    for (uint8_t i = 0; i < donors->folder_count; i++)
        beneath_free(&donors->folders[i].base);
    free(donors->folders);
    free(donors->list.items);
    free(donors->firsts);
    buffer_free(&donors->paths);
    lookup_free(&donors->linked);
}

void placement_free(struct placement *placement)
{
    free_donors(&placement->donors);
    for (size_t i = 0; i < placement->mount_locks.count; i++)
        lock_release(&placement->mount_locks.items[i].lock);
    free(placement->mount_locks.items);
    flusher_free(&placement->flusher);
    lookup_free(&placement->carried);
    destination_close(&placement->destination);
    manifest_free(&placement->manifest);
    ignore_free(&placement->ignore);
    ignore_free(&placement->spared);
    free(placement->sources.list.items);
    free(placement->sweeper.busy.items);
    free(placement->claimant.scope.hashes.items);
    free(placement->states);
}

static enum source_match match_folder(const struct placement *placement, const char *folder,
                                      uint32_t entry)
{
    struct stat status;

    if (lstat(folder, &status) < 0 || !S_ISDIR(status.st_mode))
        return SOURCE_NONE;
    return source_ids_match(&placement->sources, AT_FDCWD, folder, &status, entry);
}

static bool find_own_source(void *context, const char *folder, struct error *error)
{
    struct placement *placement = context;

    placement->is_in_source = match_folder(placement, folder, ROOT_ENTRY) == SOURCE_OWN;
    return false; /* Only DEST itself matters. */
}

static bool refuse_source_above(void *placement, const char *folder, struct error *error)
{
    return match_folder(placement, folder, NO_ENTRY) == SOURCE_NONE ||
           FAIL(error, "%s: is the source itself, and DEST lies inside it", folder);
}

bool placement_set_scope(struct placement *placement, struct error *error)
{
    const struct sink_request *request = &placement->sink->config.request;
    struct scope *scope = &placement->claimant.scope;

    scope->hashes.count = 0;
    scope->whole =
        (request->atomic || request->delete_extra) && placement_owns_folder(placement, ROOT_ENTRY);
    for (uint32_t index = 1; !scope->whole && index < manifest_count(&placement->manifest);
         index++) {
        struct entry entry = manifest_get(&placement->manifest, index);

        if (entry.parent == ROOT_ENTRY && !scope_add(scope, entry.name, error))
            return false;
    }
    scope_sort(scope);
    return true;
}

bool placement_open(struct placement *placement, enum destination_use use, struct error *error)
{
    const struct sink_request *request = &placement->sink->config.request;
    struct manifest *manifest = &placement->manifest;
    struct reader reader = reader_over(placement->sink->config.preamble);
    const char *lone = NULL;

    if (!manifest_decode(manifest, wire_get_span(&reader, request->manifest_length), error) ||
        !source_ids_decode(&placement->sources, wire_get_span(&reader, reader.left), error))
        return false;
    if (manifest_count(manifest) == 2 && (manifest_get(manifest, 1).flags & ENTRY_LONE))
        lone = manifest_get(manifest, 1).name;

    /* This comes before DEST is opened, since not even a lock may be made in the source. */
    (void)destination_visit_upwards(request->destination, find_own_source, placement, error);
    if (placement->is_in_source)
        use = USE_READ;
    if (use != USE_READ &&
        !destination_visit_upwards(request->destination, refuse_source_above, placement, error))
        return false;

    bool swap = use == USE_WRITE && request->atomic && placement_owns_folder(placement, ROOT_ENTRY);
    if ((use == USE_WRITE && !placement_set_scope(placement, error)) ||
        !destination_open(&placement->destination, request->destination, lone,
                          swap ? USE_SWAP : use, &placement->claimant, error))
        return false;
    snprintf(placement->sink->landed_as, sizeof placement->sink->landed_as, "%s",
             placement->destination.lone_name);
    return placement_begin(placement, error);
}

bool placement_begin(struct placement *placement, struct error *error)
{
    placement->states =
        memory_allocate(manifest_count(&placement->manifest), sizeof *placement->states, error);
    placement->sink->has_destination = true;
    return placement->states != NULL;
}

bool placement_keeps_metadata(const struct placement *placement, uint32_t index)
{
    bool is_made_by_job = index == ROOT_ENTRY && placement->destination.made_folders > 0;

    return placement->sink->config.request.keeps_metadata &&
           entry_is_old(&placement->states[index]) && !is_made_by_job;
}

bool placement_deletes_in(const struct placement *placement, uint32_t index)
{
    return placement->sink->config.request.delete_extra &&
           placement_owns_folder(placement, index) &&
           !(manifest_get(&placement->manifest, index).flags & ENTRY_PARTLY_LISTED) &&
           !placement_has(placement, index, MARK_SPARED | MARK_SOURCE);
}

bool placement_owns_folder(const struct placement *placement, uint32_t index)
{
    return index != ROOT_ENTRY || manifest_sends_root(&placement->manifest);
}

bool placement_could_write_in_place(const struct placement *placement, uint32_t index)
{
    const struct sink_request *request = &placement->sink->config.request;

    return placement->layout && !request->never_deletes && !request->atomic && !request->in_place &&
           entry_is_old(&placement->states[index]) &&
           S_ISREG(manifest_get(&placement->manifest, index).mode);
}

bool placement_holds_lock(const struct placement *placement, uint32_t lock_id)
{
    const struct destination *destination = &placement->destination;

    return (destination->name_lock.held && lock_id == destination->name_lock.id) ||
           (destination->folder_lock.held && lock_id == destination->folder_lock.id);
}

static bool is_final(const struct placement *placement, uint32_t index, enum entry_name name)
{
    return name == NAME_FINAL || placement_has(placement, index, MARK_IN_PLACE) ||
           (name == NAME_CURRENT && !entry_is_staged(&placement->states[index]));
}

const char *placement_path(const struct placement *placement, uint32_t index, enum entry_name name,
                           struct path *path)
{
    const struct destination *destination = &placement->destination;
    enum hidden_kind kind = name == NAME_REPLACED ? HIDDEN_OLD : HIDDEN_PART;
    bool hide = !is_final(placement, index, name);

    path_clear(path);
    for (;;) {
        struct entry entry = manifest_get(&placement->manifest, index);

        if (index == ROOT_ENTRY)
            entry.name = destination->root_name;
        else if (*destination->lone_name)
            entry.name = destination->lone_name;
        /* Only the topmost staged entry on the way has a hidden name. */
        if (hide && !placement_has(placement, index, MARK_INSIDE)) {
            path_prepend(path, hidden_name(destination->lock_id, entry.name, kind).text);
            hide = false;
        } else if (*entry.name) {
            path_prepend(path, entry.name);
        }
        if (index == ROOT_ENTRY)
            return *path->text ? path->text : ".";
        index = entry.parent;
    }
}

static bool is_source(const struct placement *placement, uint32_t index, enum entry_name name)
{
    return placement_has(placement, index, MARK_SOURCE) && is_final(placement, index, name);
}

/* A source that was sent as a link is compared as one. */
static bool follows(const struct placement *placement, uint32_t index, enum entry_name name)
{
    return is_source(placement, index, name) &&
           !S_ISLNK(manifest_get(&placement->manifest, index).mode);
}

bool placement_find(const struct placement *placement, uint32_t index, enum entry_name name,
                    struct path *path, struct location *at)
{
    *at = (struct location){.folder = placement->base->fd,
                            .name = placement_path(placement, index, name, path)};
    return is_source(placement, index, name) || beneath_find(placement->base, at->name, at);
}

bool placement_stat(const struct placement *placement, uint32_t index, enum entry_name name,
                    struct stat *status)
{
    struct path path;
    struct location at;
    bool ok = placement_find(placement, index, name, &path, &at) &&
              fstatat(at.folder, at.name, status,
                      follows(placement, index, name) ? 0 : AT_SYMLINK_NOFOLLOW) == 0;

    location_release(&at);
    return ok;
}

int placement_open_entry(const struct placement *placement, uint32_t index, enum entry_name name,
                         int flags)
{
    struct path path;
    struct location at;

    flags |= O_NONBLOCK | O_CLOEXEC | (follows(placement, index, name) ? 0 : O_NOFOLLOW);

    int fd =
        placement_find(placement, index, name, &path, &at) ? openat(at.folder, at.name, flags) : -1;
    location_release(&at);
    return fd;
}

bool placement_blame(struct placement *placement, uint32_t index, struct error *error)
{
    struct path path;

    return destination_blame(&placement->destination,
                             placement_path(placement, index, NAME_FINAL, &path), error);
}

bool placement_fail(struct placement *placement, uint32_t index, const char *what,
                    struct error *error)
{
    error_set_errno(error, "%s", what);
    file_system_blame_proc(error);
    /* Only this job makes names in a staged folder, and it makes each once. */
    if (error->code == EEXIST && placement_has(placement, index, MARK_INSIDE))
        error_advise(error, "%s", SAME_NAME_ADVICE);
    if (error->code == ENOSPC && placement_could_write_in_place(placement, index))
        error_advise(error, "%s", IN_PLACE_ADVICE);
    return placement_blame(placement, index, error);
}

bool placement_fail_as_changed(struct placement *placement, uint32_t index, struct error *error)
{
    error_set(error, "something else changed it during the push");
    return placement_blame(placement, index, error);
}

bool placement_fail_as_source(struct placement *placement, uint32_t index, struct error *error)
{
    error_set(error, "is the source itself, which the push would change");
    return placement_blame(placement, index, error);
}

bool placement_check_status(struct placement *placement, uint32_t index, const struct stat *status,
                            struct error *error)
{
    struct entry_state *state = &placement->states[index];
    enum stamp_difference difference = stamp_compare(state->stamp, stamp_of(status));

    if (difference == STAMP_TOUCHED)
        state->marks |= MARK_SUSPECT;
    return difference != STAMP_CHANGED || placement_fail_as_changed(placement, index, error);
}

bool placement_check_file(struct placement *placement, uint32_t index, int fd, struct error *error)
{
    struct stat status;

    return fstat(fd, &status) == 0 ? placement_check_status(placement, index, &status, error)
                                   : placement_fail(placement, index, "cannot look at it", error);
}

bool placement_holes_are_blank(const struct placement *placement, uint32_t index,
                               enum entry_name name, const struct entry *entry)
{
    if (!(entry->flags & ENTRY_SPARSE))
        return true;

    int fd = placement_open_entry(placement, index, name, O_RDONLY);
    bool blank = fd >= 0 && content_holes_are_blank(fd, entry, &placement->sink->progress_count);
    io_close(&fd);
    return blank;
}

bool placement_has_same_size(const struct location *at, const struct stat *status,
                             const struct entry *entry)
{
    char target[PATH_MAX];

    if (S_ISREG(entry->mode))
        return (uint64_t)status->st_size == entry->size && !(entry->flags & ENTRY_STREAM);
    if (!S_ISLNK(entry->mode))
        return status->st_rdev == entry->size;

    ssize_t length = readlinkat(at->folder, at->name, target, sizeof target);
    return length >= 0 &&
           span_equal((struct span){(uint8_t *)target, (size_t)length}, span_of(entry->target));
}

static void inherit_marks(struct placement *placement, uint32_t index, const struct entry *entry)
{
    struct entry_state *state = &placement->states[index];
    struct path path;

    if (index == ROOT_ENTRY) {
        state->marks |= placement->is_in_source ? MARK_SOURCE : 0;
        return;
    }

    const struct entry_state *parent = &placement->states[entry->parent];
    state->marks |=
        (parent->marks & (MARK_SOURCE | MARK_SPARED)) | (entry_is_staged(parent) ? MARK_INSIDE : 0);
    if (placement->spared.rules.count > 0 &&
        ignore_matches(&placement->spared, manifest_path(&placement->manifest, index, &path), true))
        state->marks |= MARK_SPARED;
}

/* Sets `old->st_mode` to 0 if nothing has the name, and sets MARK_SOURCE if the source has it. */
static bool look_at(struct placement *placement, uint32_t index, const struct location *at,
                    struct stat *old, struct error *error)
{
    const struct sink_request *request = &placement->sink->config.request;
    enum source_match match = SOURCE_NONE;

    if (fstatat(at->folder, at->name, old,
                follows(placement, index, NAME_FINAL) ? 0 : AT_SYMLINK_NOFOLLOW) < 0) {
        old->st_mode = 0;
        return errno == ENOENT || placement_fail(placement, index, "cannot look at it", error);
    }
    if (index != ROOT_ENTRY && !placement_has(placement, index, MARK_SOURCE))
        match = source_ids_match(&placement->sources, at->folder, at->name, old, index);
    if (match == SOURCE_OTHER && (request->kind != SINK_CHECK || request->dry_run))
        return placement_fail_as_source(placement, index, error);
    if (match != SOURCE_OWN)
        return true;
    placement->states[index].marks |= MARK_SOURCE;
    return placement_stat(placement, index, NAME_FINAL, old) ||
           placement_fail(placement, index, "cannot look at it", error);
}

static enum found classify(const struct placement *placement, const struct location *at,
                           const struct stat *old, const struct entry *entry)
{
    if ((old->st_mode & S_IFMT) != (entry->mode & S_IFMT))
        return old->st_mode ? FOUND_CLASH : FOUND_NOTHING;
    if (S_ISDIR(entry->mode) || !placement_has_same_size(at, old, entry))
        return FOUND_SAME_KIND;
    return S_ISREG(entry->mode) && placement->sink->config.request.quick &&
                   metadata_time_fits(old->st_mtim, entry->modified)
               ? FOUND_TRUSTED
               : FOUND_SAME_SIZE;
}

bool placement_inspect(struct placement *placement, uint32_t index, const struct entry *entry,
                       struct stat *old, struct error *error)
{
    struct entry_state *state = &placement->states[index];
    struct path path;
    struct location at;

    placement->sink->progress_count++;
    inherit_marks(placement, index, entry);
    if (index == ROOT_ENTRY ? !placement->base->is_open
                            : !entry_is_old(&placement->states[entry->parent]))
        return true;
    if (!placement_find(placement, index, NAME_FINAL, &path, &at))
        return errno == ENOENT || placement_fail(placement, index, "cannot look at it", error);

    bool ok = look_at(placement, index, &at, old, error);
    if (ok)
        state->found = (uint8_t)classify(placement, &at, old, entry);
    location_release(&at);
    if (entry_is_old(state)) {
        state->stamp = stamp_of(old);
        placement->has_old_content |= S_ISREG(entry->mode);
    }
    if (entry_has_content(entry) && state->found >= FOUND_SAME_SIZE) {
        state->whole_versions = block_version_bit(OWN_VERSION);
        if (metadata_time_fits(old->st_mtim, entry->modified))
            state->like_versions = block_version_bit(OWN_VERSION);
    }
    return ok;
}
