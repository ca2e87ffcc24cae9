#include "relay/pipeline.h"

#include <inttypes.h>

#include "base/memory.h"

bool pipeline_open(struct pipeline *pipeline, const struct key *job_key, uint32_t transfer,
                   uint64_t ledger_wrap, struct error *error)
{
    pipeline->ledger.fd = -1;
    pipeline->job_key = *job_key;
    pipeline->transfer = transfer;
    return !pipeline->io->ops->read || ledger_open(&pipeline->ledger, ledger_wrap, error);
}

void pipeline_close(struct pipeline *pipeline)
{
    ledger_close(&pipeline->ledger);
    for (size_t i = 0; i < WORKERS_MAX; i++)
        codec_destroy(pipeline->codecs[i]);
}

struct work_times pipeline_work_times(const struct pipeline *pipeline)
{
    return (struct work_times){pipeline->reading, pipeline->checking, pipeline->writing};
}

static struct codec *codec_of(struct pipeline *pipeline, unsigned worker, struct error *error)
{
    if (!pipeline->codecs[worker])
        pipeline->codecs[worker] =
            codec_create(&pipeline->job_key, pipeline->transfer, &pipeline->params, error);
    return pipeline->codecs[worker];
}

/* Adds the time since `began` to `total`. Returns `result`, so that it can wrap the timed call. */
static bool add_time(_Atomic micros *total, micros began, bool result)
{
    *total += clock_now() - began;
    return result;
}

bool pipeline_hash_old(struct pipeline *pipeline, unsigned worker, uint64_t number,
                       struct buffer *old_sums, struct error *error)
{
    struct block_io *io = pipeline->io;
    struct codec *codec = codec_of(pipeline, worker, error);
    micros began = clock_now();
    struct block block;

    if (!codec)
        return false;
    block.number = number;
    io->ops->shape(io, &block);
    io->ops->hash_old(io, worker, &block, codec_scratch(codec));
    codec_put_old_sums(old_sums, &block);
    return add_time(&pipeline->reading, began, !old_sums->failed || FAIL_MEMORY(error));
}

static uint64_t bytes_present(const struct block *block)
{
    uint64_t bytes = 0;

    for (uint32_t i = 0; i < block->count; i++)
        if (block->extents[i].state == EXTENT_PRESENT)
            bytes += block->extents[i].length;
    return bytes;
}

static struct block_totals totals_of(const struct block *block)
{
    struct block_totals totals = {codec_block_digest(block), .new_bytes = bytes_present(block)};

    for (uint32_t i = 0; i < block->count; i++)
        totals.bytes += block->extents[i].length;
    return totals;
}

/* Whether the consumer can do without the data of an extent that has a checksum. */
static bool sum_suffices(const struct pipeline *pipeline, const struct block *block,
                         const struct extent *extent, const struct extent *old_sum)
{
    return (pipeline->params.sums_only && !block->preamble) ||
           (old_sum->state == EXTENT_SUMMED && checksum_equal(old_sum->sum, extent->sum));
}

/* Marks as present what has to be read, and sets `first_reading` where the ledger had no sum. */
static bool choose_reads(const struct pipeline *pipeline, struct block *block,
                         const struct extent *old_sums, bool *first_reading, struct error *error)
{
    for (uint32_t i = 0; i < block->count; i++) {
        struct extent *extent = &block->extents[i];

        first_reading[i] = extent->state == EXTENT_UNKNOWN && old_sums[i].state != EXTENT_TRUSTED;
        if (first_reading[i] && !pipeline->is_origin && !block->preamble)
            return FAIL(error, "this host has no checksum for block %" PRIu64, block->number);
        if (first_reading[i] || (old_sums[i].state != EXTENT_TRUSTED &&
                                 !sum_suffices(pipeline, block, extent, &old_sums[i])))
            extent->state = EXTENT_PRESENT;
    }
    return true;
}

/* Hashes what was read. A new checksum goes into the ledger, and a known one must match. */
static bool sum_reads(const struct pipeline *pipeline, struct block *block,
                      const bool *first_reading, struct block_totals *totals, struct error *error)
{
    struct block_io *io = pipeline->io;
    bool has_new_sums = false;

    for (uint32_t i = 0; i < block->count; i++) {
        struct extent *extent = &block->extents[i];

        if (extent->state != EXTENT_PRESENT)
            continue;
        struct checksum sum = checksum_of(extent->data, extent->length);
        if (!first_reading[i] && !checksum_equal(sum, extent->sum)) {
            error_set(error, "changed while it was being read");
            if (io->ops->explain_change)
                io->ops->explain_change(io, block, i, error);
            return false;
        }
        extent->sum = sum;
        has_new_sums |= first_reading[i];
    }
    if (!has_new_sums || block->preamble)
        return true;
    *totals = totals_of(block);
    return ledger_write(&pipeline->ledger, block, error);
}

bool pipeline_load(struct pipeline *pipeline, unsigned worker, uint64_t number,
                   struct span encoded_sums, struct buffer *packed, struct block_totals *totals,
                   struct error *error)
{
    struct block_io *io = pipeline->io;
    struct codec *codec = codec_of(pipeline, worker, error);
    struct reader reader = reader_over(encoded_sums);
    struct extent old_sums[BLOCK_EXTENTS_MAX] = {0};
    bool first_reading[BLOCK_EXTENTS_MAX] = {0};
    struct block block;

    if (!codec)
        return false;
    block.number = number;
    io->ops->shape(io, &block);
    for (uint32_t i = 0; i < block.count; i++)
        old_sums[i] = codec_get_old_sum(&reader);
    if ((!block.preamble && !ledger_read(&pipeline->ledger, &block, error)) ||
        !choose_reads(pipeline, &block, old_sums, first_reading, error))
        return false;

    /*
     * Data that travels as it is can be read straight into the slot, unless a stray write could
     * change it before it is hashed. A secret cannot, as a closed pair may still send from there.
     */
    bool is_secret = pipeline->params.encrypt || block.preamble;
    uint8_t *scratch =
        is_secret || pipeline->slots_may_change ? codec_scratch(codec) : packed->data;
    micros read_at = clock_now();
    if (!add_time(&pipeline->reading, read_at, io->ops->read(io, worker, &block, scratch, error)))
        return false;

    micros began = clock_now();
    if (!sum_reads(pipeline, &block, first_reading, totals, error))
        return false;
    for (uint32_t i = 0; i < block.count; i++) {
        if (old_sums[i].state == EXTENT_TRUSTED)
            block.extents[i].state = EXTENT_TRUSTED;
        else if (sum_suffices(pipeline, &block, &block.extents[i], &old_sums[i]))
            block.extents[i].state = EXTENT_SUMMED;
    }
    if (totals->bytes > 0)
        totals->new_bytes = bytes_present(&block);
    return add_time(&pipeline->checking, began, codec_pack(codec, &block, packed, error));
}

/* An answer may leave out only what this host's old sums cover, whoever it was made for. */
static bool matches_old_sums(const struct pipeline *pipeline, const struct block *block,
                             struct span encoded_sums)
{
    struct reader reader = reader_over(encoded_sums);

    for (uint32_t i = 0; i < block->count; i++) {
        const struct extent *extent = &block->extents[i];
        struct extent old_sum = codec_get_old_sum(&reader);

        if ((extent->state == EXTENT_TRUSTED) != (old_sum.state == EXTENT_TRUSTED) ||
            (extent->state == EXTENT_SUMMED && !sum_suffices(pipeline, block, extent, &old_sum)))
            return false;
    }
    return true;
}

enum check_result pipeline_check(struct pipeline *pipeline, unsigned worker, uint64_t number,
                                 struct span old_sums, struct span packed, struct block *block,
                                 struct error *error)
{
    struct codec *codec = codec_of(pipeline, worker, error);
    micros began = clock_now();

    if (!codec)
        return CHECK_FAILED;
    /* Without a copy, what is written might not be what was checked. Decryption makes its own. */
    if (pipeline->slots_may_change && !pipeline->params.encrypt)
        packed = codec_copy(codec, packed);

    bool intact =
        codec_unpack(codec, number, packed, block) && matches_old_sums(pipeline, block, old_sums);
    return add_time(&pipeline->checking, began, intact) ? CHECK_PASSED : CHECK_DAMAGED;
}

bool pipeline_write(struct pipeline *pipeline, unsigned worker, struct block *block,
                    struct block_totals *totals, struct error *error)
{
    /* Block I/O that is given only checksums spends its time reading, to compare them. */
    _Atomic micros *io_time = pipeline->params.sums_only ? &pipeline->reading : &pipeline->writing;
    micros began = clock_now();
    struct error ignored; /* Without its record, a block only cannot be served from the disk. */
    bool written = pipeline->io->ops->write(pipeline->io, worker, block, error);

    if (written && !block->preamble) {
        if (pipeline->ledger.fd >= 0)
            (void)ledger_write(&pipeline->ledger, block, &ignored);
        *totals = totals_of(block);
    }
    return add_time(io_time, began, written);
}
