/*
 * Reads and writes files on the disk itself, past the page cache, where the file system allows.
 * These functions report a failure in errno.
 */
#pragma once

#include <sys/types.h>

#include "base/wire.h"

/* How a descriptor stands, which only one thread may be using. A new one is DIRECT_OFF. */
enum direct_mode {
    DIRECT_OFF,
    DIRECT_ON,
    DIRECT_REFUSED, /* It is off, and stays so. */
};

/* Returns whether a range is whole pages, so that it shares none with a neighbour. */
bool direct_fits(uint64_t offset, size_t length);

/* Returns whether direct I/O can use memory that begins there. */
bool direct_fits_memory(const void *data);

/* Returns such memory, for free(). */
void *direct_allocate(size_t size);

/* Sets the mode. A file system that refuses direct I/O causes DIRECT_REFUSED, and no failure. */
bool direct_set(int fd, enum direct_mode *mode, enum direct_mode wanted);

/* Works as io_read_at. It reads through the cache if the file system turns down a direct read. */
ssize_t direct_read_at(int fd, enum direct_mode *mode, void *data, size_t length, uint64_t offset);

/* Does the same for any range and any memory, on a descriptor that is DIRECT_OFF and stays so. */
ssize_t direct_read_once(int fd, void *data, size_t length, uint64_t offset);

/* Reads any range past the cache, into memory of its own. All zeros is a reader with no file. */
struct direct_reader {
    int fd;
    bool is_open;
    enum direct_mode mode;
    uint8_t *memory;
    size_t capacity;
};

/* Takes over `fd` in place of the reader's file. Returns false, and keeps errno, if that is -1. */
bool direct_use(struct direct_reader *reader, int fd);

/* Does the same for a file that is to be read through the cache. */
bool direct_use_cached(struct direct_reader *reader, int fd);

/* Gives up to `length` bytes, which last until the next call. */
bool direct_read(struct direct_reader *reader, uint64_t offset, size_t length, struct span *bytes);
void direct_free(struct direct_reader *reader);
