/*
 * Reads a tar, zip or cpio into a manifest, and the content of its files into a spool. No name from
 * the archive is used as a path here, and the manifest refuses any that would leave the tree.
 *
 * The entries get the modes and owners that GNU tar or unzip would give them for this user.
 */
#pragma once

#include "archive/lookahead.h"
#include "archive/spool.h"
#include "files/ignore.h"
#include "files/manifest.h"
#include "payload/omissions.h"

enum {
    TAR_RECORD_SIZE = 512,
    TAR_END_MARKER_SIZE = 2 * TAR_RECORD_SIZE,
};

struct unpack_target {
    int folder;                /* The folder of the spool. Temporary names may be left in it too. */
    struct spool *spool;       /* An empty spool. */
    struct manifest *manifest; /* An empty manifest. */
    const struct ignore *ignore;
    struct omissions *omissions;
    struct buffer *warnings;               /* Strings. */
    atomic_uint_least64_t *progress_count; /* It grows while there is progress. */
};

/*
 * Succeeds only if the archive was whole and undamaged to its last byte, and all its files are
 * written. Either way, it calls spool_finish.
 */
bool unpack_archive(const struct unpack_target *target, byte_reader *read_bytes, void *context,
                    struct error *error);
