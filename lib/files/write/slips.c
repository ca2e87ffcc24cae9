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

/* Returns whether DEST itself has three quarters of the names in the source's folder `top`. */
static bool base_looks_like_source(const struct placement *placement, uint32_t top)
{
    const struct manifest *manifest = &placement->manifest;
    unsigned sampled = 0, found = 0;

    for (uint32_t index = top + 1; index < manifest_count(manifest) && sampled < NAMES_SAMPLED;
         index++) {
        struct entry entry = manifest_get(manifest, index);

        if (entry.parent != top)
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
    uint32_t top =
        text_has_suffix(destination, "/") ? NO_ENTRY : manifest_find_only_top(&placement->manifest);

    if (top == NO_ENTRY)
        return;

    struct entry folder = manifest_get(&placement->manifest, top);
    if (!S_ISDIR(folder.mode) || (folder.flags & ENTRY_PARTLY_LISTED) ||
        base_has(placement, folder.name) || !base_looks_like_source(placement, top))
        return;
    buffer_printf(&placement->sink->warnings,
                  "the copy is %s/%s, but %s itself looks like a version of the source; if you "
                  "meant that, end the source in a slash",
                  destination, folder.name, destination);
    wire_put_u8(&placement->sink->warnings, 0);
}

/* If DEST is a link to the newest checkpoint, the user may expect --atomic to switch that link. */
static void warn_of_link(struct placement *placement)
{
    char path[PATH_MAX], real[PATH_MAX];
    struct stat status;

    snprintf(path, sizeof path, "%s", placement->destination.path);
    path_trim_slashes(path);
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
