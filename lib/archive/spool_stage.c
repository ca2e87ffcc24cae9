#include "archive/spool_stage.h"

#include <errno.h>
#include <fcntl.h>

#include "base/io.h"
#include "base/kernel.h"
#include "files/write/stage.h"

enum {
    /* More gain little, since a file system makes only one rename between folders at a time. */
    THREADS_MAX = 16,
};

struct staging {
    struct spool *spool;
    struct placement *placement;
    pthread_mutex_t linked_lock; /* It is held while a file with several names is staged. */
    pthread_mutex_t rename_lock; /* It is held from finding a name free until taking it. */
};

/*
 * Reports a failure in errno. A plain rename would replace another entry's file, whose name DEST
 * takes for the same, and which another thread may be moving there just now.
 */
static bool move_to_free_name(struct staging *staging, uint32_t index, int folder, const char *name)
{
    struct beneath *base = staging->placement->base;
    struct path storage;
    const char *staged = placement_path(staging->placement, index, NAME_STAGED, &storage);
    struct stat status;

    if (beneath_move_in(base, folder, name, staged, RENAME_NOREPLACE))
        return true;
    if (errno != EINVAL && errno != EOPNOTSUPP && !kernel_lacks_call())
        return false;

    pthread_mutex_lock(&staging->rename_lock);
    bool is_taken = beneath_stat(base, staged, &status);
    bool moved = !is_taken && beneath_move_in(base, folder, name, staged, 0);
    int code = is_taken ? EEXIST : errno;
    pthread_mutex_unlock(&staging->rename_lock);
    errno = code;
    return moved;
}

/* This is for a file that belongs on another file system, which is mounted inside DEST. */
static bool stage_as_copy(struct staging *staging, uint32_t index, const struct entry *entry,
                          struct error *error)
{
    int from =
        beneath_open(spool_folder(staging->spool, index), spool_name(index).text, O_RDONLY, 0);
    int to = from < 0 ? -1 : stage_copy(staging->placement, index, from);

    io_close(&from);
    return to >= 0 ? stage_complete_written(staging->placement, index, entry, &to, error)
                   : placement_fail(staging->placement, index, "cannot create it", error);
}

/* The file is opened while it is still in the job's own folder, where nobody else can swap it. */
static bool stage_file(struct staging *staging, uint32_t index, const struct entry *entry,
                       struct error *error)
{
    struct placement *placement = staging->placement;
    struct beneath *folder = spool_folder(staging->spool, index);
    struct phrase name = spool_name(index);

    placement->states[index].copy = COPY_STARTED;
    placement->sink->progress_count++;

    struct metadata_target file = stage_open_target(placement, folder, name.text, entry);
    bool ok;
    if (file.fd >= 0 && move_to_free_name(staging, index, folder->fd, name.text))
        ok = stage_complete(placement, index, entry, file.fd, file.is_open, error);
    else if (errno == EXDEV)
        ok = stage_as_copy(staging, index, entry, error);
    else
        ok = placement_fail(placement, index, "cannot create it", error);
    io_close(&file.fd);
    return ok;
}

/* Metadata is set in steps, and two threads that took them on one file would undo each other's. */
static bool stage_linked_file(struct staging *staging, uint32_t index, const struct entry *entry,
                              struct error *error)
{
    pthread_mutex_lock(&staging->linked_lock);
    bool ok = stage_file(staging, index, entry, error);
    pthread_mutex_unlock(&staging->linked_lock);
    return ok;
}

static bool stage_run(void *context, unsigned thread, uint64_t run, struct error *error)
{
    struct staging *staging = context;
    const struct manifest *manifest = &staging->placement->manifest;
    uint32_t start = (uint32_t)run * SPOOL_RUN_LENGTH;
    uint32_t end = MIN(start + SPOOL_RUN_LENGTH, manifest_count(manifest));

    for (uint32_t index = start; index < end; index++) {
        struct entry entry = manifest_get(manifest, index);

        if (S_ISREG(entry.mode) &&
            !(spool_is_linked(staging->spool, index) ? stage_linked_file
                                                     : stage_file)(staging, index, &entry, error))
            return false;
    }
    return true;
}

bool spool_stage(struct spool *spool, struct placement *placement, struct error *error)
{
    struct staging staging = {spool, placement, PTHREAD_MUTEX_INITIALIZER,
                              PTHREAD_MUTEX_INITIALIZER};
    uint32_t runs = (manifest_count(&placement->manifest) - 1) / SPOOL_RUN_LENGTH + 1;
    struct crew *crew =
        crew_create(MIN(placement->sink->config.threads, THREADS_MAX), stage_run, &staging, error);

    if (!crew)
        return false;
    /*
     * The first run goes alone. What a file system cannot hold tends to show in every file, and the
     * warning should name the same one on each host.
     */
    crew_add(crew, 1);

    bool ok = crew_wait(crew, 1, error);
    crew_add(crew, runs - 1);
    ok = ok && crew_wait(crew, runs, error);
    crew_destroy(crew);
    return ok;
}
