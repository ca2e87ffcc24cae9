#include "files/write/extent_writer.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "base/io.h"

#include "base/file_system.h"

/* Each allocation waits for all writes to its file, so they have to be few. */
#define ALLOCATION_STEP ((uint64_t)256 * MIB)

void extent_writer_init(struct extent_writer *writer)
{
    *writer =
        (struct extent_writer){.gauge = GAUGE_INITIALIZER, .allocating = PTHREAD_MUTEX_INITIALIZER};
    for (size_t i = 0; i < COUNT_OF(writer->gates); i++)
        writer->gates[i] = (struct write_gate){.turn = PTHREAD_MUTEX_INITIALIZER,
                                               .lock = PTHREAD_MUTEX_INITIALIZER,
                                               .emptied = PTHREAD_COND_INITIALIZER};
}

void extent_writer_rewind(struct extent_writer *writer)
{
    memset(writer->allocations, 0, sizeof writer->allocations);
}

/*
 * Reading a block back can bring a large page into the cache that also spans the range of a direct
 * write. The kernel drops that page after the write, but cannot if a cached write has dirtied it
 * meanwhile, and its stale part would then reach the disk. So the two kinds take turns.
 */
static struct write_gate *enter_gate(struct extent_writer *writer, uint32_t entry, bool is_direct)
{
    struct write_gate *gate = &writer->gates[entry % COUNT_OF(writer->gates)];

    pthread_mutex_lock(&gate->turn);
    pthread_mutex_lock(&gate->lock);
    while (gate->writers > 0 && gate->is_direct != is_direct)
        pthread_cond_wait(&gate->emptied, &gate->lock);
    gate->writers++;
    gate->is_direct = is_direct;
    pthread_mutex_unlock(&gate->lock);
    pthread_mutex_unlock(&gate->turn);
    return gate;
}

static void leave_gate(struct write_gate *gate)
{
    pthread_mutex_lock(&gate->lock);
    if (--gate->writers == 0)
        pthread_cond_signal(&gate->emptied);
    pthread_mutex_unlock(&gate->lock);
}

static struct allocation *allocation_of(struct extent_writer *writer, const struct piece *piece)
{
    struct allocation *all = writer->allocations;

    for (size_t i = 0; i < COUNT_OF(writer->allocations); i++)
        if (all[i].piece == piece)
            return &all[i];

    struct allocation *oldest = &all[writer->allocation_count++ % COUNT_OF(writer->allocations)];
    *oldest = (struct allocation){piece, 0};
    return oldest;
}

/*
 * Local file systems run direct writes one at a time if they make the file longer, and ext4 also if
 * they fill a hole. The range stays within the piece, so that the source's holes are kept. A stream
 * gets more than it needs, until it is cut to its size. If this fails, the write will tell.
 */
static void allocate_ahead(struct extent_writer *writer, int fd, struct place place)
{
    const struct piece *piece = place.piece;
    uint64_t start = place.offset - (place.offset - piece->offset) % ALLOCATION_STEP;
    uint64_t end = MIN(start + ALLOCATION_STEP, piece->offset + piece->length);

    pthread_mutex_lock(&writer->allocating);
    struct allocation *allocation = allocation_of(writer, piece);
    if (end > allocation->end) {
        struct file_system file_system = file_system_of(fd);

        if (file_system.is_local && file_system.available > 2 * (end - start))
            (void)fallocate(fd, 0, (off_t)start, (off_t)(end - start));
        allocation->end = end;
    }
    pthread_mutex_unlock(&writer->allocating);
}

/* Direct writes would be stored without compression, and have nothing to pass by in memory. */
static bool may_go_direct(struct open_file *file, const struct placed_extent *extent)
{
    if (extent->zeros != ZEROS_WRITTEN || !layout_is_bulk(extent->place) ||
        !direct_fits(extent->place.offset, extent->length) || !direct_fits_memory(extent->data))
        return false;
    if (!file->is_examined) {
        struct file_system file_system = file_system_of(file->fd);

        if (file_system.may_compress || file_system.is_in_memory)
            file->mode = DIRECT_REFUSED;
        file->is_examined = true;
    }
    return file->mode != DIRECT_REFUSED;
}

static bool copy_directly(int fd, const struct placed_extent *extent)
{
    uint8_t *data = direct_allocate(extent->length);
    ssize_t count =
        data ? io_read_at(extent->from, data, extent->length, extent->place.offset) : -1;
    bool ok = count == (ssize_t)extent->length &&
              io_write_at(fd, data, extent->length, extent->place.offset);
    int code = count >= 0 && count < (ssize_t)extent->length ? ENODATA : errno;

    free(data);
    errno = code;
    return ok;
}

static bool write_as_set(struct extent_writer *writer, const struct open_file *file,
                         const struct placed_extent *extent)
{
    bool is_direct = file->mode == DIRECT_ON, ok;
    atomic_uint_least64_t uncounted = 0; /* One extent is soon done. */

    if (is_direct && extent->may_allocate)
        allocate_ahead(writer, file->fd, extent->place);

    struct write_gate *gate = enter_gate(writer, file->entry, is_direct);
    if (extent->data)
        ok = content_write(file->fd, (struct span){extent->data, extent->length},
                           extent->place.offset, extent->zeros);
    else if (is_direct)
        ok = copy_directly(file->fd, extent);
    else
        ok = content_copy_range(extent->from, file->fd,
                                (struct segment){extent->place.offset, extent->length},
                                extent->zeros, &uncounted);
    leave_gate(gate);
    return ok;
}

/* A device may want a coarser alignment. Any other cause of EINVAL will show again. */
static bool write_in_mode(struct extent_writer *writer, struct open_file *file,
                          const struct placed_extent *extent, enum direct_mode mode)
{
    if (!direct_set(file->fd, &file->mode, mode))
        return false;
    return write_as_set(writer, file, extent) ||
           (errno == EINVAL && file->mode == DIRECT_ON &&
            direct_set(file->fd, &file->mode, DIRECT_REFUSED) &&
            write_as_set(writer, file, extent));
}

bool extent_writer_put(struct extent_writer *writer, struct open_file *file,
                       const struct placed_extent *extent)
{
    if (!may_go_direct(file, extent))
        return write_in_mode(writer, file, extent, DIRECT_OFF);

    bool is_direct = gauge_begin(&writer->gauge, clock_now());
    bool ok = write_in_mode(writer, file, extent, is_direct ? DIRECT_ON : DIRECT_OFF);
    gauge_end(&writer->gauge, extent->length, clock_now());
    return ok;
}
