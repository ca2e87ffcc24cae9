/*
 * Unpacks the stream, on threads of its own, into a hidden folder. Only an archive that was read
 * to its end without error is then staged and committed, like any other tree.
 */
#include <fcntl.h>
#include <unistd.h>

#include "archive/spool_stage.h"
#include "archive/unpack.h"
#include "base/io.h"
#include "files/write/room.h"
#include "files/write/shared_copy.h"
#include "files/write/stage.h"
#include "payload/reorder.h"

struct archive_sink {
    struct sink sink;
    struct placement placement;
    struct reorder reorder;
    int base; /* The hidden folder's parent, kept since --atomic may move the base up. */
    struct beneath folder; /* The hidden folder. */
    struct spool *spool;   /* The files in it. */
    atomic_bool failed;
    struct error failure;
};

static struct archive_sink *archive_sink_of(struct block_io *io)
{
    return CONTAINER_OF(io, struct archive_sink, sink.io);
}

static bool write_block(struct block_io *io, unsigned worker, struct block *block,
                        struct error *error)
{
    return reorder_put(&archive_sink_of(io)->reorder, block, error);
}

/*
 * The spool is drained before any wait for the network. So its threads work only while the reader
 * counts as busy, and a failure of theirs does not wait for the next block.
 */
static bool supply(void *context, struct span *bytes, struct error *error)
{
    struct archive_sink *self = context;

    if (reorder_would_wait(&self->reorder) && !spool_drain(self->spool, error))
        return false;
    self->sink.disk_busy = false;
    enum reorder_result result = reorder_take(&self->reorder, bytes);
    self->sink.disk_busy = true;
    self->sink.progress_count++;
    return result != REORDER_STOPPED || FAIL(error, "stopped");
}

static bool make_room(void *placement)
{
    return room_make(placement);
}

static void unpack(void *argument)
{
    struct archive_sink *self = argument;

    self->failed =
        !unpack_archive(&(struct unpack_target){.folder = self->folder.fd,
                                                .spool = self->spool,
                                                .manifest = &self->placement.manifest,
                                                .ignore = &self->placement.ignore,
                                                .omissions = &self->sink.omissions,
                                                .warnings = &self->sink.warnings,
                                                .progress_count = &self->sink.progress_count},
                        supply, self, &self->failure);
    self->sink.disk_busy = false;
}

static bool remove_folder(struct archive_sink *self, struct error *error)
{
    return self->base < 0 ||
           folder_remove(self->base, self->placement.unpack_folder.text,
                         self->placement.unpack_folder.text, &self->sink.progress_count, error);
}

/*
 * An archive resumes nothing, so the partial files of this DEST only take the room that it needs.
 * Partial folders wait until the archive's names are known, since one may stand for a switch that
 * was cut off half way.
 */
static bool remove_partial_file(void *context, struct child *child, struct error *error)
{
    const struct destination *destination = context;
    uint32_t lock_id;

    if (hidden_parse(child->name, &lock_id) == HIDDEN_PART && lock_id == destination->lock_id)
        (void)unlinkat(child->folder, child->name, 0); /* It fails on a folder, as it should. */
    return true;
}

static bool prepare(struct sink *sink, struct error *error)
{
    struct archive_sink *self = archive_sink_of(&sink->io);
    struct destination *destination = &self->placement.destination;
    const struct sink_request *request = &sink->config.request;

    if (!placement_init(&self->placement, sink, error))
        return false;
    /* Which names the archive has is not known until it has been read. */
    self->placement.claimant.scope.whole = request->atomic || request->delete_extra;
    if (!source_ids_decode(&self->placement.sources, sink->config.preamble, error) ||
        !destination_open(destination, request->destination, NULL,
                          request->atomic ? USE_SWAP : USE_WRITE, &self->placement.claimant, error))
        return shared_copy_detect(&self->placement, error);
    self->placement.unpack_folder = hidden_name(destination->lock_id, "/archive", HIDDEN_PART);
    self->base = folder_open(destination->base.fd, ".");
    if (!remove_folder(self, error))
        return destination_blame(destination, ".", error);
    /* A failure is ignored, since a drop box cannot be listed. */
    (void)beneath_visit(&destination->base, ".", ".", remove_partial_file, destination, error);
    int folder;
    if (self->base < 0 || mkdirat(self->base, self->placement.unpack_folder.text, S_IRWXU) < 0 ||
        (folder = folder_open(self->base, self->placement.unpack_folder.text)) < 0) {
        error_set_errno(error, "cannot write there");
        return destination_blame(destination, ".", error);
    }
    beneath_init(&self->folder, folder, &sink->progress_count);
    self->spool = spool_create(&(struct spool_config){.folder = folder,
                                                      .threads = sink->config.threads,
                                                      .progress_count = &sink->progress_count,
                                                      .cancelled = &sink->cancelled,
                                                      .sparse = request->sparse,
                                                      .make_room = make_room,
                                                      .context = &self->placement},
                               error);
    if (!self->spool)
        return false;

    struct stat base;
    uint32_t number;
    if (fstat(self->base, &base) < 0)
        return FAIL_ERRNO(error, "%s", request->destination);
    return flusher_watch(&self->placement.flusher, &destination->base, ".", base.st_dev, &number,
                         error) &&
           reorder_start(&self->reorder, unpack, self, error);
}

static bool finish(struct sink *sink, uint64_t blocks, uint64_t bytes, struct error *error)
{
    struct archive_sink *self = archive_sink_of(&sink->io);
    struct placement *placement = &self->placement;

    reorder_finish(&self->reorder, blocks);
    if (self->failed) {
        *error = self->failure;
        return false;
    }
    return placement_begin(placement, error) && placement_set_scope(placement, error) &&
           destination_claim_again(&placement->destination, &placement->claimant, error) &&
           stage_prepare(placement, error) && spool_stage(self->spool, placement, error) &&
           remove_folder(self, error) && stage_finish(placement, error);
}

static bool commit(struct sink *sink, struct error *error)
{
    return stage_commit(&archive_sink_of(&sink->io)->placement, error);
}

static enum sink_state get_status(struct sink *sink, struct sink_status *status,
                                  struct error *error)
{
    struct archive_sink *self = archive_sink_of(&sink->io);

    *status = reorder_status(&self->reorder);
    if (!self->failed)
        return SINK_WORKING;
    *error = self->failure;
    return SINK_FAILED;
}

static void interrupt(struct sink *sink)
{
    reorder_stop(&archive_sink_of(&sink->io)->reorder);
}

/* An archive is always sent whole, so nothing of it is worth keeping. */
static void destroy(struct sink *sink, bool keep_partial)
{
    struct archive_sink *self = archive_sink_of(&sink->io);
    struct error ignored; /* `relaycp clean` can try again. */

    sink->stuck = !reorder_free(&self->reorder);
    if (sink->stuck)
        return;
    spool_destroy(self->spool);
    if (!self->placement.committed)
        (void)remove_folder(self, &ignored);
    stage_abandon(&self->placement, false);
    placement_free(&self->placement);
    beneath_free(&self->folder);
    io_close(&self->base);
}

struct sink *archive_sink_create(const struct sink_config *config, struct error *error)
{
    static const struct block_io_ops io_ops = {.write = write_block};
    static const struct sink_ops ops = {.prepare = prepare,
                                        .finish = finish,
                                        .commit = commit,
                                        .status = get_status,
                                        .interrupt = interrupt,
                                        .destroy = destroy};
    struct archive_sink *self = sink_allocate(sizeof *self, &io_ops, &ops, config, error);

    if (!self)
        return NULL;
    self->base = -1;
    if (reorder_init(&self->reorder, &self->sink.config, error))
        return &self->sink;
    sink_destroy(&self->sink, false);
    return NULL;
}
