#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "files/metadata.h"
#include "files/write/extras.h"
#include "files/write/replaced.h"
#include "files/write/shared_copy.h"
#include "files/write/stage.h"

static bool is_staged_top(const struct placement *placement, uint32_t index)
{
    return is_marked(placement, index, MARK_STAGED) && !is_marked(placement, index, MARK_INSIDE);
}

/* Whether a rename cannot do it, because a folder is there or is coming. */
static bool needs_exchange(const struct placement *placement, uint32_t index)
{
    return is_marked(placement, index, MARK_CLASH) ||
           (is_marked(placement, index, MARK_OLD) &&
            S_ISDIR(manifest_get(&placement->manifest, index).mode));
}

static bool exchange_in_two_steps(struct placement *placement, const char *staged,
                                  const char *final, const char *old)
{
    struct sink *sink = placement->sink;

    if (rename(final, old) < 0)
        return false;
    if (rename(staged, final) < 0) {
        int code = errno;

        (void)rename(old, final); /* the first failure is the one to report */
        errno = code;
        return false;
    }
    if (sink->config.request.atomic && !placement->switched_in_two_steps)
        wire_put_string(&sink->warnings,
                        "the file system cannot exchange two names, so the switch took "
                        "two renames, and the name was briefly absent");
    placement->switched_in_two_steps = true;
    return true;
}

/*
 * An overlay cannot rename a folder of its lower layer. One that makes way for a file can just go.
 */
static bool remove_and_rename(struct placement *placement, uint32_t index, const char *staged,
                              const char *final, struct error *error)
{
    bool found = false;

    return handle_extras(placement, index, EXTRAS_DELETE, &found, error) &&
           ((rmdir(final) == 0 && rename(staged, final) == 0) ||
            placement_fail(placement, index, "cannot replace it", error));
}

/* What is replaced must not stay under the staged name, where a later job would write into it. */
static bool exchange(struct placement *placement, uint32_t index, const char *staged,
                     const char *final, struct error *error)
{
    struct sink *sink = placement->sink;
    struct path storage;
    const char *old = hidden_path(placement, index, HIDDEN_OLD, &storage);

    if (!remove_path(AT_FDCWD, old, &sink->progress_count, error))
        return placement_blame(placement, index, error);
    if (renameat2(AT_FDCWD, staged, AT_FDCWD, final, RENAME_EXCHANGE) == 0) {
        struct error ignored; /* The first error is the one to report. */

        sink->switched = true;
        if (rename(staged, old) == 0)
            return replaced_rescue(placement, index, old, error);
        placement_fail(placement, index, "cannot tidy up", error);
        (void)replaced_rescue(placement, index, staged, &ignored);
        return false;
    }
    if (errno == EXDEV && !S_ISDIR(manifest_get(&placement->manifest, index).mode))
        return remove_and_rename(placement, index, staged, final, error);
    if ((errno != EINVAL && errno != ENOSYS && errno != EOPNOTSUPP) ||
        !exchange_in_two_steps(placement, staged, final, old))
        return placement_fail(placement, index, "cannot replace it", error);
    sink->switched = true;
    return replaced_rescue(placement, index, old, error);
}

struct name_search {
    const char *name;
    bool found;
};

static bool match_name(void *context, struct child *child, struct error *error)
{
    struct name_search *search = context;

    search->found = strcmp(child->name, search->name) == 0;
    return !search->found;
}

/*
 * A name that was free may have been taken since. If its folder lists it just as it is spelt,
 * somebody else has made it, and it is replaced like any old file.
 */
static bool check_name_is_free(struct placement *placement, uint32_t index, const char *final,
                               struct error *error)
{
    struct entry entry = manifest_get(&placement->manifest, index);
    struct name_search search = {.name = entry.name};
    struct path parent;
    struct stat status;

    if (is_marked(placement, index, MARK_OLD) || index == ROOT_ENTRY ||
        (entry.flags & ENTRY_LONE) || lstat(final, &status) < 0)
        return true;
    (void)visit_folder(final_path(placement, entry.parent, &parent), ".",
                       &placement->sink->progress_count, match_name, &search, error);
    if (search.found)
        return true;
    error_set(error, "%s", SAME_NAME_ADVICE);
    return placement_blame(placement, index, error);
}

static bool switch_over(struct placement *placement, uint32_t index, struct error *error)
{
    struct path staged_storage, final_storage;
    const char *staged = staged_path(placement, index, &staged_storage);
    const char *final = final_path(placement, index, &final_storage);

    if (needs_exchange(placement, index))
        return exchange(placement, index, staged, final, error);
    return check_name_is_free(placement, index, final, error) &&
           (rename(staged, final) == 0 ||
            placement_fail(placement, index, "cannot replace it", error));
}

static bool dress_in_place(struct placement *placement, uint32_t index, const struct entry *entry,
                           struct error *error)
{
    struct path storage;
    const char *path = final_path(placement, index, &storage);
    struct stat status;

    if (lstat(path, &status) < 0)
        return placement_fail(placement, index, "cannot look at it", error);
    if ((entry->flags & ENTRY_IMPLIED) && is_marked(placement, index, MARK_OPENED_UP))
        return chmod(path, placement->old_modes[index]) == 0 ||
               placement_fail(placement, index, "cannot restore its mode", error);
    return metadata_matches(path, &status, entry) ||
           metadata_apply(path, -1, entry, path, &placement->sink->omissions, error);
}

static bool tidy_entry(struct placement *placement, uint32_t index, bool *deleted,
                       struct error *error)
{
    struct entry entry = manifest_get(&placement->manifest, index);
    struct path old;

    if (is_staged_top(placement, index) && needs_exchange(placement, index) &&
        !replaced_remove(placement, index, hidden_path(placement, index, HIDDEN_OLD, &old), error))
        return false;
    if (is_marked(placement, index, MARK_STAGED | MARK_DRESSED | MARK_OMITTED | MARK_SOURCE))
        return true;
    if (S_ISDIR(entry.mode) && !handle_extras(placement, index, EXTRAS_DELETE, deleted, error))
        return false;
    /* Removing a lock changes its folder's time. */
    placement_unlock_mount(placement, index);
    if (index == ROOT_ENTRY)
        destination_unlock(&placement->destination, !placement_owns_folder(placement, index));
    return dress_in_place(placement, index, &entry, error);
}

bool stage_commit(struct placement *placement, struct error *error)
{
    struct destination *destination = &placement->destination;
    uint32_t count = manifest_count(&placement->manifest);
    bool replaced_folder = false, deleted = false;

    if (!destination_check_kept(destination, error) || !stage_catch_up(placement, error) ||
        !stage_check(placement, error) || !destination_check_kept(destination, error))
        return false;
    /* This lock lies in the folder that is about to go. The one beside it keeps others out. */
    if (*destination->root_name)
        lock_release(&destination->folder_lock);
    for (uint32_t index = 0; index < count; index++, placement->sink->progress_count++) {
        if (!is_staged_top(placement, index))
            continue;
        if (!switch_over(placement, index, error))
            return false;
        replaced_folder |= needs_exchange(placement, index);
        placement->sink->switched = true;
    }
    /* The switch must be in the right place, and on the disk, before the old content goes. */
    if (!destination_check_kept(destination, error) ||
        (replaced_folder && !stage_flush_committed(placement, error)))
        return false;
    for (uint32_t index = count; index-- > 0; placement->sink->progress_count++)
        if (!tidy_entry(placement, index, &deleted, error))
            return false;
    destination_unlock(destination, true);
    placement->committed = true;
    shared_copy_describe(placement);
    /* A file system that respells a name as it stores it makes an entry look like an extra. */
    return (!deleted || stage_check_committed(placement, error)) &&
           stage_flush_committed(placement, error);
}

void stage_abandon(struct placement *placement, bool keep_partial)
{
    const struct destination *destination = &placement->destination;
    struct path path;
    struct error ignored; /* `relaycp clean` can try again */

    if (placement->committed || !placement->marks)
        return;
    /* The hidden names now belong to the job that has taken the lock over. */
    keep_partial |= !lock_check_kept(&destination->folder_lock, &ignored) ||
                    !lock_check_kept(&destination->name_lock, &ignored);
    for (uint32_t index = manifest_count(&placement->manifest); index-- > 0;) {
        if (!keep_partial && is_staged_top(placement, index))
            (void)remove_path(AT_FDCWD, staged_path(placement, index, &path),
                              &placement->sink->progress_count, &ignored);
        if (is_marked(placement, index, MARK_OPENED_UP) &&
            !(placement->sink->switched && is_marked(placement, index, MARK_STAGED)))
            (void)chmod(final_path(placement, index, &path), placement->old_modes[index]);
    }
}
