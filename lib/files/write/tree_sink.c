/*
 * The sink that writes a file tree. It hands the blocks that arrive to a file_writer, and takes the
 * tree through the steps of stage.h.
 */
#include "base/crew.h"
#include "base/io.h"
#include "files/page_cache.h"
#include "files/write/file_check.h"
#include "files/write/shared_copy.h"
#include "files/write/slips.h"
#include "files/write/stage.h"
#include "files/write/user_rules.h"
#include "files/write/versions.h"

static bool close_written_files(struct tree_sink *self, struct worker_files *workers, size_t count,
                                struct error *error)
{
    for (struct worker_files *worker = workers; worker < workers + count; worker++)
        for (size_t i = 0; i < COUNT_OF(worker->written); i++)
            if (!file_writer_close(&self->writer, &worker->written[i], error))
                return false;
    return true;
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

static void shape(struct block_io *io, struct block *block)
{
    layout_shape(&tree_sink_of(io)->layout, block);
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
                     ? tree_open_holder(self, visit->worker, holder, entry)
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
    int old = tree_open_holder(self, worker, tree_holder_of(self, place.entry, block->first_extent),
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
    proofs_record(&self->proofs, block, places);
    return advance_cache(self, files, block->number, error);
}

static bool prepare(struct sink *sink, struct error *error)
{
    struct tree_sink *self = tree_sink_of(&sink->io);
    struct placement *placement = &self->placement;
    const struct sink_request *request = &sink->config.request;
    bool follows_user_rules = request->kind == SINK_MEMBERS || request->is_download;

    placement->layout = &self->layout;
    if (!placement_init(placement, sink, error) || !placement_open(placement, USE_WRITE, error))
        return shared_copy_detect(placement, error);
    slips_warn(placement);
    if ((follows_user_rules && !user_rules_adapt(placement, error)) ||
        !layout_build(&self->layout, &placement->manifest, sink->config.block_size, error) ||
        !stage_prepare(placement, error))
        return shared_copy_detect(placement, error);
    return !request->is_download || (proofs_find(&self->proofs, placement, error) &&
                                     (self->check = file_check_start(self, error)));
}

static void advance(struct sink *sink, uint64_t blocks)
{
    struct tree_sink *self = tree_sink_of(&sink->io);

    if (self->check)
        file_check_advance(self->check, blocks);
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
    tree_init_files(finishing.threads, count);
    extent_writer_rewind(&self->writer.extents);

    bool ok = crew_for(count, self->layout.blocks, rebuild_block, &finishing, error) &&
              close_written_files(self, finishing.threads, count, error);
    tree_drop_files(finishing.threads, count);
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
        (self->check && !file_check_finish(self->check, error)) || !rebuild_blocks(self, error) ||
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
    struct tree_sink *self = tree_sink_of(&sink->io);

    if (sink->config.request.is_download)
        journal_close(&self->proofs.journal, &self->placement, false);
    return stage_commit(&self->placement, error);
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

    sink->stuck = !file_check_destroy(self->check);
    if (sink->stuck)
        return;
    proofs_free(&self->proofs, keep_partial);
    tree_drop_files(self->workers, WORKERS_MAX);
    file_writer_free(&self->writer);
    stage_abandon(&self->placement, keep_partial);
    placement_free(&self->placement);
    layout_free(&self->layout);
}

struct sink *tree_sink_create(const struct sink_config *config, struct error *error)
{
    static const struct block_io_ops io_ops = {.shape = shape,
                                               .read = tree_read_block,
                                               .hash_old = tree_hash_old,
                                               .read_bases = tree_read_bases,
                                               .secure_old = tree_secure_old,
                                               .write = write_block};
    static const struct sink_ops ops = {.prepare = prepare,
                                        .finish = finish,
                                        .commit = commit,
                                        .status = get_status,
                                        .advance = advance,
                                        .read_held = tree_read_held,
                                        .destroy = destroy};
    struct tree_sink *self = sink_allocate(sizeof *self, &io_ops, &ops, config, error);

    if (!self)
        return NULL;
    file_writer_init(&self->writer, &self->placement);
    self->cache_allowance = page_cache_allowance();
    tree_init_files(self->workers, WORKERS_MAX);
    return &self->sink;
}
