#include "payload/extras.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "payload/folder.h"
#include "payload/metadata.h"

struct search {
    struct placement *placement;
    enum extras_action action;
    uint32_t folder;
    bool deleting; /* false inside an ignored folder */
    size_t kept;   /* counts what stays, so that a folder can tell if it holds any */

    /* For carrying: the folder's two places, and the length of its path in the manifest. */
    const char *old;
    const char *staged;
    size_t path_length;
};

static bool visit_extra(void *context, const struct child *child, struct error *error);

static const char *path_under(const struct search *search, const char *folder,
                              const struct child *child, struct buffer *path)
{
    const char *rest = buffer_text(child->path) + search->path_length;

    buffer_printf(path, "%s/%s", folder, rest + (*rest == '/'));
    return buffer_text(path);
}

static bool carry(struct search *search, const struct child *child, const struct stat *status,
                  bool stays, struct error *error)
{
    struct buffer old_storage = {0}, staged_storage = {0};
    const char *old = path_under(search, search->old, child, &old_storage);
    const char *staged = path_under(search, search->staged, child, &staged_storage);
    size_t kept_before = search->kept;
    bool ok = S_ISDIR(status->st_mode)
                  ? mkdir(staged, S_IRWXU) == 0
                  : linkat(child->folder, child->name, AT_FDCWD, staged, 0) == 0;

    if (!ok)
        error_set_errno(error, "cannot link %s into the new folder", buffer_text(child->path));
    if (ok && S_ISDIR(status->st_mode)) {
        ok = visit_children(child, visit_extra, search, error) &&
             (stays || search->kept > kept_before
                  ? metadata_copy(old, staged, &search->placement->sink->omissions, error)
                  : remove_path(AT_FDCWD, staged, error));
    }
    buffer_free(&old_storage);
    buffer_free(&staged_storage);
    return ok;
}

static bool drop(struct search *search, const struct child *child, const struct stat *status,
                 struct error *error)
{
    size_t kept_before = search->kept;

    if (is_mount_point(child)) {
        omissions_add(&search->placement->sink->omissions, buffer_text(child->path),
                      "a mount point, which --delete leaves alone");
        search->kept++;
        return true;
    }
    if (S_ISDIR(status->st_mode)) {
        if (search->action == EXTRAS_TIDY)
            open_up_folder(child->folder, child->name, status);
        if (!visit_children(child, visit_extra, search, error))
            return false;
    }
    if (search->kept > kept_before)
        return true;
    if (search->action == EXTRAS_TIDY)
        return remove_child(child, error);
    if (search->action == EXTRAS_REPORT)
        put_finding(&search->placement->sink->findings,
                    &(struct finding){.kind = FINDING_EXTRA, .path = buffer_text(child->path)});
    return true;
}

/* Another DEST's hidden names may belong to a job that is running. */
static bool visit_hidden(struct search *search, const struct child *child, enum hidden_kind kind,
                         uint32_t domain, struct error *error)
{
    bool ours = kind != HIDDEN_LOCK && domain == search->placement->destination.domain;
    struct error ignored; /* in a shared folder it may be another user's */

    if (search->action == EXTRAS_TIDY && ours)
        (void)remove_child(child, &ignored);
    else if (search->action != EXTRAS_CARRY)
        search->kept++;
    return true;
}

static bool visit_extra(void *context, const struct child *child, struct error *error)
{
    struct search *search = context;
    struct stat status;
    uint32_t domain;
    enum hidden_kind hidden = hidden_parse(child->name, &domain);

    search->placement->sink->strides++;
    if (hidden != HIDDEN_NOT)
        return visit_hidden(search, child, hidden, domain, error);
    if (!search->deleting && search->action != EXTRAS_CARRY) {
        search->kept++;
        return true;
    }
    if (!child_status(child, &status, error))
        return false;
    if (status.st_mode == 0)
        return true;

    bool was_deleting = search->deleting, ok = true;
    bool stays = !was_deleting || is_source(search->placement, &status) ||
                 ignore_matches(&search->placement->ignore, buffer_text(child->path),
                                S_ISDIR(status.st_mode));
    search->deleting = !stays;
    if (search->action != EXTRAS_CARRY)
        ok = stays || drop(search, child, &status, error);
    else if (stays || S_ISDIR(status.st_mode))
        ok = carry(search, child, &status, stays, error);
    search->deleting = was_deleting;
    search->kept += stays;
    return ok;
}

static bool visit_child(void *context, const struct child *child, struct error *error)
{
    struct search *search = context;

    return manifest_find(&search->placement->manifest, search->folder, child->name) != NO_ENTRY ||
           visit_extra(search, child, error);
}

static bool search_folder(struct placement *placement, uint32_t index, enum extras_action action,
                          size_t *kept, struct error *error)
{
    struct path old, staged, shown;
    const char *path = manifest_path(&placement->manifest, index, &shown);
    struct search search = {
        .placement = placement,
        .action = action,
        .folder = index,
        .deleting = placement->sink->setting.request.delete_extra &&
                    placement_owns_folder(placement, index),
        .old = final_path(placement, index, &old),
        .staged = action == EXTRAS_CARRY ? staged_path(placement, index, &staged) : NULL,
        .path_length = index == ROOT_ENTRY ? 0 : strlen(path),
    };

    bool ok = visit_folder(search.old, path, visit_child, &search, error);

    *kept = search.kept;
    if (ok)
        return true;
    /* A drop box may be written but not listed. */
    if (action == EXTRAS_TIDY && !search.deleting && error->code == EACCES)
        return true;
    return destination_blame(
        &placement->destination,
        *placement->destination.root_name ? placement->destination.root_name : ".", error);
}

bool handle_extras(struct placement *placement, uint32_t index, enum extras_action action,
                   struct error *error)
{
    size_t kept;

    return (action == EXTRAS_REPORT && !placement->sink->setting.request.delete_extra) ||
           search_folder(placement, index, action, &kept, error);
}

bool check_replaceable(struct placement *placement, uint32_t index, const struct entry *entry,
                       const struct stat *old, enum extras_action action, struct error *error)
{
    struct path path;
    size_t kept = 0;

    if (!is_marked(placement, index, MARK_CLASH))
        return true;
    if (S_ISDIR(entry->mode) && (entry->flags & ENTRY_IMPLIED))
        error_set(error, "is %s, and the archive has paths that lead through it",
                  kind_of_mode(old->st_mode));
    else if (is_mount_point(&(struct child){AT_FDCWD, final_path(placement, index, &path), NULL}))
        error_set(error, "is a mount point, where the source has %s", kind_of_mode(entry->mode));
    else if (S_ISDIR(old->st_mode) && !search_folder(placement, index, action, &kept, error))
        return false;
    else if (kept == 0)
        return true;
    else
        error_set(error, "is a folder that is not empty, where the source has %s; %s",
                  kind_of_mode(entry->mode),
                  placement->sink->setting.request.delete_extra
                      ? "it holds something that --delete must spare"
                      : "--delete replaces it");
    return placement_blame(placement, index, error);
}
