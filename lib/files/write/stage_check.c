/* Notices when something else has changed a file that the result is made from. */
#include <errno.h>
#include <fcntl.h>

#include "base/io.h"
#include "files/recheck.h"
#include "files/write/extras.h"
#include "files/write/stage.h"

static bool reread(struct placement *placement, uint32_t index, const struct entry *entry,
                   uint64_t extent_limit, struct error *error)
{
    const struct recheck recheck = {.manifest = &placement->manifest,
                                    .layout = placement->layout,
                                    .ledger = placement->sink->ledger,
                                    .progress_count = &placement->sink->progress_count,
                                    .threads = placement->sink->config.threads,
                                    .extent_limit = extent_limit};
    struct recheck_result result;
    int fd = placement_open_entry(placement, index, NAME_CURRENT, O_RDONLY);

    bool ok = (fd >= 0 || FAIL_ERRNO(error, "cannot read it again")) &&
              recheck_file(&recheck, entry->same_as == NO_ENTRY ? index : entry->same_as, fd,
                           &result, error);
    io_close(&fd);
    if (!ok)
        return placement_blame(placement, index, error);
    placement->states[index].stamp = result.stamp;
    return result.same || placement_fail_as_changed(placement, index, error);
}

bool stage_recheck(struct placement *placement, uint32_t index, uint64_t extent_limit,
                   struct error *error)
{
    struct entry entry = manifest_get(&placement->manifest, index);
    struct entry_state *state = &placement->states[index];
    const struct entry_state *first =
        entry.same_as == NO_ENTRY ? state : &placement->states[entry.same_as];
    struct path path;
    struct location at;
    struct stat status;

    state->marks &= (uint16_t)~MARK_SUSPECT;
    /* A hard link is checked under its first name. */
    if (first != state && state->stamp.inode == first->stamp.inode)
        return true;
    /* An unpacked file has no checksums of its own, and --quick promises only size and time. */
    if (S_ISREG(entry.mode))
        return !placement->layout || entry_is_trusted(first) ||
               reread(placement, index, &entry, extent_limit, error);

    bool same = placement_find(placement, index, NAME_CURRENT, &path, &at) &&
                placement_stat(placement, index, NAME_CURRENT, &status) &&
                placement_has_same_size(&at, &status, &entry);
    location_release(&at);
    return same || placement_fail_as_changed(placement, index, error);
}

bool stage_check_suspects(struct placement *placement, struct error *error)
{
    for (uint32_t index = 0; index < manifest_count(&placement->manifest); index++)
        if (placement_has(placement, index, MARK_SUSPECT) &&
            !stage_recheck(placement, index, UINT64_MAX, error))
            return false;
    return true;
}

/* Returns whether the modes that the source has given to folders keep their owner from an entry. */
static bool lies_in_closed_folder(const struct placement *placement, uint32_t index)
{
    while (index != ROOT_ENTRY) {
        index = manifest_get(&placement->manifest, index).parent;

        struct entry folder = manifest_get(&placement->manifest, index);
        if (!(folder.flags & ENTRY_IMPLIED) && !(folder.mode & S_IXUSR))
            return true;
    }
    return false;
}

/* Sets `status->st_mode` to 0 for an entry that cannot be looked at, and need not be. */
static bool check_present(struct placement *placement, uint32_t index, const struct entry *entry,
                          enum entry_name name, struct stat *status, struct error *error)
{
    placement->sink->progress_count++;
    status->st_mode = 0;
    if (placement->states[index].copy == COPY_OMITTED)
        return true;
    if (placement_stat(placement, index, name, status))
        return (status->st_mode & S_IFMT) == (entry->mode & S_IFMT) ||
               placement_fail_as_changed(placement, index, error);
    if (errno == ENOENT) {
        error_set(error, "something else removed it during the push");
        return placement_blame(placement, index, error);
    }
    return (errno == EACCES && lies_in_closed_folder(placement, index)) ||
           placement_fail(placement, index, "cannot look at it", error);
}

/* A folder that was empty, and was to make way for a file, may have got files since. */
static bool check_still_replaceable(struct placement *placement, uint32_t index,
                                    const struct entry *entry, struct error *error)
{
    struct stat old;

    return placement->states[index].found != FOUND_CLASH ||
           !placement_stat(placement, index, NAME_FINAL, &old) ||
           extras_check_replaceable(placement, index, entry, &old, EXTRAS_LOOK, error);
}

/* A job that only adds must not replace what has been given one of the new names meanwhile. */
static bool check_still_free(struct placement *placement, uint32_t index, const struct entry *entry,
                             struct error *error)
{
    const struct entry_state *states = placement->states;
    struct stat status;

    if (!placement->sink->config.request.only_adds || states[index].found != FOUND_NOTHING ||
        (index != ROOT_ENTRY && !entry_is_old(&states[entry->parent])))
        return true;
    if (placement_stat(placement, index, NAME_FINAL, &status))
        return placement_fail_as_changed(placement, index, error);
    return errno == ENOENT || placement_fail(placement, index, "cannot look at it", error);
}

bool stage_check(struct placement *placement, struct error *error)
{
    struct stat status;

    beneath_forget(placement->base, ".");
    for (uint32_t index = 0; index < manifest_count(&placement->manifest); index++) {
        struct entry entry = manifest_get(&placement->manifest, index);

        if (!check_present(placement, index, &entry, NAME_CURRENT, &status, error) ||
            (status.st_mode && !S_ISDIR(entry.mode) &&
             !placement_check_status(placement, index, &status, error)) ||
            !check_still_replaceable(placement, index, &entry, error) ||
            !check_still_free(placement, index, &entry, error))
            return false;
    }
    return stage_check_suspects(placement, error);
}

bool stage_check_committed(struct placement *placement, struct error *error)
{
    struct stat status;

    beneath_forget(placement->base, ".");
    for (uint32_t index = 0; index < manifest_count(&placement->manifest); index++) {
        struct entry entry = manifest_get(&placement->manifest, index);

        if (!check_present(placement, index, &entry, NAME_FINAL, &status, error))
            return false;
    }
    return true;
}
