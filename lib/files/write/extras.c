#include "files/write/extras.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/process.h"
#include "files/write/versions.h"

struct search {
    struct placement *placement;
    enum extras_action action;
    uint32_t folder;
    bool delete_applies;
    size_t kept; /* It counts what stays, so that a folder can tell if it holds any. */
    bool found;  /* Something is to be deleted. */
};

bool extras_is_spared(const struct placement *placement, const struct child *child,
                      const struct stat *status)
{
    const char *path = buffer_text(child->path);

    return ignore_matches(&placement->ignore, path, S_ISDIR(status->st_mode)) ||
           ignore_matches(&placement->spared, path, S_ISDIR(status->st_mode)) ||
           versions_is_older_folder(placement, status) ||
           source_ids_match(&placement->sources, child->folder, child->name, status, NO_ENTRY) !=
               SOURCE_NONE;
}

void extras_record_removal(struct placement *placement, const struct child *child)
{
    struct sink *sink = placement->sink;

    sink->removals.paths++;
    if (sink->config.request.lists_removed)
        finding_put(&sink->findings,
                    &(struct finding){.kind = FINDING_REMOVED, .path = buffer_text(child->path)});
}

/*
 * Searches a folder that is to be removed. The user's own is opened up for that. A job that may
 * change nothing cannot open it up, and assumes that it holds nothing that stays.
 */
static bool search_folder_to_remove(struct search *search, struct child *child,
                                    const struct stat *status, child_visitor *visit,
                                    struct error *error)
{
    bool listable = folder_is_listable(status);

    if (search->action == EXTRAS_REPORT && !listable && status->st_uid == process_user() &&
        process_user() != 0)
        return true;

    bool opened =
        (search->action == EXTRAS_DELETE || (search->action == EXTRAS_LOOK && !listable)) &&
        folder_open_up(child->folder, child->name, status);
    bool ok = folder_visit_children(child, visit, search, error);
    if (opened && !folder_set_mode(child->folder, child->name, status->st_mode) && ok)
        return FAIL_ERRNO(error, "cannot restore the mode of %s", buffer_text(child->path));
    return ok;
}

static bool keep_with_warning(struct search *search, const struct child *child, const char *what)
{
    omissions_add(&search->placement->sink->omissions, buffer_text(child->path), what);
    search->kept++;
    return true;
}

static bool visit_extra(void *context, struct child *child, struct error *error);

static bool look_for_remnant(void *found, struct child *child, struct error *error)
{
    *(bool *)found |= child_is_open_remnant(child);
    return true;
}

/* NFS keeps a removed file under a new name while a program has it open, and its folder with it. */
static bool remove_extra(struct search *search, struct child *child, const struct stat *status,
                         struct error *error)
{
    bool in_use = false;
    struct error ignored;

    if (unlinkat(child->folder, child->name, S_ISDIR(status->st_mode) ? AT_REMOVEDIR : 0) == 0) {
        extras_record_removal(search->placement, child);
        return true;
    }
    if (errno == ENOENT)
        return true;
    error_set_errno(error, "cannot remove %s", buffer_text(child->path));
    if (error->code == ENOTEMPTY)
        (void)folder_visit_children(child, look_for_remnant, &in_use, &ignored);
    else
        in_use = error->code == EBUSY && child_is_open_remnant(child);
    return in_use && keep_with_warning(search, child, "a removed file that is still in use");
}

static bool drop(struct search *search, struct child *child, const struct stat *status,
                 struct error *error)
{
    size_t kept_before = search->kept;

    if (child_is_mount_point(child))
        return keep_with_warning(search, child, "a mount point, which --delete leaves alone");
    if (S_ISDIR(status->st_mode) &&
        !search_folder_to_remove(search, child, status, visit_extra, error))
        return false;
    if (search->kept > kept_before)
        return true;
    search->found = true;
    if (search->action == EXTRAS_REPORT)
        finding_put(&search->placement->sink->findings,
                    &(struct finding){.kind = FINDING_EXTRA, .path = buffer_text(child->path)});
    return search->action != EXTRAS_DELETE || remove_extra(search, child, status, error);
}

/* What cannot be removed belongs to a job that is running, or to another user. */
static bool visit_hidden(struct search *search, struct child *child, enum hidden_kind kind,
                         uint32_t lock_id)
{
    struct placement *placement = search->placement;
    bool deleting = search->action == EXTRAS_DELETE, goes;
    struct error ignored;

    if (placement_holds_lock(placement, lock_id))
        goes = kind != HIDDEN_LOCK && (!deleting || child_remove(child, &ignored));
    else if (deleting)
        goes = leftover_remove(&placement->sweeper, child, kind, lock_id, &ignored) ==
               LEFTOVER_REMOVED;
    else
        goes = !leftover_is_half_switched(child, kind) &&
               !leftover_is_in_use(&placement->sweeper, child->folder, lock_id);
    search->kept += !goes;
    return true;
}

static bool visit_extra(void *context, struct child *child, struct error *error)
{
    struct search *search = context;
    struct stat status;
    uint32_t lock_id;
    enum hidden_kind hidden = hidden_parse(child->name, &lock_id);

    if (hidden != HIDDEN_NOT)
        return visit_hidden(search, child, hidden, lock_id);
    if (!child_status(child, &status, error))
        return false;
    if (status.st_mode == 0)
        return true;
    if (search->delete_applies && !extras_is_spared(search->placement, child, &status))
        return drop(search, child, &status, error);
    search->kept++;
    return true;
}

static bool visit_child(void *context, struct child *child, struct error *error)
{
    struct search *search = context;

    return manifest_find(&search->placement->manifest, search->folder, child->name) != NO_ENTRY ||
           visit_extra(search, child, error);
}

/* `old` is the folder's status if it is itself to be removed, and else NULL. */
static bool search_folder(struct search *search, const struct stat *old, struct error *error)
{
    struct placement *placement = search->placement;
    struct path final, shown;
    struct buffer path = {0};
    struct location at;

    if (!beneath_find(placement->base,
                      placement_path(placement, search->folder, NAME_FINAL, &final), &at))
        return placement_fail(placement, search->folder, "cannot look at it", error);
    if (search->folder != ROOT_ENTRY)
        buffer_printf(&path, "%s", manifest_path(&placement->manifest, search->folder, &shown));
    search->delete_applies = placement_deletes_in(placement, search->folder);

    struct child folder = {at.folder, at.name, &path, &placement->sink->progress_count, 0};
    bool ok = path.failed ? FAIL_MEMORY(error)
              : old       ? search_folder_to_remove(search, &folder, old, visit_child, error)
                          : folder_visit_children(&folder, visit_child, search, error);
    location_release(&at);
    buffer_free(&path);
    return ok || destination_blame_root(&placement->destination, error);
}

static bool is_mounted_on(struct placement *placement, uint32_t index)
{
    struct path path;
    struct location at;
    bool mounted = placement_find(placement, index, NAME_FINAL, &path, &at) &&
                   child_is_mount_point(&(struct child){.folder = at.folder, .name = at.name});

    location_release(&at);
    return mounted;
}

bool extras_handle(struct placement *placement, uint32_t index, enum extras_action action,
                   bool *found, struct error *error)
{
    struct search search = {.placement = placement, .action = action, .folder = index};
    bool ok = !placement_deletes_in(placement, index) || search_folder(&search, NULL, error);

    *found |= search.found;
    return ok;
}

static const char *advise_on_folder(const struct sink_request *request)
{
    if (request->never_deletes)
        return "move it away first";
    return request->delete_extra ? "it holds something that --delete must spare"
                                 : "--delete replaces it";
}

bool extras_check_replaceable(struct placement *placement, uint32_t index,
                              const struct entry *entry, const struct stat *old,
                              enum extras_action action, struct error *error)
{
    struct search search = {.placement = placement, .action = action, .folder = index};

    const struct sink_request *request = &placement->sink->config.request;

    if (placement->states[index].found != FOUND_CLASH)
        return true;
    if (S_ISDIR(entry->mode) && (entry->flags & ENTRY_IMPLIED))
        error_set(error, "is %s, and the %s has paths that lead through it",
                  manifest_kind_name(old->st_mode),
                  request->kind == SINK_ARCHIVE || request->kind == SINK_MEMBERS ? "archive"
                                                                                 : "source");
    else if (is_mounted_on(placement, index))
        error_set(error, "is a mount point, where the source has %s",
                  manifest_kind_name(entry->mode));
    else if (S_ISDIR(old->st_mode) && !search_folder(&search, old, error))
        return false;
    else if (search.kept == 0)
        return true;
    else
        error_set(error, "is a folder that is not empty, where the source has %s; %s",
                  manifest_kind_name(entry->mode), advise_on_folder(request));
    return placement_blame(placement, index, error);
}
