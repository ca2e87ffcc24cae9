/* Checks that this host sees what another has written to the DEST that they share. */
#include <fcntl.h>

#include "payload/placement.h"

/* Some file systems keep no finer times. */
enum {
    TIME_TOLERANCE_SECONDS = 2
};

/* Forcing the server's answer for a folder also makes NFS forget which names it lacked. */
static bool look_at(struct placement *placement, uint32_t index, struct error *error)
{
    struct entry entry = manifest_get(&placement->manifest, index);
    struct statx seen;
    struct path path;

    if (!S_ISDIR(entry.mode) && !entry_has_content(&entry))
        return true;
    if (statx(AT_FDCWD, final_path(placement, index, &path),
              AT_STATX_FORCE_SYNC | AT_SYMLINK_NOFOLLOW, STATX_BASIC_STATS, &seen) < 0)
        return placement_fail(placement, index, "cannot look at it", error);
    if ((seen.stx_mode & S_IFMT) == (entry.mode & S_IFMT) &&
        (S_ISDIR(entry.mode) || (entry.flags & ENTRY_STREAM) ||
         (seen.stx_size == entry.size &&
          llabs(seen.stx_mtime.tv_sec - entry.modified.tv_sec) <= TIME_TOLERANCE_SECONDS)))
        return true;
    error_set(error, "is not what was written");
    return placement_blame(placement, index, error);
}

bool shared_copy_check(struct sink *sink, struct span preamble, struct error *error)
{
    struct placement placement = {0};

    /* Only the host that unpacked an archive knows what was in it. */
    if (sink->setting.request.kind != SINK_TREE)
        return true;

    bool ok = placement_init(&placement, sink, error) &&
              placement_open(&placement, preamble, USE_READ, error) &&
              (!placement.destination.absent || FAIL(error, "there is no such folder"));
    for (uint32_t index = 0; ok && index < manifest_count(&placement.manifest);
         index++, sink->strides++)
        ok = look_at(&placement, index, error);
    placement_free(&placement);
    return ok || FAIL_WITHIN(error, "shares only part of DEST with another host");
}
