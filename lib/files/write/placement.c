#include "files/write/placement.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "files/metadata.h"

static bool compile_patterns(struct ignore *patterns, struct span strings, struct error *error)
{
    for (struct reader words = reader_over(strings); words.left > 0;)
        if (!ignore_add(patterns, wire_get_string(&words), error))
            return false;
    return true;
}

bool placement_init(struct placement *placement, struct sink *sink, struct error *error)
{
    const struct sink_request *request = &sink->config.request;

    placement->sink = sink;
    placement->room_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    claimant_init(&placement->claimant, sink);
    placement->sweeper.claimant = &placement->claimant;
    return compile_patterns(&placement->ignore, request->words, error) &&
           compile_patterns(&placement->spared, request->spared, error);
}

void placement_unlock_mount(struct placement *placement, uint32_t index)
{
    for (size_t i = 0; i < placement->mount_locks.count; i++)
        if (placement->mount_locks.items[i].entry == index)
            lock_release(&placement->mount_locks.items[i].lock);
}

void placement_free(struct placement *placement)
{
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
    free((void *)placement->marks);
    free(placement->stamps);
    free(placement->old_modes);
}

static enum source_match match_folder(const struct placement *placement, const char *folder,
                                      uint32_t entry)
{
    struct stat status;

    if (lstat(folder, &status) < 0 || !S_ISDIR(status.st_mode))
        return SOURCE_NONE;
    return source_ids_match(&placement->sources, AT_FDCWD, folder, &status, entry);
}

static bool find_own_source(void *context, const char *folder, size_t height, struct error *error)
{
    struct placement *placement = context;

    placement->is_in_source = placement_owns_folder(placement, ROOT_ENTRY) &&
                              match_folder(placement, folder, ROOT_ENTRY) == SOURCE_OWN;
    return false; /* Only DEST itself matters. */
}

static bool refuse_source_above(void *placement, const char *folder, size_t height,
                                struct error *error)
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

    /* Not even a lock is made in the source. */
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
    uint32_t count = manifest_count(&placement->manifest);

    return (placement->stamps = memory_allocate(count, sizeof *placement->stamps, error)) &&
           (placement->old_modes = memory_allocate(count, sizeof *placement->old_modes, error)) &&
           (placement->marks = memory_allocate(count, sizeof *placement->marks, error));
}

bool placement_deletes_in(const struct placement *placement, uint32_t index)
{
    return placement->sink->config.request.delete_extra &&
           placement_owns_folder(placement, index) &&
           !is_marked(placement, index, MARK_SPARED | MARK_SOURCE);
}

bool placement_owns_folder(const struct placement *placement, uint32_t index)
{
    return index != ROOT_ENTRY ||
           !(manifest_get(&placement->manifest, index).flags & ENTRY_IMPLIED);
}

static const char *build_path(const struct placement *placement, uint32_t index,
                              enum hidden_kind hiding, struct path *path)
{
    const struct destination *destination = &placement->destination;

    path_clear(path);
    for (;;) {
        struct entry entry = manifest_get(&placement->manifest, index);

        if (index == ROOT_ENTRY)
            entry.name = destination->root_name;
        else if (*destination->lone_name)
            entry.name = destination->lone_name;
        if (hiding != HIDDEN_NOT && !is_marked(placement, index, MARK_INSIDE)) {
            path_prepend(path, hidden_name(destination->domain, entry.name, hiding).text);
            hiding = HIDDEN_NOT;
        } else if (*entry.name) {
            path_prepend(path, entry.name);
        }
        if (index == ROOT_ENTRY)
            return *path->text ? path->text : ".";
        index = entry.parent;
    }
}

const char *final_path(const struct placement *placement, uint32_t index, struct path *path)
{
    return build_path(placement, index, HIDDEN_NOT, path);
}

const char *staged_path(const struct placement *placement, uint32_t index, struct path *path)
{
    return build_path(placement, index, HIDDEN_PART, path);
}

const char *current_path(const struct placement *placement, uint32_t index, struct path *path)
{
    return (is_marked(placement, index, MARK_STAGED) ? staged_path : final_path)(placement, index,
                                                                                 path);
}

const char *hidden_path(const struct placement *placement, uint32_t index, enum hidden_kind kind,
                        struct path *path)
{
    return build_path(placement, index, kind, path);
}

bool placement_blame(struct placement *placement, uint32_t index, struct error *error)
{
    struct path path;

    return destination_blame(&placement->destination, final_path(placement, index, &path), error);
}

bool placement_fail(struct placement *placement, uint32_t index, const char *what,
                    struct error *error)
{
    error_set_errno(error, "%s", what);
    /* Only this job makes names in a staged folder, and it makes each once. */
    if (error->code == EEXIST && is_marked(placement, index, MARK_INSIDE))
        error_advise(error, "%s", SAME_NAME_ADVICE);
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

bool placement_check_unchanged(struct placement *placement, uint32_t index,
                               const struct stat *status, struct error *error)
{
    enum stamp_difference difference = stamp_compare(placement->stamps[index], stamp_of(status));

    if (difference == STAMP_TOUCHED)
        mark(placement, index, MARK_SUSPECT);
    return difference != STAMP_CHANGED || placement_fail_as_changed(placement, index, error);
}

int placement_no_follow(const struct placement *placement, uint32_t index)
{
    return is_marked(placement, index, MARK_SOURCE) &&
                   !S_ISLNK(manifest_get(&placement->manifest, index).mode)
               ? 0
               : O_NOFOLLOW;
}

bool placement_stat(const struct placement *placement, uint32_t index, const char *path,
                    struct stat *status)
{
    return (placement_no_follow(placement, index) ? lstat(path, status) : stat(path, status)) == 0;
}

bool has_same_size(const char *path, const struct stat *status, const struct entry *entry)
{
    char target[PATH_MAX];

    if (S_ISREG(entry->mode))
        return (uint64_t)status->st_size == entry->size && !(entry->flags & ENTRY_STREAM);
    if (!S_ISLNK(entry->mode))
        return status->st_rdev == entry->size;

    ssize_t length = readlink(path, target, sizeof target);
    return length >= 0 &&
           span_equal((struct span){(uint8_t *)target, (size_t)length}, span_of(entry->target));
}

static void inherit_marks(struct placement *placement, uint32_t index, const struct entry *entry)
{
    struct path path;

    if (index == ROOT_ENTRY) {
        mark(placement, index, placement->is_in_source ? MARK_SOURCE : 0);
        return;
    }
    mark(placement, index, placement->marks[entry->parent] & (MARK_SOURCE | MARK_SPARED));
    if (placement->spared.rules.count > 0 &&
        ignore_matches(&placement->spared, manifest_path(&placement->manifest, index, &path), true))
        mark(placement, index, MARK_SPARED);
}

/* Leaves `old->st_mode` 0 if nothing has the name. */
static bool look_at(struct placement *placement, uint32_t index, const char *path, struct stat *old,
                    struct error *error)
{
    const struct sink_request *request = &placement->sink->config.request;
    enum source_match match = SOURCE_NONE;

    if (!placement_stat(placement, index, path, old)) {
        old->st_mode = 0;
        return errno == ENOENT || placement_fail(placement, index, "cannot look at it", error);
    }
    if (index != ROOT_ENTRY && !is_marked(placement, index, MARK_SOURCE))
        match = source_ids_match(&placement->sources, AT_FDCWD, path, old, index);
    if (match == SOURCE_OTHER && (request->kind != SINK_CHECK || request->dry_run))
        return placement_fail_as_source(placement, index, error);
    if (match != SOURCE_OWN)
        return true;
    mark(placement, index, MARK_SOURCE);
    return placement_stat(placement, index, path, old) ||
           placement_fail(placement, index, "cannot look at it", error);
}

bool placement_inspect(struct placement *placement, uint32_t index, const struct entry *entry,
                       struct stat *old, struct error *error)
{
    struct path storage;

    placement->sink->progress_count++;
    inherit_marks(placement, index, entry);
    if (index == ROOT_ENTRY ? placement->destination.absent
                            : !is_marked(placement, entry->parent, MARK_OLD))
        return true;

    const char *path = final_path(placement, index, &storage);
    if (!look_at(placement, index, path, old, error))
        return false;
    if ((old->st_mode & S_IFMT) != (entry->mode & S_IFMT)) {
        mark(placement, index, old->st_mode ? MARK_CLASH : 0);
        return true;
    }

    bool same_size = has_same_size(path, old, entry);
    mark(placement, index, MARK_OLD | (same_size ? MARK_SAME_SIZE : 0));
    placement->stamps[index] = stamp_of(old);
    if (S_ISREG(entry->mode)) {
        placement->has_old_content = true;
        if (same_size && placement->sink->config.request.quick &&
            time_fits(old->st_mtim, entry->modified))
            mark(placement, index, MARK_TRUSTED);
    }
    return true;
}
