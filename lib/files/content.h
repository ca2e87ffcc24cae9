/*
 * Copies files that are already on this host, and makes and inspects holes. These functions report
 * a failure in errno, and make `progress_count` grow while they work.
 */
#pragma once

#include <stdatomic.h>

#include "files/manifest.h"

/* What is to become of pages that hold only zeros. */
enum zeros {
    ZEROS_WRITTEN,
    ZEROS_SKIPPED, /* The file has holes there already. It may end before them. */
    ZEROS_PUNCHED, /* They become holes, or are written if the file system makes none. */
};

bool content_write(int fd, struct span bytes, uint64_t offset, enum zeros zeros);

/* Makes a range read as zeros, as ZEROS_PUNCHED does. */
bool content_clear(int fd, struct segment range);

/* Shares the blocks where the file system can, and else copies in the kernel if that works. */
bool content_copy_range(int from, int to, struct segment range, enum zeros zeros,
                        atomic_uint_least64_t *progress_count);

/* Copies a whole file into an empty one, keeping its holes. */
bool content_copy(int from, int to, atomic_uint_least64_t *progress_count);

/*
 * Finds the first range from `start` on where the entry has a hole and the file has anything but
 * zeros. Its length is 0 if there is none.
 */
bool content_find_data_in_holes(int fd, const struct entry *entry, uint64_t start,
                                struct segment *found, atomic_uint_least64_t *progress_count);

/* Returns whether the file is known to hold only zeros wherever the entry has a hole. */
bool content_holes_are_blank(int fd, const struct entry *entry,
                             atomic_uint_least64_t *progress_count);
