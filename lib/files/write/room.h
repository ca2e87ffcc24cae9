/* Checks and makes free space on the file systems that a job writes to. */
#pragma once

#include "files/write/placement.h"

/* Fails unless the file system of an old folder entry has `bytes` free, or can be made to have. */
bool room_check(struct placement *placement, uint32_t folder, uint64_t bytes, struct error *error);

/*
 * Call it after a write has failed, on any thread. If errno says that the disk is full, it removes
 * what interrupted pushes of other names have left in the folders that this job writes to. Those
 * are otherwise kept, so that the pushes can resume. Returns whether the write is worth another
 * try, and keeps errno.
 */
bool room_make(struct placement *placement);
