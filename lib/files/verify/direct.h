/* Reads files from the disk itself, past the page cache, where the file system allows. */
#pragma once

#include "base/wire.h"

/* All zeros to begin with. */
struct direct_reader {
    int fd;
    bool open;
    uint8_t *memory;
    size_t capacity;
};

/* Closes the file before, if any. This and direct_read report like system calls. */
bool direct_open(struct direct_reader *reader, const char *path, int extra_flags);

/* Gives up to `length` bytes, which last until the next call. */
bool direct_read(struct direct_reader *reader, uint64_t offset, size_t length, struct span *bytes);
void direct_free(struct direct_reader *reader);
