#include "files/write/room.h"

#include <errno.h>
#include <fcntl.h>

#include "base/file_system.h"
#include "base/io.h"

struct clearing {
    const struct placement *placement;
    struct sweeper sweeper;
    bool removed;
};

static bool remove_leftover(void *context, struct child *child, struct error *error)
{
    struct clearing *clearing = context;
    uint32_t lock_id;
    enum hidden_kind kind = hidden_parse(child->name, &lock_id);

    if (kind != HIDDEN_NOT && !placement_holds_lock(clearing->placement, lock_id) &&
        leftover_remove(&clearing->sweeper, child, kind, lock_id, error) == LEFTOVER_REMOVED)
        clearing->removed = true;
    return true;
}

/* While an archive is being unpacked there are no states yet, and only the base is known. */
static bool remove_leftovers(struct placement *placement)
{
    struct clearing clearing = {placement, {.claimant = &placement->claimant}, false};
    struct error ignored; /* The caller has the lack of room to report. */
    struct path path;

    if (*placement->destination.root_name || !placement->states)
        (void)beneath_visit(placement->base, ".", ".", remove_leftover, &clearing, &ignored);
    for (uint32_t index = 0; placement->states && index < manifest_count(&placement->manifest);
         index++)
        if (entry_is_old(&placement->states[index]) &&
            !placement_has(placement, index, MARK_SOURCE) &&
            S_ISDIR(manifest_get(&placement->manifest, index).mode))
            (void)beneath_visit(placement->base,
                                placement_path(placement, index, NAME_FINAL, &path), ".",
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

/* If the file system does not say, or compresses, a write will tell. */
static bool has_room(struct placement *placement, const char *path, const struct need *need,
                     struct error *error)
{
    int fd = beneath_open(placement->base, path, O_PATH | O_DIRECTORY, 0);
    struct file_system file_system = file_system_of(fd);
    uint64_t bytes = need->bytes - (file_system.may_share_blocks ? need->rebuilt_bytes : 0);

    io_close(&fd);
    return file_system.capacity == 0 || file_system.may_compress ||
           bytes <= file_system.available ||
           FAIL(error, "needs %s, %s free", format_size(bytes).text,
                format_size(file_system.available).text);
}

bool room_check(struct placement *placement, const struct need *need, struct error *error)
{
    struct path storage;
    const char *path = need->folder == ROOT_ENTRY
                           ? "."
                           : placement_path(placement, need->folder, NAME_FINAL, &storage);

    if (has_room(placement, path, need, error) ||
        (remove_leftovers(placement) && has_room(placement, path, need, error)))
        return true;
    if (need->could_be_in_place)
        error_advise(error, "%s", IN_PLACE_ADVICE);
    return destination_blame(&placement->destination, path, error);
}
