/* The state that tree_walk.c, which has libarchive find files, shares with walk_add.c, which
 * records them. */
#pragma once

#include "files/file_id.h"
#include "files/import.h"
#include "files/tree.h"

/* How much of a folder is taken with it. */
enum walk_depth {
    DEPTH_ALL,
    DEPTH_ONE_LEVEL,
    DEPTH_NONE,
    DEPTH_ON_THE_WAY, /* None, and the folder is taken only because a listed name lies in it. */
};

/* The first entry that was found for a file with several hard links. */
struct first_link {
    uint64_t device;
    uint64_t inode;
    uint32_t entry;
};

struct walk {
    struct tree *tree;
    const struct walk_options *options;
    struct importer importer;
    bool lone;     /* There is one source, and it is sent under its own name. */
    bool has_list; /* The names come from a list, which may repeat them. */
    ARRAY(struct first_link) first_links;
    struct lookup link_index;          /* It finds a first link by its device and inode. */
    struct buffer parent_path;         /* The path of the folder that was looked up last. */
    uint32_t parent;                   /* The entry at `parent_path`. */
    struct file_id last_id;            /* The last id that the file system was asked for. */
    struct buffer unsearchable_folder; /* The last folder that may be listed but not entered. */
    dev_t local_device;                /* The last device that was found to be local, or 0. */

    /* These describe the SOURCE argument or the listed name that is being walked. */
    enum walk_depth depth;
    const char *source;
    char *resolved_source; /* Its path without links if it is a folder, or else NULL. */
    struct archive *disk;
    bool sends_contents;  /* It stands for what a folder holds, and not for the folder. */
    bool follows_source;  /* It is followed if it is a link. */
    bool enters_folder;   /* If what was found last is a folder, its names come too. */
    bool source_found;    /* libarchive has given its own entry, which comes first. */
    size_t prefix_length; /* How much of each of libarchive's paths the manifest leaves out. */
};

static inline const char *walk_path_of(const struct walk *walk, struct archive_entry *found)
{
    const char *path = archive_entry_pathname(found);

    return strlen(path) < walk->prefix_length ? "" : path + walk->prefix_length;
}

/* Adds what libarchive has found to the tree. The error does not name it. */
bool walk_add_found(struct walk *walk, struct archive_entry *found, struct error *error);

/* Makes the folder that listed names start from one of the sources, with all in it. */
bool walk_add_list_folder(struct walk *walk, const char *folder, struct error *error);

/* Adds the root. `found` gives it its metadata, or is NULL. */
bool walk_add_root(struct walk *walk, struct archive_entry *found, struct error *error);
