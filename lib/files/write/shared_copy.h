/*
 * Hosts that meet at a lock share the folder DEST, and one of them writes it. Below DEST they can
 * differ only where one has something mounted. So the writer makes a *receipt*, which identifies
 * what it has written at DEST and at each mount point of either host, and the others compare.
 */
#pragma once

#include "files/write/placement.h"

/* On a host that has found another at work: appends its mount points below DEST, as strings. */
bool shared_copy_list_mounts(const struct sink *sink, struct buffer *mounts, struct error *error);

/* On the writer, after the commit: fills the sink's receipt. Without one, only the others fail. */
void shared_copy_describe(struct placement *placement);

/* On the others, in place of all three steps: fails unless this host sees the result. */
bool shared_copy_check(struct sink *sink, struct span preamble, struct span receipt,
                       struct error *error);
