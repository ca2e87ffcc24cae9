#include "files/content.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/falloc.h>
#include <unistd.h>

#include "base/io.h"
#include "base/kernel.h"
#include "base/zeros.h"

#define KERNEL_COPY_MAX (64 * MIB)
#define CHUNK (64 * KIB)

bool content_clear(int fd, struct segment range)
{
    static const uint8_t page[ZEROS_PAGE_SIZE];

    if (fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)range.offset,
                  (off_t)range.length) == 0)
        return true;
    /* Not every file system has the call. A real error will show again. */
    for (uint64_t done = 0; done < range.length; done += sizeof page)
        if (!io_write_at(fd, page, MIN(range.length - done, sizeof page), range.offset + done))
            return false;
    return true;
}

bool content_write(int fd, struct span bytes, uint64_t offset, enum zeros zeros)
{
    if (zeros == ZEROS_WRITTEN)
        return io_write_at(fd, bytes.data, bytes.length, offset);
    for (struct reader rest = reader_over(bytes); rest.left > 0;) {
        struct run run = zeros_next_run(&rest, offset);
        bool ok = !run.is_zeros ? io_write_at(fd, run.bytes.data, run.bytes.length, offset)
                                : zeros == ZEROS_SKIPPED ||
                                      content_clear(fd, (struct segment){offset, run.bytes.length});

        if (!ok)
            return false;
        offset += run.bytes.length;
    }
    return true;
}

static ssize_t copy_through_memory(int from, int to, struct segment range, enum zeros zeros)
{
    uint8_t chunk[CHUNK];
    ssize_t count = io_read_at(from, chunk, MIN(range.length, sizeof chunk), range.offset);

    return count <= 0 || content_write(to, (struct span){chunk, (size_t)count}, range.offset, zeros)
               ? count
               : -1;
}

/* A copy in the kernel would fill the holes in, unless it shares the blocks. */
static ssize_t copy_in_kernel(int from, int to, struct segment range, enum zeros zeros)
{
    size_t length = MIN(range.length, KERNEL_COPY_MAX);

    if (zeros == ZEROS_WRITTEN)
        return kernel_copy_range(from, to, (off_t)range.offset, length);
    return kernel_share_range(from, to, (off_t)range.offset, length) ? (ssize_t)length : -1;
}

bool content_copy_range(int from, int to, struct segment range, enum zeros zeros,
                        atomic_uint_least64_t *progress_count)
{
    while (range.length > 0) {
        ssize_t count = copy_in_kernel(from, to, range, zeros);

        /* Not every kernel or file system has the call. A real error will show again. */
        if (count <= 0)
            count = copy_through_memory(from, to, range, zeros);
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

bool content_copy(int from, int to, atomic_uint_least64_t *progress_count)
{
    off_t size = lseek(from, 0, SEEK_END), end = 0;

    for (off_t start; (start = lseek(from, end, SEEK_DATA)) >= 0;) {
        end = lseek(from, start, SEEK_HOLE);
        if (end < 0 || !content_copy_range(
                           from, to, (struct segment){(uint64_t)start, (uint64_t)(end - start)},
                           ZEROS_WRITTEN, progress_count))
            return false;
    }
    return errno == ENXIO && size >= 0 && ftruncate(to, size) == 0;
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
        if (!zeros_only((struct span){chunk, (size_t)count})) {
            *found = (struct segment){at, (uint64_t)count};
            break;
        }
    }
    return true;
}

bool content_find_data_in_holes(int fd, const struct entry *entry, uint64_t start,
                                struct segment *found, atomic_uint_least64_t *progress_count)
{
    struct segment data;
    size_t cursor = entry_seek_segment(entry, start);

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

bool content_holes_are_blank(int fd, const struct entry *entry,
                             atomic_uint_least64_t *progress_count)
{
    struct segment found;

    return !(entry->flags & ENTRY_SPARSE) ||
           (content_find_data_in_holes(fd, entry, 0, &found, progress_count) && found.length == 0);
}
