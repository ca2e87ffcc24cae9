/*
 * Reads a tar, zip or cpio into a manifest, and the content of its files into one flat folder,
 * each under its entry's number. No name from the archive is used as a path here, and the manifest
 * refuses any that would leave the tree.
 *
 * The entries get the modes and owners that GNU tar or unzip would give them for this user.
 */
#pragma once

#include "archive/lookahead.h"
#include "base/format.h"
#include "files/ignore.h"
#include "files/manifest.h"
#include "payload/omissions.h"

struct unpack_target {
    int folder;                /* empty; it may be left with other names than the numbers */
    struct manifest *manifest; /* empty */
    const struct ignore *ignore;
    struct omissions *omissions;
    struct buffer *warnings;               /* strings */
    atomic_uint_least64_t *progress_count; /* grows while there is progress */

    /* After a failed write: whether it has made room for another try. It may be NULL. */
    bool (*make_room)(void *context);
    void *context;
};

/* Succeeds only if the archive was whole and undamaged to its last byte. */
bool unpack_archive(const struct unpack_target *target, byte_supplier *supply, void *context,
                    struct error *error);

struct phrase unpacked_name(uint32_t index);
