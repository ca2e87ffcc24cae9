#include "payload/sink.h"

#include "base/hasher.h"
#include "base/memory.h"

static void shape_nothing(struct block_io *io, struct block *block)
{
    block_shape_single(block, 1);
}

static bool refuse_block(struct block_io *io, unsigned worker, struct block *block,
                         struct error *error)
{
    return FAIL(error, "this job has no data");
}

static bool read_nothing(struct block_io *io, unsigned worker, struct block *block,
                         uint8_t *scratch, struct error *error)
{
    return refuse_block(io, worker, block, error);
}

void *sink_allocate(size_t size, const struct block_io_ops *io_ops, const struct sink_ops *ops,
                    const struct sink_config *config, struct error *error)
{
    /* Having `read` lets the host serve the preamble to others at any time. */
    static const struct block_io_ops no_blocks = {
        .shape = shape_nothing, .read = read_nothing, .write = refuse_block};
    struct sink *sink = memory_allocate(1, size, error);

    if (sink) {
        sink->io.ops = io_ops ? io_ops : &no_blocks;
        sink->ops = ops;
        sink->config = *config;
        sink->exit_status = -1;
    }
    return sink;
}

struct sink *sink_create_none(const struct sink_config *config, struct error *error)
{
    static const struct sink_ops ops = {0};

    return sink_allocate(sizeof(struct sink), NULL, &ops, config, error);
}

enum sink_state sink_get_status(struct sink *sink, struct sink_status *status, struct error *error)
{
    *status = (struct sink_status){0};
    return sink->ops->status ? sink->ops->status(sink, status, error) : SINK_WORKING;
}

void sink_cancel(struct sink *sink)
{
    if (!sink)
        return;
    sink->cancelled = true;
    if (sink->ops->interrupt)
        sink->ops->interrupt(sink);
}

bool sink_destroy(struct sink *sink, bool keep_partial)
{
    if (!sink)
        return true;
    if (sink->ops->destroy)
        sink->ops->destroy(sink, keep_partial);
    if (sink->stuck)
        return false;
    buffer_free(&sink->mounts);
    ranges_free(&sink->held);
    ranges_free(&sink->mismatches);
    buffer_free(&sink->sums);
    buffer_free(&sink->warnings);
    buffer_free(&sink->findings);
    buffer_free(&sink->receipt);
    buffer_free(&sink->rank_statuses);
    free(sink);
    return true;
}

void sink_request_put(struct buffer *buffer, const struct sink_request *request)
{
    wire_put_u32(buffer, request->kind);
    wire_put_string(buffer, request->destination);
    wire_put_string(buffer, request->holder);
    wire_put_u64(buffer, request->job);
    wire_put_blob(buffer, request->words);
    wire_put_blob(buffer, request->ignored);
    wire_put_blob(buffer, request->spared);
    wire_put_blob(buffer, request->older_folders);
    wire_put_u32(buffer, request->manifest_length);
    wire_put_u32(buffer, (uint32_t)(request->wait / MILLISECOND));
    wire_put_u32(buffer, request->hashes);
    wire_put_u8(buffer, request->is_download);
    wire_put_u8(buffer, request->dry_run);
    wire_put_u8(buffer, request->atomic);
    wire_put_u8(buffer, request->delete_extra);
    wire_put_u8(buffer, request->lists_removed);
    wire_put_u8(buffer, request->never_deletes);
    wire_put_u8(buffer, request->only_adds);
    wire_put_u8(buffer, request->keeps_metadata);
    wire_put_u8(buffer, request->checks_disk);
    wire_put_u8(buffer, request->finds_moved_files);
    wire_put_u8(buffer, request->in_place);
    wire_put_u8(buffer, request->sparse);
    wire_put_u8(buffer, request->quick);
    wire_put_u8(buffer, request->sync);
    wire_put_u32(buffer, request->ranks);
    wire_put_u32(buffer, request->program);
    wire_put_u64(buffer, request->library_size);
    wire_put_u8(buffer, request->fail_fast);
}

void sink_request_get(struct reader *reader, struct sink_request *request)
{
    request->kind = wire_get_bounded(reader, 0, SINK_KINDS - 1);
    request->destination = wire_get_string(reader);
    request->holder = wire_get_string(reader);
    request->job = wire_get_u64(reader);
    request->words = wire_get_blob(reader);
    request->ignored = wire_get_blob(reader);
    request->spared = wire_get_blob(reader);
    request->older_folders = wire_get_blob(reader);
    request->manifest_length = wire_get_u32(reader);
    request->wait = wire_get_u32(reader) * MILLISECOND;
    request->hashes = wire_get_bounded(reader, 0, (1U << HASH_KINDS) - 1);
    request->is_download = wire_get_u8(reader);
    request->dry_run = wire_get_u8(reader);
    request->atomic = wire_get_u8(reader);
    request->delete_extra = wire_get_u8(reader);
    request->lists_removed = wire_get_u8(reader);
    request->never_deletes = wire_get_u8(reader);
    request->only_adds = wire_get_u8(reader);
    request->keeps_metadata = wire_get_u8(reader);
    request->checks_disk = wire_get_u8(reader);
    request->finds_moved_files = wire_get_u8(reader);
    request->in_place = wire_get_u8(reader);
    request->sparse = wire_get_u8(reader);
    request->quick = wire_get_u8(reader);
    request->sync = wire_get_u8(reader);
    request->ranks = wire_get_bounded(reader, 0, RANKS_PER_HOST_MAX);
    request->program = wire_get_bounded(reader, 0, PROGRAM_ORIGINS - 1);
    request->library_size = wire_get_u64(reader);
    request->fail_fast = wire_get_u8(reader);
}
