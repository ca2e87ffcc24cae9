/*
 * The sink that writes a file tree. It hashes old content, hands the blocks that arrive to a
 * file_writer, reads blocks back for other hosts, and takes the tree through the steps of stage.h.
 */
#include "files/write/tree_sink.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/crew.h"
#include "base/io.h"
#include "files/direct.h"
#include "files/page_cache.h"
#include "files/write/file_writer.h"
#include "files/write/shared_copy.h"
#include "files/write/stage.h"
#include "files/write/versions.h"

/* The last file of each kind of holder stays open for a worker's next block. */
struct worker_files {
    pthread_mutex_t lock; /* It keeps the finish step from closing a file that is being read. */
    struct open_file files[HOLDER_STAGED + 1];

    /* A file server flushes a file when it is closed, so all that are written in turn stay open. */
    struct open_file written[FILES_AT_ONCE_MAX];
    unsigned opened_count;
};

struct tree_sink {
    struct sink sink;
    struct placement placement;
    manifest_adapter *adapt; /* It may be NULL. */
    struct layout layout;
    struct file_writer writer;
    uint64_t cache_allowance;
    struct worker_files workers[WORKERS_MAX];
    atomic_bool all_staged; /* Every staged file has all its content. */
};

static struct tree_sink *tree_sink_of(struct block_io *io)
{
    return CONTAINER_OF(io, struct tree_sink, sink.io);
}

static void init_files(struct worker_files *workers, size_t count)
{
    for (struct worker_files *worker = workers; worker < workers + count; worker++) {
        worker->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
        for (size_t i = 0; i < COUNT_OF(worker->files); i++)
            worker->files[i].fd = -1;
        for (size_t i = 0; i < COUNT_OF(worker->written); i++)
            worker->written[i].fd = -1;
    }
}

static bool close_written_files(struct tree_sink *self, struct worker_files *workers, size_t count,
                                struct error *error)
{
    for (struct worker_files *worker = workers; worker < workers + count; worker++)
        for (size_t i = 0; i < COUNT_OF(worker->written); i++)
            if (!file_writer_close(&self->writer, &worker->written[i], error))
                return false;
    return true;
}

static void drop_files(struct worker_files *workers, size_t count)
{
    for (struct worker_files *worker = workers; worker < workers + count; worker++) {
        for (size_t i = 0; i < COUNT_OF(worker->files); i++)
            io_close(&worker->files[i].fd);
        for (size_t i = 0; i < COUNT_OF(worker->written); i++)
            io_close(&worker->written[i].fd);
    }
}

/* Returns the worker's open file for an entry, or else the one that is to make way for it. */
static struct open_file *written_file(const struct tree_sink *self, struct worker_files *worker,
                                      uint32_t entry)
{
    unsigned count = MAX(self->sink.config.files_at_once, 1);

    for (unsigned i = 0; i < count; i++)
        if (worker->written[i].fd >= 0 && worker->written[i].entry == entry)
            return &worker->written[i];
    return &worker->written[worker->opened_count++ % count];
}

/* After the commit a staged file is found under its final name. */
static int open_for_reading(struct tree_sink *self, struct worker_files *worker, unsigned holder,
                            uint32_t entry)
{
    const struct placement *placement = &self->placement;
    struct open_file *file = &worker->files[holder];

    if (file->fd >= 0 && file->entry == entry)
        return file->fd;
    io_close(&file->fd);
    file->entry = entry;
    file->fd = holder == HOLDER_STAGED
                   ? placement_open_entry(placement, entry, NAME_STAGED, O_RDONLY)
                   : versions_open(placement, entry, holder);
    if (file->fd < 0 && errno == ENOENT && self->all_staged)
        file->fd = placement_open_entry(placement, entry, NAME_FINAL, O_RDONLY);
    return file->fd;
}

static unsigned holder_of(struct tree_sink *self, uint32_t entry, uint64_t number)
{
    if (!self->all_staged)
        return file_writer_holder(&self->writer, entry, number);
    return entry_is_staged(&self->placement.states[entry]) ? HOLDER_STAGED : OWN_VERSION;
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
        int fd = open_for_reading(self, &self->workers[worker],
                                  holder_of(self, entry, block->first_extent + i), entry);
        ssize_t count = fd < 0 ? -1 : io_read_at(fd, scratch, extent->length, places[i].offset);
        if (count < 0 || (count < extent->length && !self->sink.config.request.sparse))
            return placement_fail(&self->placement, entry, "cannot read it back", error);
        /* Until it is complete, a sparse file ends with the last data that was written to it. */
        memset(scratch + count, 0, extent->length - (size_t)count);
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

/* Comparing the attributes while the file is open spares the finish step from opening it again. */
static int open_old(struct tree_sink *self, unsigned worker, struct place place, unsigned version)
{
    int fd = open_for_reading(self, &self->workers[worker], version, place.entry);

    if (fd < 0 || place.offset > 0 || version != OWN_VERSION)
        return fd;

    struct entry entry = manifest_get(&self->placement.manifest, place.entry);
    if (metadata_attributes_match(&(struct metadata_target){.fd = fd, .is_open = true}, &entry))
        self->placement.states[place.entry].marks |= MARK_SAME_XATTRS;
    return fd;
}

/* Returns the partial copy if that has data for an extent, or else -1. */
static int open_resumed(struct tree_sink *self, unsigned worker, struct place place,
                        uint64_t number, uint32_t length)
{
    if (self->placement.states[place.entry].copy != COPY_RESUMED)
        return -1;

    int fd = open_for_reading(self, &self->workers[worker], HOLDER_STAGED, place.entry);
    off_t data = fd < 0 ? -1 : lseek(fd, (off_t)place.offset, SEEK_DATA);
    /* Under --sparse, an extent that has arrived may begin with a hole. */
    uint64_t latest_start = place.offset + (self->sink.config.request.sparse ? length - 1 : 0);
    return data >= 0 && (uint64_t)data <= latest_start &&
                   file_writer_resume_extent(&self->writer, place.entry, number)
               ? fd
               : -1;
}

/* The end of a file in place is not offered, since later blocks may move it before it is used. */
static void hash_version(const struct tree_sink *self, int fd, struct place place, uint32_t length,
                         unsigned version, struct old_extent *old, uint8_t *scratch)
{
    bool may_grow =
        version == OWN_VERSION && placement_has(&self->placement, place.entry, MARK_IN_PLACE);
    ssize_t count = fd < 0 ? -1
                    : self->sink.config.request.checks_disk
                        ? direct_read_once(fd, scratch, length, place.offset)
                        : io_read_at(fd, scratch, length, place.offset);

    if (count <= 0 || (may_grow && count < length && !layout_is_stream(&self->layout)))
        return;
    old->versions |= block_version_bit(version);
    old->sums[version] = checksum_of(scratch, (size_t)count);
}

/*
 * Where a partial copy has data, that is hashed and no old version. An extent that cannot be read
 * is left without a sum, and so is sent.
 */
static void hash_old_extent(struct tree_sink *self, unsigned worker, struct place place,
                            uint64_t number, uint32_t length, struct old_extent *old,
                            uint8_t *scratch)
{
    const struct entry_state *state = &self->placement.states[place.entry];
    int partial = open_resumed(self, worker, place, number, length);

    old->likeliest = state->like_versions;
    if (entry_is_trusted(state)) {
        *old = (struct old_extent){.versions = block_version_bit(state->donor_count),
                                   .is_trusted = true};
    } else if (partial >= 0) {
        hash_version(self, partial, place, length, OWN_VERSION, old, scratch);
    } else {
        for (unsigned version = 0; version < OLD_VERSIONS_MAX; version++)
            if (versions_of(state) & block_version_bit(version))
                hash_version(self, open_old(self, worker, place, version), place, length, version,
                             old, scratch);
    }
}

static void hash_old(struct block_io *io, unsigned worker, struct block *block,
                     struct old_extent *old, uint8_t *scratch)
{
    struct tree_sink *self = tree_sink_of(io);
    struct place places[BLOCK_EXTENTS_MAX];
    struct error ignored;

    if (layout_locate(&self->layout, block, places, &ignored))
        for (uint32_t i = 0; i < block->count; i++)
            hash_old_extent(self, worker, places[i], block->first_extent + i,
                            block->extents[i].length, &old[i], scratch);
}

/* A partial copy of the older version is a base like any other, until the new extent replaces it.
 */
static void find_base(struct tree_sink *self, struct worker_files *worker, struct place place,
                      struct extent *extent)
{
    const struct entry_state *state = &self->placement.states[place.entry];
    unsigned holders =
        versions_of(state) | (state->copy == COPY_RESUMED ? block_version_bit(HOLDER_STAGED) : 0U);

    for (unsigned holder = 0; holder <= HOLDER_STAGED && extent->state == EXTENT_DIFFERENCE;
         holder++) {
        int fd = holders & block_version_bit(holder)
                     ? open_for_reading(self, worker, holder, place.entry)
                     : -1;

        if (fd >= 0)
            (void)extent_take_base(
                extent, io_read_at(fd, (uint8_t *)extent->data, extent->length, place.offset));
    }
}

/* Old files are not opened again once close_old_files has let go of them. */
static void read_bases(struct block_io *io, unsigned worker, struct block *block)
{
    struct tree_sink *self = tree_sink_of(io);
    struct place places[BLOCK_EXTENTS_MAX];
    struct error ignored;

    pthread_mutex_lock(&self->workers[worker].lock);
    if (!self->all_staged && layout_locate(&self->layout, block, places, &ignored))
        for (uint32_t i = 0; i < block->count; i++)
            find_base(self, &self->workers[worker], places[i], &block->extents[i]);
    pthread_mutex_unlock(&self->workers[worker].lock);
}

/* What only a loose donor has is taken from it now, and is then written as if it had arrived. */
static bool secure_old(struct block_io *io, unsigned worker, struct block *block, uint8_t *scratch)
{
    struct tree_sink *self = tree_sink_of(io);
    struct place places[BLOCK_EXTENTS_MAX];
    struct error ignored; /* write_block reports it. */

    if (self->placement.donors.list.count == 0 ||
        !layout_locate(&self->layout, block, places, &ignored))
        return true;
    for (uint32_t i = 0; i < block->count; i++) {
        struct extent *extent = &block->extents[i];
        const struct entry_state *state = &self->placement.states[places[i].entry];

        if (extent->state != EXTENT_SUMMED || !(state->marks & MARK_LOOSE_DONOR) ||
            extent->matches != block_version_bit(state->donor_count))
            continue;

        int fd =
            open_for_reading(self, &self->workers[worker], state->donor_count, places[i].entry);
        if (fd < 0 || io_read_at(fd, scratch, extent->length, places[i].offset) != extent->length ||
            !checksum_equal(checksum_of(scratch, extent->length), extent->sum))
            return false;
        extent->data = scratch;
        scratch += extent->length;
    }
    return true;
}

struct cache_visit {
    struct tree_sink *self;
    struct worker_files *worker;
    struct error *error;
};

/* A file that cannot be opened, because of its mode perhaps, merely stays in the page cache. */
static bool trim_cache(void *context, uint32_t entry, struct segment range,
                       enum cache_action action)
{
    struct cache_visit *visit = context;
    struct tree_sink *self = visit->self;
    const struct entry_state *state = &self->placement.states[entry];

    unsigned holders =
        versions_of(state) | (entry_is_staged(state) ? block_version_bit(HOLDER_STAGED) : 0U);

    for (unsigned holder = 0; holder <= HOLDER_STAGED; holder++) {
        int fd = holders & block_version_bit(holder)
                     ? open_for_reading(self, visit->worker, holder, entry)
                     : -1;

        if (fd >= 0 && !page_cache_apply(fd, range, action))
            return placement_fail(&self->placement, entry, "cannot write it", visit->error);
    }
    return true;
}

static bool advance_cache(struct tree_sink *self, struct worker_files *worker, uint64_t block,
                          struct error *error)
{
    return page_cache_advance(&self->layout, block, self->cache_allowance,
                              self->sink.config.request.sync, trim_cache,
                              &(struct cache_visit){self, worker, error});
}

/* If the old file cannot be opened, the extent is left to file_writer_complete, which says so. */
static bool copy_first_extent(struct tree_sink *self, struct worker_files *worker,
                              const struct block *block, struct place place, struct error *error)
{
    int old = open_for_reading(self, worker, holder_of(self, place.entry, block->first_extent),
                               place.entry);

    return old < 0 ||
           file_writer_copy(&self->writer, written_file(self, worker, place.entry), place,
                            block->first_extent, block->extents[0].length, old, error);
}

static bool write_block(struct block_io *io, unsigned worker, struct block *block,
                        struct error *error)
{
    struct tree_sink *self = tree_sink_of(io);
    struct worker_files *files = &self->workers[worker];
    struct place places[BLOCK_EXTENTS_MAX];

    if (!layout_locate(&self->layout, block, places, error))
        return false;
    for (uint32_t i = 0; i < block->count; i++)
        if (!block->extents[i].data &&
            !file_writer_confirm(&self->writer, places[i].entry, block->first_extent + i,
                                 block->extents[i].matches))
            return FAIL_MEMORY(error);
    if (!block->extents[0].data &&
        file_writer_wants_copy(&self->writer, places[0], block->first_extent) &&
        !copy_first_extent(self, files, block, places[0], error))
        return false;
    for (uint32_t i = 0; i < block->count; i++)
        if (block->extents[i].data &&
            !file_writer_write(&self->writer, written_file(self, files, places[i].entry), places[i],
                               block->first_extent + i, &block->extents[i], error))
            return false;
    return advance_cache(self, files, block->number, error);
}

static bool prepare(struct sink *sink, struct error *error)
{
    struct tree_sink *self = tree_sink_of(&sink->io);
    struct placement *placement = &self->placement;

    placement->layout = &self->layout;
    return (placement_init(placement, sink, error) && placement_open(placement, USE_WRITE, error) &&
            (!self->adapt || self->adapt(placement, error)) &&
            layout_build(&self->layout, &placement->manifest, sink->config.block_size, error) &&
            stage_prepare(placement, error)) ||
           shared_copy_detect(placement, error);
}

/* NFS cannot replace or remove a file that is open, and keeps it under a new name instead. */
static void close_old_files(struct tree_sink *self)
{
    self->all_staged = true;
    for (struct worker_files *worker = self->workers; worker < self->workers + WORKERS_MAX;
         worker++) {
        pthread_mutex_lock(&worker->lock);
        for (unsigned version = 0; version < OLD_VERSIONS_MAX; version++)
            io_close(&worker->files[version].fd);
        pthread_mutex_unlock(&worker->lock);
    }
}

struct finishing {
    struct tree_sink *self;
    uint64_t stream_size;
    struct worker_files *threads; /* The workers' own are in use for reading blocks back. */
};

static bool rebuild_block(void *context, unsigned thread, uint64_t number, struct error *error)
{
    struct finishing *finishing = context;
    struct tree_sink *self = finishing->self;
    struct place places[BLOCK_EXTENTS_MAX];
    struct block block;

    self->sink.progress_count++;
    block.number = number;
    layout_shape(&self->layout, &block);
    if (!layout_locate(&self->layout, &block, places, error))
        return false;
    return !file_writer_wants_copy(&self->writer, places[0], block.first_extent) ||
           (copy_first_extent(self, &finishing->threads[thread], &block, places[0], error) &&
            advance_cache(self, &finishing->threads[thread], number, error));
}

/*
 * Copies what was confirmed in large files before they were known to differ. A stream is known to
 * from its start, and its layout does not say where it ends.
 */
static bool rebuild_blocks(struct tree_sink *self, struct error *error)
{
    unsigned count = self->sink.config.threads;

    if (!self->placement.has_old_content || layout_is_stream(&self->layout))
        return true;

    struct finishing finishing = {
        .self = self, .threads = memory_allocate(count, sizeof *finishing.threads, error)};
    if (!finishing.threads)
        return false;
    init_files(finishing.threads, count);
    extent_writer_rewind(&self->writer.extents);

    bool ok = crew_for(count, self->layout.blocks, rebuild_block, &finishing, error) &&
              close_written_files(self, finishing.threads, count, error);
    drop_files(finishing.threads, count);
    free(finishing.threads);
    return ok;
}

static bool complete_entry(void *context, unsigned thread, uint64_t index, struct error *error)
{
    struct finishing *finishing = context;
    struct tree_sink *self = finishing->self;
    struct entry entry = manifest_get(&self->placement.manifest, (uint32_t)index);

    self->sink.progress_count++;
    if (entry.flags & ENTRY_STREAM)
        entry.size = finishing->stream_size;
    return !entry_has_content(&entry) ||
           file_writer_complete(&self->writer, (uint32_t)index, &entry, error);
}

static bool finish(struct sink *sink, uint64_t blocks, uint64_t bytes, struct error *error)
{
    struct tree_sink *self = tree_sink_of(&sink->io);

    if (!close_written_files(self, self->workers, WORKERS_MAX, error) ||
        !rebuild_blocks(self, error) ||
        !crew_for(sink->config.threads, manifest_count(&self->placement.manifest), complete_entry,
                  &(struct finishing){.self = self, .stream_size = bytes}, error))
        return false;
    if (!stage_finish(&self->placement, error))
        return false;
    file_writer_unpin(&self->writer);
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

    drop_files(self->workers, WORKERS_MAX);
    file_writer_free(&self->writer);
    stage_abandon(&self->placement, keep_partial);
    placement_free(&self->placement);
    layout_free(&self->layout);
}

struct sink *tree_sink_create_adapted(const struct sink_config *config, manifest_adapter *adapt,
                                      struct error *error)
{
    static const struct block_io_ops io_ops = {shape,      read_block,  hash_old, read_bases,
                                               secure_old, write_block, NULL};
    static const struct sink_ops ops = {.prepare = prepare,
                                        .finish = finish,
                                        .commit = commit,
                                        .status = get_status,
                                        .destroy = destroy};
    struct tree_sink *self = sink_allocate(sizeof *self, &io_ops, &ops, config, error);

    if (!self)
        return NULL;
    file_writer_init(&self->writer, &self->placement);
    self->cache_allowance = page_cache_allowance();
    self->adapt = adapt;
    init_files(self->workers, WORKERS_MAX);
    return &self->sink;
}

struct sink *tree_sink_create(const struct sink_config *config, struct error *error)
{
    return tree_sink_create_adapted(config, NULL, error);
}
