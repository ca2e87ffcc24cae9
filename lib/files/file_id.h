/* Lets two hosts tell whether they are looking at one and the same file or folder. */
#pragma once

#include <sys/stat.h>

#include "base/wire.h"

struct file_id {
    uint64_t kernel; /* A hash of the boot id. */
    uint64_t device;
    uint64_t inode;
    struct timespec changed;
    uint32_t kind;     /* The S_IFMT bits of its mode. */
    uint32_t name;     /* A hash of its real name, without the folder. */
    uint64_t capacity; /* The size of its file system. */
    bool is_local;     /* No other kernel can mount its file system. */
};

/* Asks a network file system afresh, and reports a failure in errno. */
bool file_id_read(int folder, const char *path, bool follow, struct file_id *id);

/* Returns the id of another file on the file system of `neighbour`, with no system call. */
struct file_id file_id_beside(const struct file_id *neighbour, const char *name,
                              const struct stat *status);

enum file_id_match {
    FILE_ID_OTHER,

    /*
     * The inode numbers agree, and one of the two is on a file system that other hosts may mount.
     * Device numbers mean nothing then, so the caller needs more evidence.
     */
    FILE_ID_PERHAPS,
    FILE_ID_SAME,
};

enum file_id_match file_id_compare(const struct file_id *left, const struct file_id *right);

void file_id_put(struct buffer *buffer, const struct file_id *id);
struct file_id file_id_get(struct reader *reader);
