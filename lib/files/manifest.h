/*
 * The list of entries in a file tree. It is kept in its wire form, with an index beside it, so
 * that a million entries stay small and nothing has to be converted before it is sent.
 *
 * Entry 0 is the root, the folder that holds all the rest. Every other entry comes after its
 * parent, which is a folder, and has a name that is one path component and unique there. So no path
 * in a manifest can leave the tree or lead through a link.
 */
#pragma once

#include <sys/stat.h>

#include "base/lookup.h"
#include "base/memory.h"
#include "files/path.h"
#include "files/published.h"

#define ROOT_ENTRY 0U
#define NO_ENTRY UINT32_MAX
#define NO_OWNER UINT32_MAX /* As a user or a group, it means what -1 does to chown. */
#define MANIFEST_SIZE_MAX ((size_t)UINT32_MAX)

enum {
    MANIFEST_ENTRIES_MAX = 32 * 1000 * 1000,
    MANIFEST_PATH_MAX =
        3700, /* This leaves room under PATH_MAX for the name of DEST and a hidden one. */
};

enum entry_flag {
    ENTRY_IMPLIED = 1, /* It has no metadata of its own. */
    ENTRY_SPARSE = 2,  /* Only its `segments` hold data, and the rest is holes. */
    ENTRY_STREAM = 4,  /* Its size is known only at the end. */
    ENTRY_LONE = 8,    /* It is the only source and no folder, so DEST may be its new name. */
    ENTRY_NEW_BLOCK =
        16, /* It shares no block with the file before it, which has another origin. */
    ENTRY_PARTLY_LISTED = 32, /* It is a folder that may hold more than the manifest has. */
    ENTRY_CONTENTS = 64, /* It is a root that is implied, and yet stands for the whole of DEST. */
};

/* The strings and spans point into the manifest, and last until it changes. */
struct entry {
    uint32_t parent;
    uint32_t same_as; /* The earlier entry that this is a hard link to, or NO_ENTRY. */
    uint32_t mode;
    uint32_t uid;
    uint32_t gid;
    uint8_t flags;
    struct timespec modified;
    uint64_t size; /* A file's size in bytes, or a device's number. */
    const char *name;
    const char *target;     /* The target of a symbolic link, or else "". */
    struct span attributes; /* Extended attributes and ACLs: a string and a blob each. */
    struct span segments;   /* As segment_put writes them, in rising order. */
    struct span published;  /* As published_put writes it. Only a file of a download has it. */
};

/* A range of bytes in a file. */
struct segment {
    uint64_t offset;
    uint64_t length;
};

/* What the index keeps for each entry. */
struct manifest_record {
    uint32_t offset;      /* Where its wire form begins in the manifest's bytes. */
    uint16_t path_length; /* The length of its path from the root. */
};

/* All zeros is an empty manifest. */
struct manifest {
    struct buffer bytes; /* The wire form. */
    ARRAY(struct manifest_record) entries;
    struct lookup names; /* It finds an entry by its parent and its name. */
};

void manifest_free(struct manifest *manifest);

/* Checks the entry and appends it. Its strings and spans must not point into the manifest. */
bool manifest_add(struct manifest *manifest, const struct entry *entry, struct error *error);

/*
 * Replaces an entry with one of the same parent and name, which must not point into the manifest.
 * The old wire form stays in `bytes`, so those can no longer be sent.
 */
bool manifest_replace(struct manifest *manifest, uint32_t index, const struct entry *entry,
                      struct error *error);

/* Takes flags from an entry, in place. */
void manifest_clear_flags(struct manifest *manifest, uint32_t index, uint8_t flags);

/* Checks and indexes received bytes, which must outlive the manifest. */
bool manifest_decode(struct manifest *manifest, struct span bytes, struct error *error);

static inline uint32_t manifest_count(const struct manifest *manifest)
{
    return (uint32_t)manifest->entries.count;
}

struct entry manifest_get(const struct manifest *manifest, uint32_t index);

/* Returns all zeros for an entry that is no file of a download. */
struct published manifest_get_published(const struct manifest *manifest, uint32_t index);

/* Returns whether the root stands for the whole of DEST, and not just for some names in it. */
bool manifest_sends_root(const struct manifest *manifest);

/* Returns the only entry in the root, or NO_ENTRY if there are more, or the root itself is sent. */
uint32_t manifest_find_only_top(const struct manifest *manifest);

/* Returns the entry of that name in the folder `parent`, or NO_ENTRY. */
uint32_t manifest_find(const struct manifest *manifest, uint32_t parent, const char *name);

/* Returns the entry at a path from the root, or NO_ENTRY. "" is the root. It overwrites `path`. */
uint32_t manifest_find_path(const struct manifest *manifest, char *path);

/* Returns the entry's path from the root, which it builds in `path`. The root's own is ".". */
const char *manifest_path(const struct manifest *manifest, uint32_t index, struct path *path);

void segment_put(struct buffer *buffer, struct segment segment);
struct segment segment_get(struct reader *reader);

/* Returns a folder that has no metadata of its own. */
struct entry entry_implied_folder(uint32_t parent, const char *name);

/* Whether the entry is a file whose bytes travel in blocks. */
static inline bool entry_has_content(const struct entry *entry)
{
    return S_ISREG(entry->mode) && entry->same_as == NO_ENTRY;
}

/* Gives the parts of a file that hold data, one by one. `*cursor` starts at 0. */
bool entry_next_segment(const struct entry *entry, size_t *cursor, struct segment *segment);

/* Returns the cursor from which that gives the first segment that ends after `offset`. */
size_t entry_seek_segment(const struct entry *entry, uint64_t offset);

/* Returns the number of bytes that travel for the entry, which leaves out holes. */
uint64_t entry_data_size(const struct entry *entry);

/* Names the kind of file for a message: "a file", "a folder", "a symbolic link" and so on. */
const char *manifest_kind_name(uint32_t mode);
