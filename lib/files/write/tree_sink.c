#include "files/write/tree_sink.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/io.h"
#include "files/page_cache.h"
#include "files/write/room.h"
#include "files/write/shared_copy.h"

static struct tree_sink *tree_sink_of(struct block_io *io)
{
    return CONTAINER_OF(io, struct tree_sink, sink.io);
}

static bool note_in_stage(struct tree_sink *self, uint32_t entry, uint64_t extent)
{
    if (!is_marked(&self->placement, entry, MARK_OLD))
        return true;
    pthread_mutex_lock(&self->lock);
    while (self->in_stage.length <= extent / 8 && !self->in_stage.failed)
        wire_put_u64(&self->in_stage, 0);
    bool ok = !self->in_stage.failed;
    if (ok)
        self->in_stage.data[extent / 8] |= (uint8_t)(1U << extent % 8);
    pthread_mutex_unlock(&self->lock);
    return ok;
}

bool tree_sink_is_in_stage(struct tree_sink *self, uint32_t entry, uint64_t extent)
{
    if (!is_marked(&self->placement, entry, MARK_OLD))
        return true;
    pthread_mutex_lock(&self->lock);
    bool set =
        extent / 8 < self->in_stage.length && (self->in_stage.data[extent / 8] >> extent % 8 & 1);
    pthread_mutex_unlock(&self->lock);
    return set;
}

/* After the commit a staged file is found under its final name. */
static int open_for_reading(struct tree_sink *self, unsigned worker, enum file_use use,
                            uint32_t entry)
{
    const struct placement *placement = &self->placement;
    struct open_file *file = &self->workers[worker].files[use];
    int flags = O_RDONLY | O_NONBLOCK | O_CLOEXEC | placement_no_follow(placement, entry);
    struct path path;

    if (file->fd >= 0 && file->entry == entry)
        return file->fd;
    io_close(&file->fd);
    file->entry = entry;
    if (use == FILE_STAGED)
        file->fd = open(staged_path(placement, entry, &path), flags);
    if (use == FILE_OLD || (file->fd < 0 && errno == ENOENT && self->all_staged))
        file->fd = open(final_path(placement, entry, &path), flags);
    return file->fd;
}

/* A network file system may report a failed write only now. */
static bool close_written(struct tree_sink *self, struct open_file *file, struct error *error)
{
    int fd = file->fd;

    file->fd = -1;
    return fd < 0 || close(fd) == 0 ||
           placement_fail(&self->placement, file->entry, "cannot write it", error);
}

/*
 * A server may set the time anew when the file is closed, so only a local one gets its metadata
 * through the descriptor.
 */
bool tree_sink_finish_written(struct tree_sink *self, struct open_file *file,
                              const struct entry *entry, struct error *error)
{
    return (flusher_all_are_local(&self->placement.flusher) || close_written(self, file, error)) &&
           stage_dress(&self->placement, file->entry, entry, file->fd, error) &&
           close_written(self, file, error);
}

/* If another file has taken the staged name, only reading it again can tell what it holds. */
static bool note_staged_inode(struct tree_sink *self, uint32_t index, int fd)
{
    struct stat status;

    if (fstat(fd, &status) < 0)
        return false;

    uint32_t inode = stamp_of(&status).inode, *known = &self->staged_inodes[index];
    if (*known && *known != inode)
        mark(&self->placement, index, MARK_SUSPECT);
    *known = inode;
    return true;
}

static void pin(struct tree_sink *self, int fd)
{
    unsigned number =
        self->pinned_count < PINNED_FILES_MAX ? self->pinned_count++ : PINNED_FILES_MAX;

    if (number < PINNED_FILES_MAX)
        self->pinned[number] = fcntl(fd, F_DUPFD_CLOEXEC, 0);
}

static void unpin_all(struct tree_sink *self)
{
    for (size_t i = 0; i < PINNED_FILES_MAX; i++)
        io_close(&self->pinned[i]);
}

/* Such a file arrives as one extent, and is finished at once to leave little for the end. */
static bool is_small(const struct tree_sink *self, uint32_t index, const struct entry *entry)
{
    return entry->size <= self->layout.block_size &&
           !(entry->flags & (ENTRY_SPARSE | ENTRY_STREAM)) &&
           !is_marked(&self->placement, index, MARK_PARTIAL);
}

/* A staged file is created once. Making it again after someone removed it would leave gaps. */
bool tree_sink_open_written(struct tree_sink *self, struct open_file *file, uint32_t index,
                            const struct entry *entry, struct error *error)
{
    struct placement *placement = &self->placement;
    pthread_mutex_t *creation = &self->creations[index % COUNT_OF(self->creations)];
    bool plain = (entry->flags & ENTRY_IMPLIED) && !is_marked(placement, index, MARK_OLD);
    struct path path;

    if (file->fd >= 0 && file->entry == index)
        return true;
    if (is_marked(placement, index, MARK_SOURCE))
        return placement_fail_as_source(placement, index, error);
    if (!close_written(self, file, error))
        return false;
    file->entry = index;
    pthread_mutex_lock(creation);
    bool exists = is_marked(placement, index, MARK_STAGED);
    file->fd = open(staged_path(placement, index, &path),
                    O_WRONLY | O_NOFOLLOW | O_CLOEXEC | (exists ? 0 : O_CREAT | O_EXCL),
                    plain ? DEFFILEMODE : S_IRUSR | S_IWUSR);
    mark(placement, index, MARK_STAGED); /* not before: tend_cache opens what is marked */
    if (file->fd >= 0 && !is_small(self, index, entry) && !note_staged_inode(self, index, file->fd))
        io_close(&file->fd);
    pthread_mutex_unlock(creation);
    if (file->fd >= 0 && !exists)
        pin(self, file->fd);
    return file->fd >= 0 ||
           placement_fail(placement, index,
                          exists ? "cannot open its partial copy" : "cannot create it", error);
}

static void shape(struct block_io *io, struct block *block)
{
    layout_shape(&tree_sink_of(io)->layout, block);
}

static bool read_extents(struct tree_sink *self, unsigned worker, struct block *block,
                         uint8_t *scratch, struct error *error)
{
    struct place places[BLOCK_EXTENTS_MAX];

    if (!layout_locate(&self->layout, block, places, error))
        return false;
    for (uint32_t i = 0; i < block->count; i++) {
        struct extent *extent = &block->extents[i];
        uint32_t entry = places[i].entry;

        if (extent->state != EXTENT_PRESENT)
            continue;
        bool staged = self->all_staged
                          ? is_marked(&self->placement, entry, MARK_STAGED)
                          : tree_sink_is_in_stage(self, entry, block->first_extent + i);
        int fd = open_for_reading(self, worker, staged ? FILE_STAGED : FILE_OLD, entry);
        if (fd < 0 || io_read_at(fd, scratch, extent->length, places[i].offset) != extent->length)
            return placement_fail(&self->placement, entry, "cannot read it back", error);
        extent->data = scratch;
        scratch += extent->length;
    }
    return true;
}

static bool read_block(struct block_io *io, unsigned worker, struct block *block, uint8_t *scratch,
                       struct error *error)
{
    struct tree_sink *self = tree_sink_of(io);

    pthread_mutex_lock(&self->workers[worker].lock);
    bool ok = read_extents(self, worker, block, scratch, error);
    pthread_mutex_unlock(&self->workers[worker].lock);
    return ok;
}

static void note_resumed(struct tree_sink *self, uint64_t extent)
{
    for (uint_least64_t end = self->resumed_end;
         end <= extent && !atomic_compare_exchange_weak(&self->resumed_end, &end, extent + 1);)
        continue;
}

/* A partial copy comes before the old file, where it has data. What cannot be read is unknown. */
static void hash_old_extent(struct tree_sink *self, unsigned worker, struct place place,
                            uint64_t number, struct extent *extent, uint8_t *scratch)
{
    const struct placement *placement = &self->placement;
    int fd = -1;

    if (is_marked(placement, place.entry, MARK_TRUSTED)) {
        extent->state = EXTENT_TRUSTED;
        return;
    }
    if (is_marked(placement, place.entry, MARK_PARTIAL)) {
        fd = open_for_reading(self, worker, FILE_STAGED, place.entry);
        if (fd >= 0 && (lseek(fd, (off_t)place.offset, SEEK_DATA) != (off_t)place.offset ||
                        !note_in_stage(self, place.entry, number)))
            fd = -1;
        if (fd >= 0)
            note_resumed(self, number);
    }
    if (fd < 0 && is_marked(placement, place.entry, MARK_OLD))
        fd = open_for_reading(self, worker, FILE_OLD, place.entry);

    ssize_t count = fd < 0 ? -1 : io_read_at(fd, scratch, extent->length, place.offset);
    if (count > 0) {
        extent->state = EXTENT_SUMMED;
        extent->sum = checksum_of(scratch, (size_t)count);
    }
}

static void hash_old(struct block_io *io, unsigned worker, struct block *block, uint8_t *scratch)
{
    struct tree_sink *self = tree_sink_of(io);
    struct place places[BLOCK_EXTENTS_MAX];
    struct error ignored;

    if (layout_locate(&self->layout, block, places, &ignored))
        for (uint32_t i = 0; i < block->count; i++)
            hash_old_extent(self, worker, places[i], block->first_extent + i, &block->extents[i],
                            scratch);
}

static bool write_extent(struct tree_sink *self, struct open_file *file, struct place place,
                         const struct extent *extent, struct error *error)
{
    struct placement *placement = &self->placement;
    struct entry entry = manifest_get(&placement->manifest, place.entry);

    if (!tree_sink_open_written(self, file, place.entry, &entry, error))
        return false;
    if (!io_write_at(file->fd, extent->data, extent->length, place.offset) &&
        !(room_make(placement) &&
          io_write_at(file->fd, extent->data, extent->length, place.offset)))
        return placement_fail(placement, place.entry, "cannot write it", error);

    if (!is_small(self, place.entry, &entry))
        return true;
    mark(placement, place.entry, MARK_WHOLE);
    return tree_sink_finish_written(self, file, &entry, error);
}

struct cache_visit {
    struct tree_sink *self;
    unsigned worker;
    struct error *error;
};

/* A file that cannot be opened, by its mode perhaps, only stays cached. */
static bool tend_cache(void *context, uint32_t entry, struct segment range, enum cache_deed deed)
{
    struct cache_visit *visit = context;
    struct tree_sink *self = visit->self;

    for (enum file_use use = FILE_OLD; use <= FILE_STAGED; use++) {
        bool exists = is_marked(&self->placement, entry, use == FILE_OLD ? MARK_OLD : MARK_STAGED);
        int fd = exists ? open_for_reading(self, visit->worker, use, entry) : -1;

        if (fd >= 0 && !page_cache_do(fd, range, deed))
            return placement_fail(&self->placement, entry, "cannot write it", visit->error);
    }
    return true;
}

static bool write_block(struct block_io *io, unsigned worker, struct block *block,
                        struct error *error)
{
    struct tree_sink *self = tree_sink_of(io);
    struct place places[BLOCK_EXTENTS_MAX];

    if (!layout_locate(&self->layout, block, places, error))
        return false;
    for (uint32_t i = 0; i < block->count; i++) {
        if (block->extents[i].state != EXTENT_PRESENT)
            continue;
        if (!note_in_stage(self, places[i].entry, block->first_extent + i))
            return FAIL_MEMORY(error);
        if (!write_extent(self, &self->workers[worker].files[FILE_WRITTEN], places[i],
                          &block->extents[i], error))
            return false;
    }
    return page_cache_tend(&self->layout, block->number, self->cache_allowance,
                           self->sink.config.request.sync, tend_cache,
                           &(struct cache_visit){self, worker, error});
}

static bool prepare(struct sink *sink, struct error *error)
{
    struct tree_sink *self = tree_sink_of(&sink->io);
    struct placement *placement = &self->placement;

    placement->layout = &self->layout;
    return (placement_init(placement, sink, error) && placement_open(placement, USE_WRITE, error) &&
            layout_build(&self->layout, &placement->manifest, sink->config.block_size, error) &&
            (self->staged_inodes =
                 memory_allocate(manifest_count(&placement->manifest), sizeof(uint32_t), error)) &&
            stage_prepare(placement, true, error)) ||
           shared_copy_detect(placement, error);
}

/* NFS cannot replace or remove a file that is open, and keeps it under a new name instead. */
static void close_old_files(struct tree_sink *self)
{
    self->all_staged = true;
    for (struct worker_files *worker = self->workers; worker < self->workers + WORKERS_MAX;
         worker++) {
        pthread_mutex_lock(&worker->lock);
        io_close(&worker->files[FILE_OLD].fd);
        pthread_mutex_unlock(&worker->lock);
    }
}

static bool finish(struct sink *sink, uint64_t blocks, uint64_t bytes, struct error *error)
{
    struct tree_sink *self = tree_sink_of(&sink->io);
    const struct manifest *manifest = &self->placement.manifest;

    for (size_t worker = 0; worker < WORKERS_MAX; worker++)
        if (!close_written(self, &self->workers[worker].files[FILE_WRITTEN], error))
            return false;
    for (uint32_t index = 0; index < manifest_count(manifest); index++, sink->progress_count++) {
        struct entry entry = manifest_get(manifest, index);

        if (entry.flags & ENTRY_STREAM)
            entry.size = bytes;
        if (entry_has_content(&entry) && !tree_sink_complete_file(self, index, &entry, error))
            return false;
    }
    if (!stage_finish(&self->placement, error))
        return false;
    unpin_all(self);
    close_old_files(self);
    return true;
}

static bool commit(struct sink *sink, struct error *error)
{
    return stage_commit(&tree_sink_of(&sink->io)->placement, error);
}

static enum sink_state get_status(struct sink *sink, struct sink_status *status,
                                  struct error *error)
{
    const struct tree_sink *self = tree_sink_of(&sink->io);

    *status = (struct sink_status){.room = self->layout.blocks,
                                   .has_old_content = self->placement.has_old_content};
    return SINK_WORKING;
}

static void destroy(struct sink *sink, bool keep_partial)
{
    struct tree_sink *self = tree_sink_of(&sink->io);

    for (size_t worker = 0; worker < WORKERS_MAX; worker++)
        for (size_t use = 0; use < FILE_USES; use++)
            io_close(&self->workers[worker].files[use].fd);
    unpin_all(self);
    stage_abandon(&self->placement, keep_partial);
    placement_free(&self->placement);
    layout_free(&self->layout);
    free(self->staged_inodes);
    buffer_free(&self->in_stage);
}

struct sink *tree_sink_create(const struct sink_config *config, struct error *error)
{
    static const struct block_io_ops io_ops = {shape, read_block, hash_old, write_block, NULL};
    static const struct sink_ops ops = {.prepare = prepare,
                                        .finish = finish,
                                        .commit = commit,
                                        .status = get_status,
                                        .destroy = destroy};
    struct tree_sink *self = sink_allocate(sizeof *self, &io_ops, &ops, config, error);

    if (!self)
        return NULL;
    self->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    self->cache_allowance = page_cache_allowance();
    for (size_t i = 0; i < COUNT_OF(self->creations); i++)
        self->creations[i] = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    for (size_t i = 0; i < PINNED_FILES_MAX; i++)
        self->pinned[i] = -1;
    for (size_t worker = 0; worker < WORKERS_MAX; worker++) {
        self->workers[worker].lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
        for (size_t use = 0; use < FILE_USES; use++)
            self->workers[worker].files[use].fd = -1;
    }
    return &self->sink;
}
