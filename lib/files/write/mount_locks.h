/*
 * Hosts that each have a DEST of their own may still mount one file system inside it. So a job
 * locks each mount that it writes to. Those hosts then write it in turn, and all but the first find
 * it up to date.
 */
#pragma once

#include "files/write/placement.h"

/* Waits for other hosts of the job however long they take, and for other jobs as long as it may. */
bool mount_locks_take(struct placement *placement, struct error *error);

/* Releases the lock on the file system that is mounted at an entry, if there is one. */
void mount_locks_release(struct placement *placement, uint32_t index);
