/*
 * A stamp is a small digest of a file's status, by which a job notices that a file it relies on has
 * changed. Size and modification time are not enough for that, since `cp -p` keeps both.
 */
#pragma once

#include <endian.h>
#include <sys/stat.h>

#include "base/lookup.h"

struct stamp {
    uint32_t outline; /* A hash of the kind, the size, and the modification time's second. */
    uint32_t inode;   /* A hash of the inode number. */
    uint32_t times;   /* A hash of the change time, and the modification time's nanoseconds. */
};

enum stamp_difference {
    STAMP_SAME,

    /*
     * Only the content can tell. A write changes the change time, but so do a new hard link and a
     * recall from tape, and some file systems renumber their inodes or forget nanoseconds.
     */
    STAMP_TOUCHED,
    STAMP_CHANGED,
};

static inline uint32_t stamp_digest(uint64_t first, uint64_t second, uint64_t third)
{
    const uint64_t facts[] = {htole64(first), htole64(second), htole64(third)};

    return lookup_hash((struct span){(const uint8_t *)facts, sizeof facts}, 0);
}

static inline struct stamp stamp_of(const struct stat *status)
{
    return (struct stamp){
        .outline = stamp_digest(status->st_mode & S_IFMT,
                                S_ISREG(status->st_mode) ? (uint64_t)status->st_size : 0,
                                (uint64_t)status->st_mtim.tv_sec),
        .inode = stamp_digest(status->st_ino, 0, 0),
        .times = stamp_digest((uint64_t)status->st_mtim.tv_nsec, (uint64_t)status->st_ctim.tv_sec,
                              (uint64_t)status->st_ctim.tv_nsec),
    };
}

static inline enum stamp_difference stamp_compare(struct stamp before, struct stamp now)
{
    bool other_inode = before.inode != now.inode, other_times = before.times != now.times;

    if (before.outline != now.outline || (other_inode && other_times))
        return STAMP_CHANGED;
    return other_inode || other_times ? STAMP_TOUCHED : STAMP_SAME;
}
