/* Decides what a job flushes, and when. */
#include <errno.h>
#include <fcntl.h>

#include "base/workers.h"
#include "files/write/stage.h"

enum {
    /* Up to here a flush of each is cheaper than one of everything that others have written too. */
    ENTRIES_FLUSHED_ONE_BY_ONE = 16,

    /* A flush is mostly waiting, for a server perhaps, so this does not follow the cores. */
    FLUSH_THREADS = 16,
};

enum flush_pass {
    PASS_FILES,
    PASS_STAGED_FOLDERS,
    PASS_COMMITTED,
};

struct flushing {
    struct placement *placement;
    enum flush_pass pass;
    atomic_uint next;
    atomic_bool failed;
    struct error *error; /* The first thread that fails fills it. */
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

static void *flush_entries(void *argument)
{
    struct flushing *flushing = argument;
    struct placement *placement = flushing->placement;
    uint32_t count = manifest_count(&placement->manifest);

    for (uint32_t index; !flushing->failed && (index = flushing->next++) < count;
         placement->sink->progress_count++)
        if (!flush_entry(flushing, index) && !atomic_exchange(&flushing->failed, true))
            placement_fail(placement, index, "cannot flush it", flushing->error);
    return NULL;
}

static bool flush_each(struct placement *placement, enum flush_pass pass, struct error *error)
{
    struct flushing flushing = {.placement = placement, .pass = pass, .error = error};
    pthread_t threads[FLUSH_THREADS - 1];
    struct error ignored; /* With fewer threads it only takes longer. */
    size_t started = 0;

    while (has_many_entries(placement) && started < COUNT_OF(threads) &&
           workers_start_thread(&threads[started], flush_entries, &flushing, &ignored))
        started++;
    flush_entries(&flushing);
    while (started > 0)
        (void)pthread_join(threads[--started], NULL); /* It cannot fail for a thread of ours. */
    return !flushing.failed;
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
