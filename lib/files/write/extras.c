#include "files/write/extras.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/process.h"

struct search {
    struct placement *placement;
    enum extras_action action;
    uint32_t folder;
    bool deleting;
    size_t kept; /* counts what stays, so that a folder can tell if it holds any */
    bool found;  /* Something is to be deleted. */
};

bool is_spared(const struct placement *placement, const struct child *child,
               const struct stat *status)
{
    const char *path = buffer_text(child->path);

    return ignore_matches(&placement->ignore, path, S_ISDIR(status->st_mode)) ||
           ignore_matches(&placement->spared, path, S_ISDIR(status->st_mode)) ||
           source_ids_match(&placement->sources, child->folder, child->name, status, NO_ENTRY) !=
               SOURCE_NONE;
}

bool is_own_domain(const struct placement *placement, uint32_t domain)
{
    const struct destination *destination = &placement->destination;

    return (destination->name_lock.held && domain == destination->name_lock.domain) ||
           (destination->folder_lock.held && domain == destination->folder_lock.domain);
}

bool blame_root(struct placement *placement, struct error *error)
{
    struct destination *destination = &placement->destination;

    return destination_blame(destination, *destination->root_name ? destination->root_name : ".",
                             error);
}

/*
 * Searches a folder that is to go. The user's own is opened up for that, unless the job is to
 * change nothing, and is then taken to hold nothing that stays.
 */
static bool search_doomed_folder(struct search *search, struct child *child,
                                 const struct stat *status, child_visitor *visit,
                                 struct error *error)
{
    bool listable = (status->st_mode & (S_IRUSR | S_IXUSR)) == (S_IRUSR | S_IXUSR);

    if (search->action == EXTRAS_REPORT && !listable && status->st_uid == process_user() &&
        process_user() != 0)
        return true;

    bool opened =
        (search->action == EXTRAS_DELETE || (search->action == EXTRAS_COUNT && !listable)) &&
        open_up_folder(child->folder, child->name, status);
    bool ok = visit_children(child, visit, search, error);
    if (opened && !restore_mode(child->folder, child->name, status) && ok)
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

static bool note_remnant(void *found, struct child *child, struct error *error)
{
    *(bool *)found |= is_open_remnant(child->name);
    return true;
}

/* NFS keeps a removed file under a new name while a program has it open, and its folder with it. */
static bool remove_extra(struct search *search, struct child *child, const struct stat *status,
                         struct error *error)
{
    bool in_use = false;
    struct error ignored;

    if (unlinkat(child->folder, child->name, S_ISDIR(status->st_mode) ? AT_REMOVEDIR : 0) == 0 ||
        errno == ENOENT)
        return true;
    error_set_errno(error, "cannot remove %s", buffer_text(child->path));
    if (error->code == ENOTEMPTY)
        (void)visit_children(child, note_remnant, &in_use, &ignored);
    else
        in_use = error->code == EBUSY && is_open_remnant(child->name);
    return in_use && keep_with_warning(search, child, "a removed file that is still in use");
}

static bool drop(struct search *search, struct child *child, const struct stat *status,
                 struct error *error)
{
    size_t kept_before = search->kept;

    if (is_mount_point(child->folder, child->name))
        return keep_with_warning(search, child, "a mount point, which --delete leaves alone");
    if (S_ISDIR(status->st_mode) &&
        !search_doomed_folder(search, child, status, visit_extra, error))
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
                         uint32_t domain)
{
    struct placement *placement = search->placement;
    bool deleting = search->action == EXTRAS_DELETE, goes;
    struct error ignored;

    if (is_own_domain(placement, domain))
        goes = kind != HIDDEN_LOCK && (!deleting || remove_child(child, &ignored));
    else if (deleting)
        goes = leftover_remove(&placement->sweeper, child, kind, domain, &ignored);
    else
        goes = !leftover_is_half_switched(child, kind) &&
               !leftover_is_in_use(&placement->sweeper, child->folder, domain);
    search->kept += !goes;
    return true;
}

static bool visit_extra(void *context, struct child *child, struct error *error)
{
    struct search *search = context;
    struct stat status;
    uint32_t domain;
    enum hidden_kind hidden = hidden_parse(child->name, &domain);

    if (hidden != HIDDEN_NOT)
        return visit_hidden(search, child, hidden, domain);
    if (!child_status(child, &status, error))
        return false;
    if (status.st_mode == 0)
        return true;
    if (search->deleting && !is_spared(search->placement, child, &status))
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

/* `old` is given for a folder that is itself to go. */
static bool search_folder(struct search *search, const struct stat *old, struct error *error)
{
    struct placement *placement = search->placement;
    struct path storage, shown;
    struct buffer path = {0};
    struct child folder = {AT_FDCWD, final_path(placement, search->folder, &storage), &path,
                           &placement->sink->progress_count, 0};

    if (search->folder != ROOT_ENTRY)
        buffer_printf(&path, "%s", manifest_path(&placement->manifest, search->folder, &shown));
    search->deleting = placement_deletes_in(placement, search->folder);

    bool ok = path.failed ? FAIL_MEMORY(error)
              : old       ? search_doomed_folder(search, &folder, old, visit_child, error)
                          : visit_children(&folder, visit_child, search, error);
    buffer_free(&path);
    return ok || blame_root(placement, error);
}

bool handle_extras(struct placement *placement, uint32_t index, enum extras_action action,
                   bool *found, struct error *error)
{
    struct search search = {.placement = placement, .action = action, .folder = index};
    bool ok = !placement_deletes_in(placement, index) || search_folder(&search, NULL, error);

    *found |= search.found;
    return ok;
}

bool check_replaceable(struct placement *placement, uint32_t index, const struct entry *entry,
                       const struct stat *old, enum extras_action action, struct error *error)
{
    struct path path;
    struct search search = {.placement = placement, .action = action, .folder = index};

    if (!is_marked(placement, index, MARK_CLASH))
        return true;
    if (S_ISDIR(entry->mode) && (entry->flags & ENTRY_IMPLIED))
        error_set(error, "is %s, and the archive has paths that lead through it",
                  manifest_kind_name(old->st_mode));
    else if (is_mount_point(AT_FDCWD, final_path(placement, index, &path)))
        error_set(error, "is a mount point, where the source has %s",
                  manifest_kind_name(entry->mode));
    else if (S_ISDIR(old->st_mode) && !search_folder(&search, old, error))
        return false;
    else if (search.kept == 0)
        return true;
    else
        error_set(error, "is a folder that is not empty, where the source has %s; %s",
                  manifest_kind_name(entry->mode),
                  placement->sink->config.request.delete_extra
                      ? "it holds something that --delete must spare"
                      : "--delete replaces it");
    return placement_blame(placement, index, error);
}
