/* Copying files that are already on this host, and looking into their holes. */
#pragma once

#include <stdatomic.h>

#include "files/manifest.h"

/* These report like system calls. `strides` grows while they work. */

/* Shares the blocks where the file system can, and copies in the kernel where it can. */
bool copy_range(int from, int to, struct segment range, atomic_uint_least64_t *progress_count);

/* Copies a whole file to a new one, keeping its holes. */
bool copy_file(const char *from, const char *to, atomic_uint_least64_t *progress_count);

/*
 * Finds the first stretch from `start` on where the entry has a hole and the file has anything but
 * zeros. Its length is 0 if there is none.
 */
bool find_data_in_holes(int fd, const struct entry *entry, uint64_t start, struct segment *found,
                        atomic_uint_least64_t *progress_count);

/* Whether the file has only zeros where the entry has holes. False if it cannot be read. */
bool holes_are_blank(const char *path, const struct entry *entry,
                     atomic_uint_least64_t *progress_count);
