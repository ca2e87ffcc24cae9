/* Finds runs of zeros, which need neither cross the network nor take room on a disk. */
#pragma once

#include "base/wire.h"

enum {
    ZEROS_PAGE_SIZE = 4096 /* File systems make no smaller holes. */
};

struct run {
    struct span bytes;
    bool is_zeros;
};

/* Returns whether every byte is zero. */
bool zeros_only(struct span bytes);

/*
 * Reads pages from `rest` for as long as all of them hold only zeros, or none does. `offset` is the
 * place of its first byte in a file, so the first and the last page may be only parts of one.
 */
struct run zeros_next_run(struct reader *rest, uint64_t offset);

/* Returns how many of the bytes are zero. */
size_t zeros_count(struct span bytes);
