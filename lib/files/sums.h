/* Checksum files, as xxh128sum, sha256sum and their like write and read them. */
#pragma once

#include <stdatomic.h>

#include "base/hasher.h"
#include "files/tree.h"

/* One line of a checksum file. */
struct sum {
    enum hash_kind kind;
    bool is_guessed; /* the line names no hash, so `kind` is the first with that many digits */
    struct hash hash;
    const char *path;
};

void sum_put(struct buffer *list, const struct sum *sum);
struct sum sum_get(struct reader *list);

/* Appends a file's lines to `list`, by sum_put. A bad line is named by its number. */
bool sums_read(const char *path, struct buffer *list, struct error *error);

/* The same for text in memory, which it cuts up. */
bool sums_parse(char *text, struct buffer *list, struct error *error);

/* SHA-256 if the last component of `path` contains "sha256" in any letter case. */
enum hash_kind sums_kind_for(const char *path);

/* Fails if the tree has a name that this kind of file cannot hold. */
bool sums_check_names(const struct tree *tree, enum hash_kind kind, struct error *error);

/* Hashes every file of the tree into `list`. Gives up when `*stop` becomes true. */
bool sums_of_tree(const struct tree *tree, enum hash_kind kind, const atomic_bool *stop,
                  atomic_uint_least64_t *progress_count, struct buffer *list, struct error *error);

/* Writes `list` as a checksum file. Unless `only_name` is "", it replaces the paths. */
bool sums_write(const char *path, struct span list, const char *only_name, struct error *error);
