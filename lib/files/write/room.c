#include "files/write/room.h"

#include <errno.h>
#include <sys/statvfs.h>

#include "base/process.h"
#include "files/file_system.h"
#include "files/write/extras.h"

struct clearing {
    const struct placement *placement;
    struct sweeper sweeper;
    bool removed;
};

static bool remove_leftover(void *context, struct child *child, struct error *error)
{
    struct clearing *clearing = context;
    uint32_t domain;
    enum hidden_kind kind = hidden_parse(child->name, &domain);

    if (kind != HIDDEN_NOT && !is_own_domain(clearing->placement, domain) &&
        leftover_remove(&clearing->sweeper, child, kind, domain, error))
        clearing->removed = true;
    return true;
}

static bool remove_leftovers(struct placement *placement)
{
    struct clearing clearing = {placement, {.claimant = &placement->claimant}, false};
    atomic_uint_least64_t *progress_count = &placement->sink->progress_count;
    struct error ignored; /* The caller has the lack of room to report. */
    struct path path;

    if (*placement->destination.root_name || !placement->marks)
        (void)visit_folder(".", ".", progress_count, remove_leftover, &clearing, &ignored);
    for (uint32_t index = 0; placement->marks && index < manifest_count(&placement->manifest);
         index++)
        if (is_marked(placement, index, MARK_OLD) && !is_marked(placement, index, MARK_SOURCE) &&
            S_ISDIR(manifest_get(&placement->manifest, index).mode))
            (void)visit_folder(final_path(placement, index, &path), ".", progress_count,
                               remove_leftover, &clearing, &ignored);
    free(clearing.sweeper.busy.items);
    return clearing.removed;
}

bool room_make(struct placement *placement)
{
    int code = errno;

    if (code != ENOSPC && code != EDQUOT)
        return false;
    pthread_mutex_lock(&placement->room_lock);
    if (!placement->room_tried)
        placement->room_made = remove_leftovers(placement);
    placement->room_tried = true;
    bool made = placement->room_made;
    pthread_mutex_unlock(&placement->room_lock);
    errno = code;
    return made;
}

/* Some file systems do not say, and some compress. There a write will tell. */
static uint64_t free_bytes(const char *path)
{
    struct statvfs space;

    if (statvfs(path, &space) < 0 || space.f_blocks == 0 || file_system_at(path).may_compress)
        return UINT64_MAX;
    return (process_user() == 0 ? space.f_bfree : space.f_bavail) * space.f_frsize;
}

bool room_check(struct placement *placement, uint32_t folder, uint64_t bytes, struct error *error)
{
    struct path storage;
    const char *path = folder == ROOT_ENTRY ? "." : final_path(placement, folder, &storage);

    if (bytes <= free_bytes(path) || (remove_leftovers(placement) && bytes <= free_bytes(path)))
        return true;
    error_set(error, "needs %s, %s free", format_size(bytes).text,
              format_size(free_bytes(path)).text);
    error->code = ENOSPC;
    return destination_blame(&placement->destination, path, error);
}
