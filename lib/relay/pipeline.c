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
    for (size_t i = 0; i < WORKERS_MAX; i++) {
        codec_destroy(pipeline->codecs[i]);
        differ_destroy(pipeline->differs[i]);
    }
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

static struct differ *differ_of(struct pipeline *pipeline, unsigned worker, struct error *error)
{
    if (!pipeline->differs[worker])
        pipeline->differs[worker] = differ_create(&pipeline->params, error);
    return pipeline->differs[worker];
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
    struct old_extent old[BLOCK_EXTENTS_MAX];

    if (!codec)
        return false;
    block.number = number;
    io->ops->shape(io, &block);
    memset(old, 0, block.count * sizeof *old);
    io->ops->hash_old(io, worker, &block, old, codec_scratch(codec));
    old_sums_put(old_sums, old, block.count);
    return add_time(&pipeline->reading, began, !old_sums->failed || FAIL_MEMORY(error));
}

static uint64_t new_bytes_of(const struct extent *extent)
{
    if (extent->state < EXTENT_PRESENT)
        return 0;
    return extent->difference_length > 0 ? extent->difference_length : extent->length;
}

static struct block_totals totals_of(const struct block *block)
{
    struct block_totals totals = {.digest = codec_block_digest(block)};

    for (uint32_t i = 0; i < block->count; i++) {
        totals.bytes += block->extents[i].length;
        totals.new_bytes += new_bytes_of(&block->extents[i]);
    }
    return totals;
}

/* Whether the consumer can do without the data of an extent that has a checksum. */
static bool sum_suffices(const struct pipeline *pipeline, const struct block *block,
                         const struct extent *extent, const struct old_extent *old)
{
    return (pipeline->params.sums_only && !block->preamble) ||
           old_sums_match(old, extent->sum) != 0;
}

static bool fail_as_changed(const struct pipeline *pipeline, struct block *block, uint32_t index,
                            struct error *error)
{
    struct block_io *io = pipeline->io;

    error_set(error, "changed while it was being read");
    if (io->ops->explain_change)
        io->ops->explain_change(io, block, index, error);
    return false;
}

/* The making of one answer. */
struct load {
    struct pipeline *pipeline;
    unsigned worker;
    struct block block;
    struct old_extent old[BLOCK_EXTENTS_MAX]; /* What the consumer has. */
    bool is_first_reading[BLOCK_EXTENTS_MAX]; /* The ledger had no checksum for the extent. */
    bool has_first_reading;
};

static bool needs_data(const struct load *load, uint32_t index)
{
    return !load->old[index].is_trusted &&
           !sum_suffices(load->pipeline, &load->block, &load->block.extents[index],
                         &load->old[index]);
}

/* Marks as present what has to be read. A consumer's proof stands in for a first reading. */
static bool choose_reads(struct load *load, struct error *error)
{
    struct block *block = &load->block;

    load->has_first_reading = false;
    for (uint32_t i = 0; i < block->count; i++) {
        const struct old_extent *old = &load->old[i];
        struct extent *extent = &block->extents[i];
        bool is_first = extent->state == EXTENT_UNKNOWN && !old->is_trusted;

        /* A block that has come bare gets its checksum only when it first has to be sealed. */
        if (is_first && !load->pipeline->is_origin && !block->preamble &&
            !load->pipeline->io->ops->find_bytes)
            return FAIL(error, "this host has no checksum for block %" PRIu64, block->number);
        if (is_first && old->is_proven && load->pipeline->params.takes_proofs && !block->preamble) {
            extent->state = EXTENT_SUMMED;
            extent->sum = old->sums[__builtin_ctz(old->versions)];
        } else if (is_first || needs_data(load, i)) {
            extent->state = EXTENT_PRESENT;
        }
        load->is_first_reading[i] = is_first;
        load->has_first_reading |= is_first;
    }
    return true;
}

/* Hashes what was read. A checksum that is known must match. */
static bool sum_reads(struct load *load, struct error *error)
{
    for (uint32_t i = 0; i < load->block.count; i++) {
        struct extent *extent = &load->block.extents[i];

        if (extent->state != EXTENT_PRESENT)
            continue;
        struct checksum sum = checksum_of(extent->data, extent->length);
        if (!load->is_first_reading[i] && !checksum_equal(sum, extent->sum))
            return fail_as_changed(load->pipeline, &load->block, i, error);
        extent->sum = sum;
    }
    return true;
}

static bool can_take_difference(const struct load *load, uint32_t index)
{
    return needs_data(load, index) &&
           old_sums_have_base(&load->old[index], load->block.extents[index].base);
}

/*
 * A first reading settles whether an extent has a base, whoever asks. So the other hosts try only
 * those differences that pay, and know when the origin has one that they cannot make.
 */
static void try_difference(struct load *load, struct differ *differ, uint32_t index, uint64_t base)
{
    struct extent *extent = &load->block.extents[index];
    struct span difference = {0};

    if (base != checksum_shorten(extent->sum))
        difference = differ_make(differ, &load->block, index);
    if (difference.length == 0)
        return;
    extent->base = base;
    if (can_take_difference(load, index)) {
        extent->state = EXTENT_DIFFERENCE;
        extent->data = difference.data;
        extent->difference_length = (uint32_t)difference.length;
    }
}

static bool make_differences(struct load *load, struct error *error)
{
    struct differ *differ = differ_of(load->pipeline, load->worker, error);
    bool wanted[BLOCK_EXTENTS_MAX];

    if (!differ)
        return false;
    for (uint32_t i = 0; i < load->block.count; i++)
        wanted[i] = load->is_first_reading[i] || can_take_difference(load, i);

    const struct block *bases =
        differ_read_bases(differ, load->pipeline->io, load->worker, &load->block, wanted);
    for (uint32_t i = 0; i < load->block.count; i++)
        if (bases->extents[i].state == EXTENT_PRESENT)
            try_difference(load, differ, i, bases->extents[i].base);
    return true;
}

/*
 * Whether most of the answer is data for which the origin has differences, and this host no bases.
 */
static bool is_left_to_origin(const struct load *load)
{
    uint64_t all = 0, avoidable = 0;

    for (uint32_t i = 0; i < load->block.count; i++) {
        const struct extent *extent = &load->block.extents[i];

        all += new_bytes_of(extent);
        if (extent->state == EXTENT_PRESENT && can_take_difference(load, i))
            avoidable += extent->length;
    }
    return !load->pipeline->is_origin && 2 * avoidable > all;
}

static void drop_unneeded_data(struct load *load)
{
    for (uint32_t i = 0; i < load->block.count; i++)
        if (!needs_data(load, i))
            load->block.extents[i].state = load->old[i].is_trusted ? EXTENT_TRUSTED : EXTENT_SUMMED;
}

bool pipeline_load(struct pipeline *pipeline, unsigned worker, struct load_request request,
                   struct buffer *packed, struct block_totals *totals, struct error *error)
{
    struct block_io *io = pipeline->io;
    struct codec *codec = codec_of(pipeline, worker, error);
    struct load load; /* It is large, and mostly unused, so it is not cleared. */
    struct block *block = &load.block;

    if (!codec)
        return false;
    load.pipeline = pipeline;
    load.worker = worker;
    block->number = request.number;
    io->ops->shape(io, block);
    old_sums_get(request.old_sums, load.old, block->count);
    if ((!block->preamble && !ledger_read(&pipeline->ledger, block, error)) ||
        !choose_reads(&load, error))
        return false;

    /*
     * Data that travels as it is can be read straight into the slot, unless a stray write could
     * change it before it is hashed. A secret cannot, as a closed pair may still send from there.
     */
    bool is_secret = pipeline->params.encrypt || block->preamble;
    uint8_t *scratch =
        is_secret || pipeline->slots_may_change ? codec_scratch(codec) : packed->data;
    micros read_at = clock_now();
    if (!add_time(&pipeline->reading, read_at, io->ops->read(io, worker, block, scratch, error)))
        return false;

    micros began = clock_now();
    bool is_recorded = load.has_first_reading && !block->preamble;
    if (!sum_reads(&load, error) ||
        (pipeline->params.has_differences && !block->preamble && !make_differences(&load, error)) ||
        (is_recorded && !ledger_write(&pipeline->ledger, block, error)))
        return false;
    drop_unneeded_data(&load);
    if (request.wants_difference && is_left_to_origin(&load))
        return FAIL(error, "only the origin has a difference for block %" PRIu64, block->number);
    if (is_recorded && pipeline->is_origin)
        *totals = totals_of(block);
    return add_time(&pipeline->checking, began,
                    codec_pack(codec, block, request.is_apart, packed, error));
}

/* An answer may leave out only what this host's old sums cover, whoever it was made for. */
static bool match_old_sums(const struct pipeline *pipeline, struct block *block,
                           struct span old_sums)
{
    struct old_extent all_old[BLOCK_EXTENTS_MAX];

    old_sums_get(old_sums, all_old, block->count);
    for (uint32_t i = 0; i < block->count; i++) {
        struct extent *extent = &block->extents[i];
        const struct old_extent *old = &all_old[i];

        if ((extent->state == EXTENT_TRUSTED) != old->is_trusted ||
            (extent->state == EXTENT_SUMMED && !sum_suffices(pipeline, block, extent, old)) ||
            (extent->state == EXTENT_DIFFERENCE &&
             !(pipeline->params.has_differences && old_sums_have_base(old, extent->base))))
            return false;
        extent->matches = old->is_trusted ? old->versions : old_sums_match(old, extent->sum);
    }
    return true;
}

static enum check_result apply_differences(struct pipeline *pipeline, unsigned worker,
                                           struct block *block, struct error *error)
{
    struct differ *differ = differ_of(pipeline, worker, error);
    bool wanted[BLOCK_EXTENTS_MAX];

    if (!differ)
        return CHECK_FAILED;
    for (uint32_t i = 0; i < block->count; i++)
        wanted[i] = block->extents[i].state == EXTENT_DIFFERENCE;

    const struct block *bases = differ_read_bases(differ, pipeline->io, worker, block, wanted);
    for (uint32_t i = 0; i < block->count; i++) {
        if (block->extents[i].state != EXTENT_DIFFERENCE)
            continue;
        if (bases->extents[i].state != EXTENT_PRESENT)
            return CHECK_STALE;
        if (!differ_apply(differ, block, i))
            return CHECK_DAMAGED;
    }
    return CHECK_PASSED;
}

enum check_result pipeline_check(struct pipeline *pipeline, unsigned worker, uint64_t number,
                                 struct span old_sums, struct packed_block packed,
                                 struct block *block, struct error *error)
{
    struct codec *codec = codec_of(pipeline, worker, error);
    micros began = clock_now();
    struct block_io *io = pipeline->io;
    enum check_result result = CHECK_PASSED;

    if (!codec)
        return CHECK_FAILED;
    /* Without a copy, what is written might not be what was checked. Decryption makes its own. */
    if (pipeline->slots_may_change && !pipeline->params.encrypt)
        packed.bytes = codec_copy(codec, packed.bytes);
    struct buffer room = {0};
    if (io->ops->find_room && !io->ops->find_room(io, worker, number, &room, error))
        return CHECK_FAILED;
    if (!codec_unpack(codec, number, packed, room, block) ||
        !match_old_sums(pipeline, block, old_sums))
        result = CHECK_DAMAGED;
    else if (pipeline->params.has_differences && !block->preamble)
        result = apply_differences(pipeline, worker, block, error);
    if (result == CHECK_PASSED && old_sums.length > 0 && io->ops->secure_old &&
        !io->ops->secure_old(io, worker, block, codec_scratch(codec)))
        result = CHECK_STALE;
    add_time(&pipeline->checking, began, true);
    return result;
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

bool pipeline_load_bare(struct pipeline *pipeline, unsigned worker, uint64_t number, uint8_t *bytes,
                        struct error *error)
{
    struct block_io *io = pipeline->io;
    struct block block; /* It is large, and mostly unused, so it is not cleared. */
    const struct extent *extent = block.extents;

    block.number = number;
    io->ops->shape(io, &block);
    block.extents[0].state = EXTENT_PRESENT;
    if (!io->ops->read(io, worker, &block, bytes, error))
        return false;
    if (extent->data != bytes)
        memcpy(bytes, extent->data, extent->length);
    return true;
}

bool pipeline_write_bare(struct pipeline *pipeline, unsigned worker, uint64_t number,
                         struct span bytes, struct error *error)
{
    struct block block;

    block.number = number;
    block_shape_single(&block, bytes.length);
    block.extents[0].state = EXTENT_PRESENT;
    block.extents[0].data = bytes.data;
    return pipeline->io->ops->write(pipeline->io, worker, &block, error);
}
