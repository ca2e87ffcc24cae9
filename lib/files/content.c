#include "files/content.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/io.h"

#define STRIDE (64 * MIB)
#define CHUNK (64 * KIB)

static ssize_t copy_through_memory(int from, int to, struct segment range)
{
    uint8_t chunk[CHUNK];
    ssize_t count = io_read_at(from, chunk, MIN(range.length, sizeof chunk), range.offset);

    return count <= 0 || io_write_at(to, chunk, (size_t)count, range.offset) ? count : -1;
}

bool copy_range(int from, int to, struct segment range, atomic_uint_least64_t *progress_count)
{
    while (range.length > 0) {
        off_t in = (off_t)range.offset, out = in;
        ssize_t count = copy_file_range(from, &in, to, &out, MIN(range.length, STRIDE), 0);

        /* Not every file system has the call. A real error will show again. */
        if (count <= 0)
            count = copy_through_memory(from, to, range);
        if (count == 0)
            errno = ENODATA;
        if (count <= 0)
            return false;
        range.offset += (uint64_t)count;
        range.length -= (uint64_t)count;
        ++*progress_count;
    }
    return true;
}

static bool copy_data(int from, int to, atomic_uint_least64_t *progress_count)
{
    off_t size = lseek(from, 0, SEEK_END), end = 0;

    for (off_t start; (start = lseek(from, end, SEEK_DATA)) >= 0;) {
        end = lseek(from, start, SEEK_HOLE);
        if (end < 0 ||
            !copy_range(from, to, (struct segment){(uint64_t)start, (uint64_t)(end - start)},
                        progress_count))
            return false;
    }
    return errno == ENXIO && size >= 0 && ftruncate(to, size) == 0;
}

bool copy_file(const char *from_path, const char *to_path, atomic_uint_least64_t *progress_count)
{
    int from = open(from_path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    int to = from < 0 ? -1 : open(to_path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    if (to >= 0 && !copy_data(from, to, progress_count))
        io_close(&to);
    io_close(&from);
    return to >= 0 && close(to) == 0;
}

static bool scan_hole(int fd, uint64_t at, uint64_t end, struct segment *found,
                      atomic_uint_least64_t *progress_count)
{
    uint8_t chunk[CHUNK];

    for (ssize_t count; at < end; at += (uint64_t)count, ++*progress_count) {
        off_t data = lseek(fd, (off_t)at, SEEK_DATA);

        if (data < 0 || (uint64_t)data >= end)
            return data >= 0 || errno == ENXIO;
        at = (uint64_t)data;
        count = io_read_at(fd, chunk, MIN(end - at, sizeof chunk), at);
        if (count <= 0)
            return count == 0;
        if (chunk[0] != 0 || memcmp(chunk, chunk + 1, (size_t)count - 1) != 0) {
            *found = (struct segment){at, (uint64_t)count};
            break;
        }
    }
    return true;
}

bool find_data_in_holes(int fd, const struct entry *entry, uint64_t start, struct segment *found,
                        atomic_uint_least64_t *progress_count)
{
    struct segment data;
    size_t cursor = 0;

    *found = (struct segment){0};
    for (bool more = true; more && found->length == 0;
         start = MAX(start, data.offset + data.length)) {
        more = entry_next_segment(entry, &cursor, &data);
        if (!more)
            data = (struct segment){entry->size, 0};
        if (!scan_hole(fd, start, data.offset, found, progress_count))
            return false;
    }
    return true;
}

bool holes_are_blank(const char *path, const struct entry *entry,
                     atomic_uint_least64_t *progress_count)
{
    struct segment found;

    if (!(entry->flags & ENTRY_SPARSE))
        return true;

    int fd = open(path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    bool blank =
        fd >= 0 && find_data_in_holes(fd, entry, 0, &found, progress_count) && found.length == 0;
    io_close(&fd);
    return blank;
}
