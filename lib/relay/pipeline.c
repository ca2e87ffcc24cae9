#include "relay/pipeline.h"

#include <inttypes.h>

#include "base/memory.h"

bool pipeline_open(struct pipeline *pipeline, const struct key *job_key, uint32_t transfer,
                   uint64_t ledger_wrap, struct error *error)
{
    pipeline->ledger.fd = -1;
    for (size_t i = 0; i < WORKERS_MAX; i++)
        if (!(pipeline->codecs[i] = codec_create(job_key, transfer, &pipeline->params, error)))
            return false;
    return !pipeline->io->ops->read || ledger_open(&pipeline->ledger, ledger_wrap, error);
}

void pipeline_close(struct pipeline *pipeline)
{
    ledger_close(&pipeline->ledger);
    for (size_t i = 0; i < WORKERS_MAX; i++)
        codec_destroy(pipeline->codecs[i]);
}

struct effort pipeline_effort(const struct pipeline *pipeline)
{
    struct effort effort = {.reading = pipeline->reading, .writing = pipeline->writing};

    effort.checking = MAX(pipeline->working - effort.reading - effort.writing, 0);
    return effort;
}

/* Passes on the result of the work that began then. */
static bool charge(_Atomic micros *account, micros began, bool result)
{
    *account += clock_now() - began;
    return result;
}

static bool read_block(struct pipeline *pipeline, unsigned worker, struct block *block,
                       struct error *error)
{
    micros began = clock_now();

    return charge(&pipeline->reading, began,
                  pipeline->io->ops->read(pipeline->io, worker, block,
                                          codec_scratch(pipeline->codecs[worker]), error));
}

static bool write_block(struct pipeline *pipeline, unsigned worker, struct block *block,
                        struct error *error)
{
    micros began = clock_now();

    /* A store that is given only checksums reads, to compare them. */
    return charge(pipeline->params.sums_only ? &pipeline->reading : &pipeline->writing, began,
                  pipeline->io->ops->write(pipeline->io, worker, block, error));
}

void pipeline_hash_old(struct pipeline *pipeline, unsigned worker, uint64_t number,
                       struct buffer *old_sums)
{
    struct block_io *io = pipeline->io;
    micros began = clock_now();
    struct block block;

    block.number = number;
    io->ops->shape(io, &block);
    io->ops->hash_old(io, worker, &block, codec_scratch(pipeline->codecs[worker]));
    codec_put_old_sums(old_sums, &block);
    charge(&pipeline->reading, began, true);
    charge(&pipeline->working, began, true);
}

static struct tally tally_of(const struct block *block)
{
    struct tally tally = {.digest = codec_block_digest(block)};

    for (uint32_t i = 0; i < block->count; i++) {
        tally.bytes += block->extents[i].length;
        if (block->extents[i].state == EXTENT_PRESENT)
            tally.new_bytes += block->extents[i].length;
    }
    return tally;
}

/* Whether the asker can do without the data of an extent that has a checksum. */
static bool sum_suffices(const struct pipeline *pipeline, const struct block *block,
                         const struct extent *extent, const struct extent *claim)
{
    return (pipeline->params.sums_only && !block->preamble) ||
           (claim->state == EXTENT_SUMMED && checksum_equal(claim->sum, extent->sum));
}

/* Marks as present what has to be read, and notes which checksums the ledger lacked. */
static bool choose_reads(const struct pipeline *pipeline, struct block *block,
                         const struct extent *old_sums, bool *first_reading, struct error *error)
{
    for (uint32_t i = 0; i < block->count; i++) {
        struct extent *extent = &block->extents[i];

        first_reading[i] = extent->state == EXTENT_UNKNOWN && old_sums[i].state != EXTENT_TRUSTED;
        if (first_reading[i] && !pipeline->is_source && !block->preamble)
            return FAIL(error, "this host has no checksum for block %" PRIu64, block->number);
        if (first_reading[i] || (old_sums[i].state != EXTENT_TRUSTED &&
                                 !sum_suffices(pipeline, block, extent, &old_sums[i])))
            extent->state = EXTENT_PRESENT;
    }
    return true;
}

static bool sum_reads(const struct pipeline *pipeline, struct block *block,
                      const bool *first_reading, struct tally *tally, struct error *error)
{
    struct block_io *io = pipeline->io;
    bool learnt = false;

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
        learnt |= first_reading[i];
    }
    if (!learnt || block->preamble)
        return true;
    *tally = tally_of(block);
    return ledger_write(&pipeline->ledger, block, error);
}

bool pipeline_load(struct pipeline *pipeline, unsigned worker, uint64_t number, struct span claimed,
                   struct buffer *packed, struct tally *tally, struct error *error)
{
    struct block_io *io = pipeline->io;
    struct codec *codec = pipeline->codecs[worker];
    micros began = clock_now();
    struct reader reader = reader_over(claimed);
    struct extent old_sums[BLOCK_EXTENTS_MAX] = {0};
    bool first_reading[BLOCK_EXTENTS_MAX] = {0};
    struct block block;

    block.number = number;
    io->ops->shape(io, &block);
    for (uint32_t i = 0; i < block.count; i++)
        old_sums[i] = codec_get_old_sum(&reader);
    if ((!block.preamble && !ledger_read(&pipeline->ledger, &block, error)) ||
        !choose_reads(pipeline, &block, old_sums, first_reading, error) ||
        !read_block(pipeline, worker, &block, error) ||
        !sum_reads(pipeline, &block, first_reading, tally, error))
        return false;

    for (uint32_t i = 0; i < block.count; i++) {
        if (old_sums[i].state == EXTENT_TRUSTED)
            block.extents[i].state = EXTENT_TRUSTED;
        else if (sum_suffices(pipeline, &block, &block.extents[i], &old_sums[i]))
            block.extents[i].state = EXTENT_SUMMED;
    }
    return charge(&pipeline->working, began, codec_pack(codec, &block, packed, error));
}

/* An answer may leave out only what this host has claimed, whoever it was made for. */
static bool answers_claims(const struct pipeline *pipeline, const struct block *block,
                           struct span claimed)
{
    struct reader reader = reader_over(claimed);

    for (uint32_t i = 0; i < block->count; i++) {
        const struct extent *extent = &block->extents[i];
        struct extent claim = codec_get_old_sum(&reader);

        if ((extent->state == EXTENT_TRUSTED) != (claim.state == EXTENT_TRUSTED) ||
            (extent->state == EXTENT_SUMMED && !sum_suffices(pipeline, block, extent, &claim)))
            return false;
    }
    return true;
}

enum write_result pipeline_write(struct pipeline *pipeline, unsigned worker, uint64_t number,
                                 struct span old_sums, struct span packed, struct tally *tally,
                                 struct error *error)
{
    micros began = clock_now();
    struct codec *codec = pipeline->codecs[worker];
    struct block block;
    struct error ignored; /* without its record a block cannot be served, which is all */

    /* Decryption makes its own copy. Else what is checked might not be what is written. */
    if (pipeline->slots_may_change && !pipeline->params.encrypt)
        packed = codec_copy(codec, packed);
    if (!codec_unpack(codec, number, packed, &block) || !answers_claims(pipeline, &block, old_sums))
        return WRITE_DAMAGED;
    if (!write_block(pipeline, worker, &block, error))
        return WRITE_FAILED;
    if (block.preamble)
        return WRITE_DONE;

    micros written_at = clock_now();
    if (pipeline->ledger.fd >= 0)
        charge(&pipeline->writing, written_at, ledger_write(&pipeline->ledger, &block, &ignored));
    *tally = tally_of(&block);
    charge(&pipeline->working, began, true);
    return WRITE_DONE;
}
