/* Reads and writes that do not stop short, and small operations on files and descriptors. */
#pragma once

#include <sys/types.h>

#include "base/wire.h"

/*
 * io_read_at, io_write_at and io_write_all report a failure in errno, since only the caller knows
 * the file's name. io_read_at stops short only at the end of the file. io_write_all waits even if
 * `fd` is non-blocking.
 */
ssize_t io_read_at(int fd, void *data, size_t length, uint64_t offset);
bool io_write_at(int fd, const void *data, size_t length, uint64_t offset);
bool io_write_all(int fd, const void *data, size_t length);

/*
 * Closes `*fd` unless it is -1, and sets it to -1. It keeps errno and ignores a failure, so it is
 * only for descriptors with no data to lose.
 */
void io_close(int *fd);

bool io_set_nonblocking(int fd, struct error *error);

/* Returns whether bytes wait to be read from a pipe. `fd` may be -1. */
bool io_has_unread(int fd);

/* Returns "standard input" for "-", and otherwise the path. */
const char *io_input_name(const char *path);

typedef bool piece_visitor(void *context, struct span piece, struct error *error);

/*
 * Calls `visit` with the bytes of the file, or of standard input for "-", as they are read. Refuses
 * more than `limit`, at once if the size is known. Every error names the file.
 */
bool io_read_pieces(const char *path, size_t limit, piece_visitor *visit, void *context,
                    struct error *error);

/* Reads a file as io_read_pieces does, and appends its bytes to `contents`. */
bool io_read_file(const char *path, size_t limit, struct buffer *contents, struct error *error);

/* Maps a whole file for reading. It never blocks on a FIFO, and reports a failure in errno. */
bool io_map_file(const char *path, struct span *mapping);
void io_unmap_file(struct span mapping);

/* Replaces the file at `path`, or writes into it if it is a device or a pipe. */
bool io_write_file(const char *path, struct span contents, struct error *error);

/* Creates the folder and its missing parents. */
bool io_make_folders(const char *path, struct error *error);

/*
 * Opens a nameless file in memory, which /proc shows under `name`. Before Linux 3.17 it is in
 * /dev/shm, or in another folder if that will not do. Returns -1 on failure.
 */
int io_open_memory_file(const char *name, bool is_program, struct error *error);

/*
 * Opens a nameless file in the first of $TMPDIR, /var/tmp and /tmp that has `size` bytes free, or
 * else in memory. Returns -1 on failure.
 */
int io_open_scratch_file(uint64_t size, struct error *error);

/* Returns whether any path matches the glob pattern. */
bool io_any_path_matches(const char *pattern);
