#include "files/verify/direct.h"

#include <errno.h>
#include <fcntl.h>

#include "base/io.h"
#include "base/memory.h"

#define DIRECT_ALIGNMENT (4 * KIB)

bool direct_use(struct direct_reader *reader, int fd)
{
    if (reader->is_open)
        io_close(&reader->fd);
    reader->fd = fd;
    reader->is_open = fd >= 0;
    if (reader->is_open) /* A file system that refuses the flag is read through the cache. */
        (void)fcntl(fd, F_SETFL, O_DIRECT);
    return reader->is_open;
}

bool direct_read(struct direct_reader *reader, uint64_t offset, size_t length, struct span *bytes)
{
    size_t skipped = offset % DIRECT_ALIGNMENT;
    size_t whole = number_divide_up(skipped + length, DIRECT_ALIGNMENT) * DIRECT_ALIGNMENT;

    if (whole > reader->capacity) {
        free(reader->memory);
        reader->memory = aligned_alloc(DIRECT_ALIGNMENT, whole);
        reader->capacity = reader->memory ? whole : 0;
        if (!reader->memory)
            return false;
    }

    ssize_t count = io_read_at(reader->fd, reader->memory, whole, offset - skipped);
    /* The device wants a coarser alignment, or the read went on from an odd end of file. */
    if (count < 0 && errno == EINVAL && fcntl(reader->fd, F_SETFL, 0) == 0)
        count = io_read_at(reader->fd, reader->memory, whole, offset - skipped);
    if (count < 0)
        return false;
    *bytes = (struct span){reader->memory + skipped,
                           MIN((size_t)count - MIN((size_t)count, skipped), length)};
    return true;
}

void direct_free(struct direct_reader *reader)
{
    (void)direct_use(reader, -1);
    free(reader->memory);
    *reader = (struct direct_reader){0};
}
