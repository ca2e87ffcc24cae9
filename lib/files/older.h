/*
 * An older version of what is being sent, as --copy-dest, --link-dest and --delta-from name one.
 * Files have the same paths in it as in the manifest, except in the cases that the fields describe.
 */
#pragma once

#include "files/manifest.h"

enum {
    OLDER_FOLDERS_MAX = 20
};

struct older {
    int folder;     /* An O_PATH descriptor. */
    bool lacks_top; /* One folder is sent, and this is its older version, not its parent's. */
    char
        file_name[NAME_MAX + 1]; /* One file is sent, and its older version has this name. Or "". */
};

/*
 * Opens `path`, which starts from the folder `at`, and follows links in it. If one file is sent, it
 * may be that file's older version. `lone_name` is the name that DEST gives the file, or "".
 * Reports a failure in errno.
 */
bool older_open(struct older *older, int at, const char *path, const struct manifest *manifest,
                const char *lone_name);

/* Returns where an entry's older version would be, below `folder`. It lasts as long as `path`. */
const char *older_path(const struct older *older, const struct manifest *manifest, uint32_t index,
                       struct path *path);
