#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/io.h"
#include "payload/stage.h"

/* Up to here a flush of each is cheaper than one of everything that others have written too. */
enum {
    ENTRIES_FLUSHED_ONE_BY_ONE = 16
};

/* What its owner may not open is flushed with everything else. Some folders cannot be flushed. */
static bool flush_path(const char *path, int (*flush)(int))
{
    int fd = open(path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);

    if (fd < 0 && errno == EACCES) {
        sync();
        return true;
    }
    bool ok = fd >= 0 && (flush(fd) == 0 || errno == EINVAL);
    close_fd(&fd);
    return ok;
}

static bool flush_file_systems(struct placement *placement, struct error *error)
{
    ARRAY(dev_t) flushed = {0};
    struct path storage;
    struct stat status;
    bool ok = true;

    for (uint32_t index = 0; ok && index < manifest_count(&placement->manifest); index++) {
        if (index != ROOT_ENTRY && (!S_ISDIR(manifest_get(&placement->manifest, index).mode) ||
                                    is_marked(placement, index, MARK_STAGED)))
            continue;

        const char *path = index == ROOT_ENTRY ? "." : final_path(placement, index, &storage);
        size_t known = 0;
        ok = stat(path, &status) == 0 || placement_fail(placement, index, "cannot flush it", error);
        while (ok && known < flushed.count && flushed.items[known] != status.st_dev)
            known++;
        if (ok && known == flushed.count)
            ok = ARRAY_PUSH(&flushed, status.st_dev, error) &&
                 (flush_path(path, syncfs) ||
                  placement_fail(placement, index, "cannot flush it", error));
    }
    free(flushed.items);
    return ok;
}

bool stage_flush(struct placement *placement, bool committed, struct error *error)
{
    uint32_t count = manifest_count(&placement->manifest);
    struct path storage;

    if (!placement->sink->setting.request.sync)
        return true;
    if (count > ENTRIES_FLUSHED_ONE_BY_ONE || placement->destination.made_folders)
        return flush_file_systems(placement, error);
    for (uint32_t index = 0; index < count; index++) {
        uint32_t mode = manifest_get(&placement->manifest, index).mode;
        bool staged = !committed && is_marked(placement, index, MARK_STAGED);

        if ((S_ISREG(mode) || S_ISDIR(mode)) &&
            !flush_path((staged ? staged_path : final_path)(placement, index, &storage), fsync))
            return placement_fail(placement, index, "cannot flush it", error);
    }
    return !committed || !*placement->destination.root_name || flush_path(".", fsync) ||
           placement_fail(placement, ROOT_ENTRY, "cannot flush it", error);
}
