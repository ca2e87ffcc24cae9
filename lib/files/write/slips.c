#include "files/write/slips.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/file_system.h"
#include "base/text.h"

enum {
    NAMES_SAMPLED = 64
};

static bool base_has(const struct placement *placement, const char *name)
{
    struct stat status;

    return fstatat(placement->base->fd, name, &status, AT_SYMLINK_NOFOLLOW) == 0;
}

/* Returns the name of the only source, if that is a folder which is sent under its own name. */
static const char *find_lone_folder(const struct manifest *manifest)
{
    if (manifest_sends_root(manifest) || manifest_count(manifest) <= ROOT_ENTRY + 1)
        return NULL;
    for (uint32_t index = ROOT_ENTRY + 2; index < manifest_count(manifest); index++)
        if (manifest_get(manifest, index).parent == ROOT_ENTRY)
            return NULL;

    struct entry top = manifest_get(manifest, ROOT_ENTRY + 1);
    return S_ISDIR(top.mode) && !(top.flags & ENTRY_PARTLY_LISTED) ? top.name : NULL;
}

/* Returns whether DEST itself has three quarters of the names that the lone folder holds. */
static bool base_looks_like_source(const struct placement *placement)
{
    const struct manifest *manifest = &placement->manifest;
    unsigned sampled = 0, found = 0;

    for (uint32_t index = ROOT_ENTRY + 2;
         index < manifest_count(manifest) && sampled < NAMES_SAMPLED; index++) {
        struct entry entry = manifest_get(manifest, index);

        if (entry.parent != ROOT_ENTRY + 1)
            continue;
        sampled++;
        found += base_has(placement, entry.name);
    }
    /* A single name in common, such as "src", may well be chance. */
    return found > 1 && 4 * found >= 3 * sampled;
}

/*
 * Without its slash, `push step-2000/ serving` leaves the old checkpoint in service. A slash after
 * DEST shows that the user does mean a place inside it, as in `push cuda /usr/local/`.
 */
static void warn_of_missing_slash(struct placement *placement)
{
    const char *destination = placement->sink->config.request.destination;
    const char *name = find_lone_folder(&placement->manifest);

    if (!name || text_has_suffix(destination, "/") || base_has(placement, name) ||
        !base_looks_like_source(placement))
        return;
    buffer_printf(&placement->sink->warnings,
                  "the copy is %s/%s, but %s itself looks like a version of the source; if you "
                  "meant that, end the source in a slash",
                  destination, name, destination);
    wire_put_u8(&placement->sink->warnings, 0);
}

/* Who keeps a link `current` to the newest checkpoint may expect --atomic to switch the link. */
static void warn_of_link(struct placement *placement)
{
    char path[PATH_MAX], real[PATH_MAX];
    struct stat status;

    snprintf(path, sizeof path, "%s", placement->destination.path);
    for (size_t length = strlen(path); length > 1 && path[length - 1] == '/';)
        path[--length] = '\0';
    if (lstat(path, &status) < 0 || !S_ISLNK(status.st_mode) ||
        !file_system_real_path(placement->base->fd, real))
        return;
    buffer_printf(&placement->sink->warnings,
                  "%s is a symbolic link, so --atomic has replaced %s, and not the link", path,
                  real);
    wire_put_u8(&placement->sink->warnings, 0);
}

void slips_warn(struct placement *placement)
{
    const struct sink_request *request = &placement->sink->config.request;

    /* Where the hosts' listings were merged, or a tar is sent, the user has no slash to give. */
    if (!placement->base->is_open || placement->is_in_source || request->never_deletes)
        return;
    if (request->kind != SINK_MEMBERS)
        warn_of_missing_slash(placement);
    if (request->atomic && manifest_sends_root(&placement->manifest) &&
        !*placement->destination.root_name)
        warn_of_link(placement);
}
