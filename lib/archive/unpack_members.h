/* The part of unpacking that is the same for all formats: from libarchive's members to entries. */
#pragma once

#include <archive.h>

#include "archive/unpack.h"

/*
 * Reads an open archive up to its last member into the target, whose manifest holds only the root.
 * `new_folder_mode` is what a folder gets there that is made with all permissions.
 */
bool unpack_members(const struct unpack_target *target, struct archive *archive,
                    mode_t new_folder_mode, struct error *error);

/* `family` is ARCHIVE_FORMAT_TAR or one of its like. */
static inline bool is_format(struct archive *archive, int family)
{
    return (archive_format(archive) & ARCHIVE_FORMAT_BASE_MASK) == family;
}
