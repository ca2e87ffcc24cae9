/* Checks and makes free space on the file systems that a job writes to. */
#pragma once

#include "files/write/placement.h"

/* The room that one file system must have, and an old folder on it. */
struct need {
    uint32_t folder;
    uint64_t bytes;
    uint64_t
        rebuilt_bytes; /* Those among them of files that have old versions to share blocks with. */
    bool could_be_in_place;
};

/* Fails unless the file system has that much free, or can be made to have. */
bool room_check(struct placement *placement, const struct need *need, struct error *error);

/*
 * Call it after a write has failed, on any thread. If errno says that the disk is full, it removes
 * what interrupted pushes of other names have left in the folders that this job writes to. Those
 * are otherwise kept, so that the pushes can resume. Returns whether the write is worth another
 * try, and keeps errno.
 */
bool room_make(struct placement *placement);
