/* Free space on the file systems that a job writes to. */
#pragma once

#include "payload/placement.h"

/*
 * Fails unless the file system of an old folder entry has `bytes` free. If it has not, it first
 * tries room_make.
 */
bool room_check(struct placement *placement, uint32_t folder, uint64_t bytes, struct error *error);

/*
 * Removes what interrupted pushes of other names have left in the folders that this job writes to.
 * They are otherwise kept, so that those pushes can resume. Tells whether it removed anything.
 */
bool room_make(struct placement *placement);
