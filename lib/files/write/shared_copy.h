/*
 * Hosts that meet at a lock share the folder DEST, and one of them writes it. Below DEST they can
 * differ only where one has something mounted. So the writer makes a *receipt*, which identifies
 * what it has written at DEST and at each mount point of either host, and the others compare.
 */
#pragma once

#include "files/write/placement.h"

/*
 * Call it when `prepare` has failed. If the cause is that another host of the job writes DEST, this
 * sets the sink's `writer` and `mounts`. It returns false.
 */
bool shared_copy_detect(struct placement *placement, struct error *error);

/* Fills the sink's receipt, on the writer after the commit. If it cannot, only the others fail. */
void shared_copy_describe(struct placement *placement);
