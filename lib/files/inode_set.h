/* A set of files, known by their inode numbers. It is a lookup with no array behind it. */
#pragma once

#include "files/stamp.h"

/* The lookup's hash and its position together stand for the inode. */
static inline bool inode_set_has(const struct lookup *set, const struct stat *status)
{
    uint32_t low_bits;

    for (struct lookup_cursor cursor = lookup_start(set, stamp_of(status).inode);
         lookup_next(&cursor, &low_bits);)
        if (low_bits == (status->st_ino & INT32_MAX))
            return true;
    return false;
}

static inline bool inode_set_add(struct lookup *set, const struct stat *status, struct error *error)
{
    return inode_set_has(set, status) ||
           lookup_add(set, stamp_of(status).inode, (uint32_t)(status->st_ino & INT32_MAX), error);
}
