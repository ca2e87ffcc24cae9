/*
 * The list of entries in a file tree. It is kept in its wire form, with an index beside it, so
 * that a million entries stay small and nothing has to be converted before it is sent.
 *
 * Entry 0 is the folder that all lands in. Every other entry comes after its parent, which is a
 * folder, and has a name that is one path component and unique there. So no path in a manifest
 * can leave the tree or lead through a link.
 */
#pragma once

#include <limits.h>
#include <sys/stat.h>

#include "base/lookup.h"
#include "base/memory.h"

#define ROOT_ENTRY 0U
#define NO_ENTRY UINT32_MAX
#define MANIFEST_SIZE_MAX ((size_t)UINT32_MAX)

enum {
    MANIFEST_ENTRIES_MAX = 32 * 1000 * 1000,
    MANIFEST_PATH_MAX = 3700, /* leaves room under PATH_MAX for DEST's name and a hidden one */
};

enum entry_flag {
    ENTRY_IMPLIED = 1, /* it has no metadata of its own */
    ENTRY_SPARSE = 2,  /* only `segments` hold data */
    ENTRY_STREAM = 4,  /* its size is known only at the end */
    ENTRY_LONE = 8,    /* the only source, and no folder: DEST may be its new name */
};

/* The strings and spans point into the manifest, and last until it changes. */
struct entry {
    uint32_t parent;
    uint32_t same_as; /* the earlier entry that this is a hard link to, or NO_ENTRY */
    uint32_t mode;
    uint32_t uid;
    uint32_t gid;
    uint8_t flags;
    struct timespec modified;
    uint64_t size; /* of a device: its number */
    const char *name;
    const char *target;     /* of a symbolic link, else "" */
    struct span attributes; /* extended, ACLs among them: a string and a blob each */
    struct span segments;   /* offset and length, 64 bits each, in rising order */
};

struct segment {
    uint64_t offset;
    uint64_t length;
};

struct manifest_slot {
    uint32_t offset;
    uint16_t path_length;
};

/* All zeros is an empty manifest. */
struct manifest {
    struct buffer bytes;
    ARRAY(struct manifest_slot) entries;
    struct lookup names;
};

struct path {
    char storage[PATH_MAX];
    char *text; /* within `storage`, which is filled from the end */
};

void manifest_free(struct manifest *manifest);

/* The entry must not point into the manifest. */
bool manifest_add(struct manifest *manifest, const struct entry *entry, struct error *error);

/* Replaces an entry with one of the same name. Afterwards `bytes` can no longer be sent. */
bool manifest_replace(struct manifest *manifest, uint32_t index, const struct entry *entry,
                      struct error *error);

/* Checks and indexes received bytes, which must outlive the manifest. */
bool manifest_decode(struct manifest *manifest, struct span bytes, struct error *error);

static inline uint32_t manifest_count(const struct manifest *manifest)
{
    return (uint32_t)manifest->entries.count;
}

struct entry manifest_get(const struct manifest *manifest, uint32_t index);

/* NO_ENTRY if the folder has no such name. */
uint32_t manifest_find(const struct manifest *manifest, uint32_t parent, const char *name);

/* The same for a path from the root, which it cuts up. "" is the root. */
uint32_t manifest_find_path(const struct manifest *manifest, char *path);

/* The entry's path from the root, which itself is ".". */
const char *manifest_path(const struct manifest *manifest, uint32_t index, struct path *path);

void path_clear(struct path *path);
void path_prepend(struct path *path, const char *component);

void segment_put(struct buffer *buffer, struct segment segment);
struct segment segment_get(struct reader *reader);

/* Whether the entry is a file whose bytes travel in blocks. */
static inline bool entry_has_content(const struct entry *entry)
{
    return S_ISREG(entry->mode) && entry->same_as == NO_ENTRY;
}

/* Gives the parts of a file that hold data, one by one. `*cursor` starts at 0. */
bool entry_next_segment(const struct entry *entry, size_t *cursor, struct segment *segment);
uint64_t entry_data_size(const struct entry *entry);

/* "a file", "a folder", ... */
const char *manifest_kind_name(uint32_t mode);
