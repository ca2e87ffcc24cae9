/* The part of unpacking that all formats share: libarchive's members become entries and files. */
#pragma once

#include "archive/unpack.h"
#include "files/import.h"

#define KNOWN_FORMATS \
    "a tar, zip or cpio, plain or under gzip, zstd, xz, lzma, bzip2, lz4, lzip or compress"

struct unpacker {
    struct unpack_target target;
    struct archive *archive;
    mode_t new_folder_mode; /* The mode that a folder gets in the target, if all is asked for. */

    /* The fields below belong to unpack_members, and start as zeros. */
    struct importer importer;
    struct buffer content; /* The bytes of a small file, as far as they have been read. */
    bool warned_of_absolute;

    /*
     * For each entry, a number that it shares with its hard links. Files need none, since their
     * links are made in the spool. The array grows only as far as it is needed.
     */
    ARRAY(uint32_t) link_groups;
    uint32_t link_group_count;
};

/* Reads every member of the open archive into the target, whose manifest holds only the root. */
bool unpack_members(struct unpacker *self, struct error *error);

/* `family` is a base format of libarchive, such as ARCHIVE_FORMAT_TAR. */
static inline bool unpacker_has_format(const struct unpacker *self, int family)
{
    return (archive_format(self->archive) & ARCHIVE_FORMAT_BASE_MASK) == family;
}
