#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "payload/extras.h"
#include "payload/folder.h"
#include "payload/metadata.h"
#include "payload/stage.h"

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
    if (sink->setting.request.atomic && sink->warnings.length == 0)
        put_string(&sink->warnings, "the file system cannot exchange two names, so the switch took "
                                    "two renames, and the name was briefly absent");
    return true;
}

/* What is replaced must not stay under the staged name, where a later job would write into it. */
static bool switch_over(struct placement *placement, uint32_t index, struct error *error)
{
    struct path staged_storage, final_storage, old_storage;
    const char *staged = staged_path(placement, index, &staged_storage);
    const char *final = final_path(placement, index, &final_storage);

    if (!needs_exchange(placement, index))
        return rename(staged, final) == 0 ||
               placement_fail(placement, index, "cannot replace it", error);

    const char *old = hidden_path(placement, index, HIDDEN_OLD, &old_storage);
    if (!remove_path(AT_FDCWD, old, error))
        return placement_blame(placement, index, error);
    if (renameat2(AT_FDCWD, staged, AT_FDCWD, final, RENAME_EXCHANGE) == 0)
        return rename(staged, old) == 0 ||
               placement_fail(placement, index, "cannot tidy up", error);
    return ((errno == EINVAL || errno == ENOSYS || errno == EOPNOTSUPP) &&
            exchange_in_two_steps(placement, staged, final, old)) ||
           placement_fail(placement, index, "cannot replace it", error);
}

/* The new content is in place, so this is no reason to fail the host. */
static void remove_replaced(struct placement *placement, uint32_t index)
{
    struct path path;
    struct error error;

    if (!remove_path(AT_FDCWD, hidden_path(placement, index, HIDDEN_OLD, &path), &error)) {
        error_prefix(&error, "the old content is left behind");
        put_string(&placement->sink->warnings, error.text);
    }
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
        return chmod(path, placement->identities[index] & ALLPERMS) == 0 ||
               placement_fail(placement, index, "cannot restore its mode", error);
    return metadata_matches(path, &status, entry) ||
           metadata_apply(path, entry, path, &placement->sink->omissions, error);
}

static bool tidy_entry(struct placement *placement, uint32_t index, struct error *error)
{
    struct entry entry = manifest_get(&placement->manifest, index);

    if (is_staged_top(placement, index) && needs_exchange(placement, index))
        remove_replaced(placement, index);
    if (is_marked(placement, index, MARK_STAGED | MARK_DRESSED | MARK_OMITTED))
        return true;
    /* A lone file's domain has no other names, and its folder may be huge. */
    if (S_ISDIR(entry.mode) && !*placement->destination.lone_name &&
        !handle_extras(placement, index, EXTRAS_TIDY, error))
        return false;
    /* Removing the lock changes the base's time. */
    if (index == ROOT_ENTRY)
        destination_unlock(&placement->destination);
    return dress_in_place(placement, index, &entry, error);
}

bool stage_commit(struct placement *placement, struct error *error)
{
    uint32_t count = manifest_count(&placement->manifest);
    bool replaced_folder = false;

    for (uint32_t index = 0; index < count; index++, placement->sink->strides++) {
        if (!is_staged_top(placement, index))
            continue;
        if (!switch_over(placement, index, error))
            return false;
        replaced_folder |= needs_exchange(placement, index);
        placement->sink->switched = true;
    }
    /* The switch must be on the disk before the old content goes. */
    if (replaced_folder && !stage_flush(placement, true, error))
        return false;
    for (uint32_t index = count; index-- > 0; placement->sink->strides++)
        if (!tidy_entry(placement, index, error))
            return false;
    destination_unlock(&placement->destination);
    if (placement_owns_folder(placement, ROOT_ENTRY))
        destination_sweep_beside(&placement->destination);
    placement->committed = true;
    return stage_flush(placement, true, error);
}

void stage_abandon(struct placement *placement, bool keep_partial)
{
    struct path path;
    struct error ignored; /* `relaycp clean` can try again */

    if (placement->committed || !placement->marks)
        return;
    for (uint32_t index = manifest_count(&placement->manifest); index-- > 0;) {
        if (!keep_partial && is_staged_top(placement, index))
            (void)remove_path(AT_FDCWD, staged_path(placement, index, &path), &ignored);
        if (is_marked(placement, index, MARK_OPENED_UP))
            (void)chmod(final_path(placement, index, &path),
                        placement->identities[index] & ALLPERMS);
    }
}
