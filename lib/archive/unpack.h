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
    int folder;                /* An empty folder. Temporary names may be left in it too. */
    struct manifest *manifest; /* An empty manifest. */
    const struct ignore *ignore;
    struct omissions *omissions;
    struct buffer *warnings;               /* Strings. */
    atomic_uint_least64_t *progress_count; /* It grows while there is progress. */

    /*
     * Comes after a failed write, and returns whether it has made room to try again. May be NULL.
     */
    bool (*make_room)(void *context);
    void *context;
};

/* Succeeds only if the archive was whole and undamaged to its last byte. */
bool unpack_archive(const struct unpack_target *target, byte_reader *read_bytes, void *context,
                    struct error *error);

/* Returns the name, in the target's folder, of the file that holds an entry's content. */
struct phrase unpack_file_name(uint32_t index);
