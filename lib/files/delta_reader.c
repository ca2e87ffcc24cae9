#include "files/delta_reader.h"

#include <fcntl.h>

#include "base/io.h"
#include "base/workers.h"
#include "files/older.h"
#include "files/page_cache.h"

struct older_file {
    uint32_t entry;
    int fd; /* It is -1 if the entry has no older version. */
};

struct delta_reader {
    struct older older;
    const struct manifest *manifest;
    const struct layout *layout;
    uint64_t cache_allowance;
    struct older_file files[WORKERS_MAX]; /* The one that each worker has read last. */
};

struct delta_reader *delta_reader_open(const char *path, const struct manifest *manifest,
                                       const struct layout *layout, struct error *error)
{
    struct delta_reader *reader = memory_allocate(1, sizeof *reader, error);

    if (!reader)
        return NULL;
    if (!older_open(&reader->older, AT_FDCWD, path, manifest, "")) {
        error_set_errno(error, "--delta-from: %s", path);
        free(reader);
        return NULL;
    }
    reader->manifest = manifest;
    reader->layout = layout;
    reader->cache_allowance = page_cache_allowance();
    for (size_t i = 0; i < WORKERS_MAX; i++)
        reader->files[i] = (struct older_file){NO_ENTRY, -1};
    return reader;
}

void delta_reader_close(struct delta_reader *reader)
{
    if (!reader)
        return;
    for (size_t i = 0; i < WORKERS_MAX; i++)
        io_close(&reader->files[i].fd);
    io_close(&reader->older.folder);
    free(reader);
}

/* Links are followed, since the older version may have been sent with -L. */
static void open_older(const struct delta_reader *reader, struct older_file *file, uint32_t entry)
{
    struct path storage;
    const char *path = older_path(&reader->older, reader->manifest, entry, &storage);
    struct stat status;

    io_close(&file->fd);
    file->entry = entry;
    if (fstatat(reader->older.folder, path, &status, 0) == 0 && S_ISREG(status.st_mode))
        file->fd = openat(reader->older.folder, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

void delta_reader_read(struct delta_reader *reader, unsigned worker, struct block *block)
{
    struct older_file *file = &reader->files[worker];
    struct place places[BLOCK_EXTENTS_MAX];
    struct error ignored;

    if (!layout_locate(reader->layout, block, places, &ignored))
        return;
    for (uint32_t i = 0; i < block->count; i++) {
        struct extent *extent = &block->extents[i];

        if (extent->state != EXTENT_DIFFERENCE)
            continue;
        if (file->entry != places[i].entry)
            open_older(reader, file, places[i].entry);
        if (file->fd < 0)
            continue;
        (void)extent_take_base(extent, io_read_at(file->fd, (uint8_t *)extent->data, extent->length,
                                                  places[i].offset));
        if (block->number * reader->layout->block_size > reader->cache_allowance)
            page_cache_drop(file->fd, (struct segment){places[i].offset, extent->length});
    }
}
