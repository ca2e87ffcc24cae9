#include "files/direct.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/io.h"
#include "base/memory.h"
#include "relay/block_io.h"

bool direct_fits(uint64_t offset, size_t length)
{
    return (offset | length) % (uint64_t)MAX(getpagesize(), BLOCK_ALIGNMENT) == 0;
}

bool direct_fits_memory(const void *data)
{
    return (uintptr_t)data % BLOCK_ALIGNMENT == 0;
}

void *direct_allocate(size_t size)
{
    return aligned_alloc(BLOCK_ALIGNMENT,
                         number_divide_up(size, BLOCK_ALIGNMENT) * BLOCK_ALIGNMENT);
}

static bool set_flag(int fd, bool on)
{
    int flags = fcntl(fd, F_GETFL);

    return flags >= 0 && fcntl(fd, F_SETFL, on ? flags | O_DIRECT : flags & ~O_DIRECT) == 0;
}

bool direct_set(int fd, enum direct_mode *mode, enum direct_mode wanted)
{
    if (*mode == wanted || *mode == DIRECT_REFUSED)
        return true;
    if (*mode == DIRECT_ON && !set_flag(fd, false))
        return false;
    *mode = wanted == DIRECT_ON && !set_flag(fd, true) ? DIRECT_REFUSED : wanted;
    return true;
}

ssize_t direct_read_at(int fd, enum direct_mode *mode, void *data, size_t length, uint64_t offset)
{
    ssize_t count = io_read_at(fd, data, length, offset);

    /* The device wants a coarser alignment, or the read went on from an odd end of file. */
    if (count < 0 && errno == EINVAL && *mode == DIRECT_ON && direct_set(fd, mode, DIRECT_REFUSED))
        count = io_read_at(fd, data, length, offset);
    return count;
}

bool direct_use_cached(struct direct_reader *reader, int fd)
{
    if (reader->is_open)
        io_close(&reader->fd);
    reader->fd = fd;
    reader->is_open = fd >= 0;
    reader->mode = DIRECT_OFF;
    return reader->is_open;
}

bool direct_use(struct direct_reader *reader, int fd)
{
    return direct_use_cached(reader, fd) && direct_set(fd, &reader->mode, DIRECT_ON);
}

bool direct_read(struct direct_reader *reader, uint64_t offset, size_t length, struct span *bytes)
{
    size_t skipped = offset % BLOCK_ALIGNMENT;
    size_t whole = number_divide_up(skipped + length, BLOCK_ALIGNMENT) * BLOCK_ALIGNMENT;

    if (whole > reader->capacity) {
        free(reader->memory);
        reader->memory = direct_allocate(whole);
        reader->capacity = reader->memory ? whole : 0;
        if (!reader->memory)
            return false;
    }

    ssize_t count =
        direct_read_at(reader->fd, &reader->mode, reader->memory, whole, offset - skipped);
    if (count < 0)
        return false;
    *bytes = (struct span){reader->memory + skipped,
                           MIN((size_t)count - MIN((size_t)count, skipped), length)};
    return true;
}

ssize_t direct_read_once(int fd, void *data, size_t length, uint64_t offset)
{
    struct direct_reader reader = {.fd = fd};
    struct span bytes = {0};
    bool ok =
        direct_set(fd, &reader.mode, DIRECT_ON) && direct_read(&reader, offset, length, &bytes);
    int cause = errno;

    if (ok && bytes.data)
        memcpy(data, bytes.data, bytes.length);
    free(reader.memory);
    if (!direct_set(fd, &reader.mode, DIRECT_OFF))
        return -1;
    errno = cause;
    return ok ? (ssize_t)bytes.length : -1;
}

void direct_free(struct direct_reader *reader)
{
    (void)direct_use(reader, -1);
    free(reader->memory);
    *reader = (struct direct_reader){0};
}
