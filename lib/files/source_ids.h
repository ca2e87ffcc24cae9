/*
 * Lets a host recognise the job's sources, so that it never changes them. A host sees them if it is
 * the launcher's machine, or shares a file system with it.
 *
 * The launcher lists the SOURCE arguments, every folder in them, since one may be mounted
 * elsewhere, and under -L what links lead to. A host comes to any other file through its folder.
 */
#pragma once

#include "files/file_id.h"
#include "files/manifest.h"

struct source_id {
    struct file_id file;
    uint32_t entry;   /* The entry that it is sent as, or NO_ENTRY. */
    time_t listed_at; /* When it was listed, by the launcher's clock. */
};

/* All zeros is an empty list. Free `list.items`. */
struct source_ids {
    ARRAY(struct source_id) list; /* Sorted by inode number. */
};

enum source_match {
    SOURCE_NONE,
    SOURCE_OWN,   /* It is the very thing that the entry was made from. */
    SOURCE_OTHER, /* It is another of the sources. */
};

/*
 * On the launcher, appends the id of `path` in its wire form. With `follow`, a link is followed by
 * the id of its target. `id` gets the last one that was appended.
 */
bool source_ids_put(struct buffer *wire, const char *path, bool follow, uint32_t entry,
                    struct file_id *id, struct error *error);
bool source_ids_put_known(struct buffer *wire, const struct file_id *id, uint32_t entry,
                          struct error *error);

bool source_ids_decode(struct source_ids *ids, struct span wire, struct error *error);

/*
 * Tells whether `path` in `folder`, which is not followed, is a source. `status` is its status, and
 * `entry` is what would be written there, or NO_ENTRY.
 */
enum source_match source_ids_match(const struct source_ids *ids, int folder, const char *path,
                                   const struct stat *status, uint32_t entry);
