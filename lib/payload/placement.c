#include "payload/placement.h"

#include <endian.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "payload/metadata.h"

bool placement_init(struct placement *placement, struct sink *sink, struct error *error)
{
    placement->sink = sink;
    for (struct reader words = reader_over(sink->setting.request.words); words.left > 0;)
        if (!ignore_add(&placement->ignore, get_string(&words), error))
            return false;
    return true;
}

void placement_free(struct placement *placement)
{
    destination_close(&placement->destination);
    manifest_free(&placement->manifest);
    ignore_free(&placement->ignore);
    free((void *)placement->marks);
    free(placement->identities);
}

/* Big-endian numbers are ordered as their bytes are. */
static int compare_identities(const void *left, const void *right)
{
    return memcmp(left, right, sizeof(uint64_t));
}

bool is_source(const struct placement *placement, const struct stat *status)
{
    struct span sources = placement->sink->setting.request.sources;
    uint64_t wanted = htobe64(source_identity(status));

    return sources.length > 0 && bsearch(&wanted, sources.data, sources.length / sizeof wanted,
                                         sizeof wanted, compare_identities);
}

static bool refuse_source_above(void *context, const char *folder, size_t height,
                                struct error *error)
{
    const struct placement *placement = context;
    struct stat status;

    return (height == 0 && placement_owns_folder(placement, ROOT_ENTRY)) ||
           stat(folder, &status) < 0 || !S_ISDIR(status.st_mode) ||
           !is_source(placement, &status) ||
           FAIL(error, "%s: is the source itself, and DEST lies inside it", folder);
}

bool placement_open(struct placement *placement, struct span bytes, enum destination_use use,
                    struct error *error)
{
    const struct sink_request *request = &placement->sink->setting.request;
    struct manifest *manifest = &placement->manifest;
    const char *lone = NULL;

    if (!manifest_decode(manifest, bytes, error))
        return false;
    if (manifest_count(manifest) == 2 && (manifest_get(manifest, 1).flags & ENTRY_LONE))
        lone = manifest_get(manifest, 1).name;

    if (use != USE_READ &&
        !destination_visit_upwards(request->destination, refuse_source_above, placement, error))
        return false;

    bool swap = use == USE_WRITE && request->atomic && placement_owns_folder(placement, ROOT_ENTRY);
    if (!destination_open(&placement->destination, request->destination, lone,
                          swap ? USE_SWAP : use, &placement->sink->claimant, error))
        return false;
    snprintf(placement->sink->landed_as, sizeof placement->sink->landed_as, "%s",
             placement->destination.lone_name);
    return placement_begin(placement, error);
}

bool placement_begin(struct placement *placement, struct error *error)
{
    uint32_t count = manifest_count(&placement->manifest);

    placement->marks = allocate(count, sizeof *placement->marks, error);
    placement->identities = allocate(count, sizeof *placement->identities, error);
    return placement->marks && placement->identities;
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
    return placement_blame(placement, index, error);
}

static uint32_t file_identity(const struct stat *status)
{
    const uint64_t facts[] = {status->st_ino, (uint64_t)status->st_size,
                              (uint64_t)status->st_mtim.tv_sec, (uint64_t)status->st_mtim.tv_nsec};

    return lookup_hash((struct span){(const uint8_t *)facts, sizeof facts}, 0);
}

bool placement_check_unchanged(struct placement *placement, uint32_t index,
                               const struct stat *status, struct error *error)
{
    if (file_identity(status) == placement->identities[index])
        return true;
    error_set(error, "something else changed it during the push");
    return placement_blame(placement, index, error);
}

static bool has_same_size(const char *path, const struct stat *old, const struct entry *entry)
{
    char target[PATH_MAX];

    if (S_ISREG(entry->mode))
        return (uint64_t)old->st_size == entry->size && !(entry->flags & ENTRY_STREAM);
    if (!S_ISLNK(entry->mode))
        return old->st_rdev == entry->size;

    ssize_t length = readlink(path, target, sizeof target);
    return length >= 0 &&
           span_equal((struct span){(uint8_t *)target, (size_t)length}, span_of(entry->target));
}

bool placement_inspect(struct placement *placement, uint32_t index, const struct entry *entry,
                       struct stat *old, struct error *error)
{
    struct path storage;

    placement->sink->strides++;
    if (index == ROOT_ENTRY ? placement->destination.absent
                            : !is_marked(placement, entry->parent, MARK_OLD))
        return true;

    const char *path = final_path(placement, index, &storage);
    if (lstat(path, old) < 0)
        return errno == ENOENT || placement_fail(placement, index, "cannot look at it", error);
    if ((old->st_mode & S_IFMT) != (entry->mode & S_IFMT)) {
        mark(placement, index, MARK_CLASH);
        return true;
    }

    bool same_size = has_same_size(path, old, entry);
    mark(placement, index, MARK_OLD | (same_size ? MARK_SAME_SIZE : 0));
    if (S_ISREG(entry->mode)) {
        placement->identities[index] = file_identity(old);
        placement->has_old_content = true;
        if (same_size && placement->sink->setting.request.quick &&
            times_equal(old->st_mtim, entry->modified))
            mark(placement, index, MARK_TRUSTED);
    }
    return true;
}
