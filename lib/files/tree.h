/* The files to be sent: their manifest, and where each is on this host. */
#pragma once

#include "files/ignore.h"
#include "files/manifest.h"
#include "files/shortlist.h"
#include "files/stamp.h"
#include "payload/omissions.h"

struct walk_options {
    const struct ignore *ignore;
    bool follow_links;
    bool bytes_only;        /* The one file is sent as plain bytes, and hosts get no manifest. */
    bool lists_unreadable;  /* A file that cannot be opened is listed all the same. */
    bool expects_leftovers; /* The tree is a DEST, so the hidden names of pushes need no warning. */
    atomic_uint_least64_t *progress_count; /* It grows with each entry. It may be NULL. */
    const struct shortlist *shortlist;     /* If this is given, nothing else is taken. */
};

/*
 * Where one SOURCE argument lies. The entries from `first_entry` up to the next prefix's are on
 * this host at `text` followed by their path in the manifest.
 */
struct disk_prefix {
    uint32_t first_entry;
    char *text;
};

/* All zeros is an empty tree. */
struct tree {
    struct manifest manifest;
    ARRAY(struct disk_prefix) prefixes;
    ARRAY(struct stamp) stamps; /* For each entry, its status at the time of the walk. */
    struct buffer source_ids;   /* As source_ids_put writes them. */
    const char
        *delta_from; /* The path of the older version that differences are made from, or NULL. */
    uint64_t data_bytes; /* The bytes that travel in blocks. */
    bool has_remote;     /* A file is on a file system that is not known to be local. */
    bool allows_growth;  /* A file may be appended to, and is then sent as far as it was listed. */
    struct omissions omissions;
    uint64_t escaping_symlinks; /* The number of symbolic links that point out of what is sent. */
    char *first_escaping_symlink;
};

/*
 * Fills the tree from SOURCE arguments, by rsync's rules. Changes the working folder for moments,
 * so no other thread may be using relative paths.
 */
bool tree_walk(struct tree *tree, const char *const *sources, size_t count,
               const struct walk_options *options, struct error *error);

/*
 * Does the same for the names that file_list_add has put in `list`, which start from `folder`. The
 * folders on the way to each are taken too. Unless `recursive`, a listed folder stands only for
 * itself or, with a slash, also for the names right inside it.
 */
bool tree_walk_list(struct tree *tree, const char *folder, struct span list, bool recursive,
                    const struct walk_options *options, struct error *error);

/*
 * Puts the entries in an order that depends only on their names, so that equal trees on two hosts
 * get equal manifests. The sources' ids no longer fit then, and are dropped.
 */
bool tree_sort(struct tree *tree, struct error *error);

/*
 * These carry a tree to a host that has its manifest and sees the same files: where each is, by an
 * absolute path, and its stamp. tree_get_locations needs the manifest to be in `tree`, and `bytes`
 * to last.
 */
bool tree_put_locations(const struct tree *tree, struct buffer *buffer, struct error *error);
bool tree_get_locations(struct tree *tree, struct span bytes, struct error *error);

/* Makes a tree of one file whose content is a stream. One named "-" needs DEST to name it. */
bool tree_of_stream(struct tree *tree, const char *name, struct error *error);

void tree_free(struct tree *tree);

/*
 * Returns where an entry is on this host, or "" if memory runs out. The text replaces the contents
 * of `path`.
 */
const char *tree_source_path(const struct tree *tree, uint32_t index, struct buffer *path);

/* Returns the text that is put before an entry's path to find it on this host. */
const char *tree_prefix_of(const struct tree *tree, uint32_t index);

/* Returns that of the entries which are added next. */
static inline const char *tree_last_prefix(const struct tree *tree)
{
    return tree->prefixes.items[tree->prefixes.count - 1].text;
}

/* Records where the entries from `first_entry` on lie. */
bool tree_add_prefix(struct tree *tree, uint32_t first_entry, const char *text,
                     struct error *error);

/* Returns how many threads should go through the files, if `threads` may be kept busy. */
unsigned tree_threads(const struct tree *tree, unsigned threads);

/* Opens an entry for reading, and leaves its path in `path`. Reports a failure in errno. */
int tree_open(const struct tree *tree, uint32_t index, struct buffer *path);

/* Records errno as the reason why the file at such a path cannot be read, and returns false. */
bool tree_fail_to_read(struct buffer *path, struct error *error);

/* Returns whether `status` is that of the listed file, which is longer now and is allowed to be. */
bool tree_has_grown(const struct tree *tree, uint32_t index, const struct stat *status);

/* Fails, naming the file, if `status` shows for certain that it has changed since the walk. */
bool tree_check_unchanged(const struct tree *tree, uint32_t index, const struct stat *status,
                          struct error *error);
