/*
 * A *donor* is a file on this host that may hold an entry's content under another path: in a folder
 * of --copy-dest or --link-dest, or where it was before it was moved. Donors are only read or
 * linked, and the checksums decide what is taken from them.
 *
 * An entry's old *versions* are numbered. Version 0 is what its final name holds, and its donors
 * follow.
 */
#pragma once

#include "files/older.h"
#include "files/stamp.h"
#include "files/write/beneath.h"
#include "payload/sink.h"

enum {
    OWN_VERSION = 0,
    DONORS_MAX = OLD_VERSIONS_MAX - 1, /* This is for one entry. */
    IN_DEST = OLDER_FOLDERS_MAX, /* It stands for the base, in place of an older folder's number. */
};

struct older_folder {
    struct older older; /* Its descriptor belongs to `base`. */
    struct beneath base;
    const char *shown; /* Its path, as the user gave it. */
    struct stat status;
    struct stat named; /* The status of the last name in its path, which may be a link. */
    bool links;
};

struct donor {
    size_t path; /* Where its path below its folder begins in `paths`. */
    struct stamp stamp;
    uint32_t next;  /* The position of the entry's next donor, if it has one. */
    uint8_t folder; /* The number of an older folder, or IN_DEST. */
};

/* All zeros is a set with no donors. */
struct donors {
    struct older_folder *folders;
    uint8_t folder_count;
    ARRAY(struct donor) list;
    uint32_t *firsts;     /* For each entry that has donors, the position of the first. */
    struct buffer paths;  /* Strings. */
    struct lookup linked; /* The inode numbers of the donors that some entry may be linked to. */
};
