/* Reads files from the disk itself, past the page cache, where the file system allows. */
#pragma once

#include "base/wire.h"

/* All zeros is a reader with no file. */
struct direct_reader {
    int fd;
    bool is_open;
    uint8_t *memory;
    size_t capacity;
};

/* Takes over `fd` in place of the reader's file. Returns false, and keeps errno, if that is -1. */
bool direct_use(struct direct_reader *reader, int fd);

/* Gives up to `length` bytes, which last until the next call. Reports a failure in errno. */
bool direct_read(struct direct_reader *reader, uint64_t offset, size_t length, struct span *bytes);
void direct_free(struct direct_reader *reader);
