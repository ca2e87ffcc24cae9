/* What the workers do for a transfer. A run_ function is a worker's, and an end_ one the loop's. */
#include "relay/transfer_state.h"

static struct chore *chore_of(struct task *task)
{
    return CONTAINER_OF(task, struct chore, task);
}

static uint32_t slot_of(const struct chore *chore)
{
    return (uint32_t)(chore - chore->transfer->chores);
}

static uint8_t *memory_of(const struct chore *chore)
{
    return chore->transfer->pool + slot_of(chore) * chore->transfer->slot_size;
}

static struct chore *survey_of(const struct transfer *transfer, uint64_t block)
{
    return &transfer->chores[transfer->slot_count + block % transfer->window];
}

struct span claims_for(const struct transfer *transfer, uint64_t block)
{
    const struct chore *survey = survey_of(transfer, block);

    return survey->block == block ? buffer_span(&survey->old_sums) : (struct span){0};
}

static void keep_error(struct chore *chore, const struct error *error)
{
    chore->error = malloc(sizeof *chore->error);
    if (chore->error)
        *chore->error = *error;
}

static void fail(struct chore *chore)
{
    static const struct error out_of_memory = {.text = "out of memory"};
    struct transfer *transfer = chore->transfer;

    if (!transfer->failed)
        transfer->config.failed(transfer->config.context,
                                chore->error ? chore->error : &out_of_memory);
    transfer->failed = true;
}

static void count(struct chore *chore)
{
    struct tally *total = &chore->transfer->tally;

    total->digest = checksum_add(total->digest, chore->tally.digest);
    total->bytes += chore->tally.bytes;
    total->new_bytes += chore->tally.new_bytes;
}

/* Every task ends here. */
static void end_chore(struct task *task)
{
    struct chore *chore = chore_of(task);

    chore->transfer->chores_out--;
    timer_soon(&chore->transfer->run);
    if (!chore->transfer->retired)
        chore->end(chore);
}

static void run_hash_old(struct task *task, unsigned worker)
{
    struct chore *chore = chore_of(task);

    chore->old_sums.length = 0;
    pipeline_hash_old(&chore->transfer->pipeline, worker, chore->block, &chore->old_sums);
}

static void end_hash_old(struct chore *chore)
{
    if (chore->old_sums.failed)
        fail(chore);
    else
        engine_on_old_hashed(stir(chore->transfer), chore->block,
                             codec_fingerprint(buffer_span(&chore->old_sums)));
}

static void run_write(struct task *task, unsigned worker)
{
    struct chore *chore = chore_of(task);
    struct error error;

    chore->result = pipeline_write(
        &chore->transfer->pipeline, worker, chore->block, claims_for(chore->transfer, chore->block),
        (struct span){memory_of(chore), chore->length}, &chore->tally, &error);
    if (chore->result == WRITE_FAILED)
        keep_error(chore, &error);
}

static void end_write(struct chore *chore)
{
    struct transfer *transfer = chore->transfer;

    if (chore->result == WRITE_FAILED) {
        fail(chore);
        return;
    }
    count(chore);
    engine_on_written(stir(transfer), slot_of(chore), chore->result == WRITE_DONE);
    transfer->config.advanced(transfer->config.context);
}

static void run_load(struct task *task, unsigned worker)
{
    struct chore *chore = chore_of(task);
    struct pipeline *pipeline = &chore->transfer->pipeline;
    struct buffer packed = buffer_over(memory_of(chore), chore->transfer->slot_size);
    struct error error;
    bool loaded = pipeline_load(pipeline, worker, chore->block, buffer_span(&chore->old_sums),
                                &packed, &chore->tally, &error);

    chore->length = loaded ? packed.length : 0;
    if (!loaded && pipeline->is_source)
        keep_error(chore, &error);
}

/* A relay that cannot read a block back only answers "gone". */
static void end_load(struct chore *chore)
{
    if (chore->length == 0 && chore->transfer->pipeline.is_source) {
        fail(chore);
        return;
    }
    count(chore);
    engine_on_loaded(stir(chore->transfer), slot_of(chore), chore->length);
}

static void submit(struct chore *chore, uint64_t block, void (*run)(struct task *, unsigned),
                   void (*end)(struct chore *))
{
    chore->task = (struct task){.run = run, .done = end_chore};
    chore->end = end;
    chore->block = block;
    chore->tally = (struct tally){0};
    chore->transfer->chores_out++;
    workers_submit(chore->transfer->config.workers, &chore->task);
}

void chore_survey(struct transfer *transfer, uint64_t block)
{
    submit(survey_of(transfer, block), block, run_hash_old, end_hash_old);
}

void chore_store(struct chore *chore, uint64_t block)
{
    submit(chore, block, run_write, end_write);
}

void chore_load(struct chore *chore, uint64_t block, struct span old_sums)
{
    /* If this copy fails, the answer only carries more than it had to. */
    buffer_free(&chore->old_sums);
    if (old_sums.length > 0)
        buffer_append(&chore->old_sums, old_sums.data, old_sums.length);
    submit(chore, block, run_load, end_load);
}
