/* Decides what a job flushes, and when. */
#include <errno.h>
#include <fcntl.h>

#include "base/crew.h"
#include "files/write/stage.h"

enum {
    /* Up to here a flush of each is cheaper than one of everything that others have written too. */
    ENTRIES_FLUSHED_ONE_BY_ONE = 16,
};

enum flush_pass {
    PASS_FILES,
    PASS_STAGED_FOLDERS,
    PASS_COMMITTED,
};

struct flushing {
    struct placement *placement;
    enum flush_pass pass;
};

static bool has_many_entries(const struct placement *placement)
{
    return manifest_count(&placement->manifest) > ENTRIES_FLUSHED_ONE_BY_ONE;
}

bool stage_flushes_each(const struct placement *placement)
{
    return placement->sink->config.request.sync &&
           (!has_many_entries(placement) || placement->flusher.needs_fsync);
}

static bool is_due(const struct flushing *flushing, uint32_t index, uint32_t mode)
{
    const struct entry_state *state = &flushing->placement->states[index];

    switch (flushing->pass) {
    case PASS_FILES:
        return S_ISREG(mode);
    case PASS_STAGED_FOLDERS:
        return S_ISDIR(mode) && entry_is_staged(state);
    default:
        /* The commit has changed the old folders, and the metadata of files that it kept. */
        return S_ISDIR(mode) ? entry_is_old(state) : S_ISREG(mode) && state->copy == COPY_NONE;
    }
}

bool stage_flush_file(struct placement *placement, uint32_t index, enum entry_name name)
{
    struct path shown;

    if (flush_file(placement_open_entry(placement, index, name, O_RDONLY)))
        return true;
    if (errno != EINVAL)
        return false;
    omissions_add(&placement->sink->omissions, placement_path(placement, index, NAME_FINAL, &shown),
                  "the flush, which the file system does not have");
    return true;
}

static bool flush_entry(struct flushing *flushing, uint32_t index)
{
    struct placement *placement = flushing->placement;
    uint32_t mode = manifest_get(&placement->manifest, index).mode;
    bool committed = flushing->pass == PASS_COMMITTED;
    enum entry_name name = committed ? NAME_FINAL : NAME_CURRENT;

    if (!is_due(flushing, index, mode))
        return true;
    if (S_ISDIR(mode))
        return flush_folder(&placement->flusher,
                            placement_open_entry(placement, index, name, O_RDONLY | O_DIRECTORY));
    /* A file that its owner may not read was flushed before it got that mode. */
    return stage_flush_file(placement, index, name) ||
           (errno == EACCES && (committed || !(mode & S_IRUSR)));
}

static bool visit_entry(void *context, unsigned thread, uint64_t index, struct error *error)
{
    struct flushing *flushing = context;

    flushing->placement->sink->progress_count++;
    return flush_entry(flushing, (uint32_t)index) ||
           placement_fail(flushing->placement, (uint32_t)index, "cannot flush it", error);
}

static bool flush_each(struct placement *placement, enum flush_pass pass, struct error *error)
{
    return crew_for(has_many_entries(placement) ? CREW_WAITING_THREADS : 1,
                    manifest_count(&placement->manifest), visit_entry,
                    &(struct flushing){placement, pass}, error);
}

static bool flush_all(struct placement *placement, struct error *error)
{
    return !placement->sink->config.request.sync || flush_file_systems(&placement->flusher) ||
           placement_fail(placement, ROOT_ENTRY, "cannot flush it", error);
}

bool stage_flush_files(struct placement *placement, struct error *error)
{
    return !stage_flushes_each(placement) ||
           ((!has_many_entries(placement) || flush_all(placement, error)) &&
            flush_each(placement, PASS_FILES, error));
}

bool stage_flush_staged(struct placement *placement, struct error *error)
{
    return stage_flushes_each(placement) ? flush_each(placement, PASS_STAGED_FOLDERS, error)
                                         : flush_all(placement, error);
}

/*
 * Flushes the folders above the manifest's root that have got a new name: the base if the root is a
 * name in it, and the parent of each folder that was made for DEST.
 */
static bool flush_parents(struct placement *placement, struct error *error)
{
    const struct destination *destination = &placement->destination;
    struct buffer path = {0};
    bool ok = true;

    buffer_printf(&path, ".");
    for (unsigned height = 0; ok && height <= destination->made_folders; height++) {
        ok = (height == 0 && !*destination->root_name) ||
             flush_folder(&placement->flusher,
                          openat(placement->base->fd, buffer_text(&path), O_RDONLY | O_CLOEXEC)) ||
             placement_fail(placement, ROOT_ENTRY, "cannot flush the folders above it", error);
        buffer_printf(&path, "/..");
    }
    buffer_free(&path);
    return ok;
}

bool stage_flush_committed(struct placement *placement, struct error *error)
{
    if (!stage_flushes_each(placement))
        return flush_all(placement, error);
    return flush_each(placement, PASS_COMMITTED, error) && flush_parents(placement, error);
}
