/* The workers' tasks for a transfer: each runs a step of the pipeline, and ends as an event. */
#include "relay/transfer_state.h"

static uint32_t slot_of(const struct block_task *task)
{
    return (uint32_t)(task - task->transfer->tasks);
}

static struct block_task *hashing_task(const struct transfer *transfer, uint64_t block)
{
    const struct transfer_params *params = &transfer->config.params;

    return &transfer->tasks[params->slots_max + block % params_widest_window(params)];
}

static struct pipeline *pipeline_of(const struct block_task *task)
{
    return &task->transfer->pipelines[task->side];
}

struct span transfer_old_sums(const struct transfer *transfer, uint64_t block)
{
    const struct block_task *hashing = hashing_task(transfer, block);

    return hashing->block == block ? buffer_span(&hashing->old_sums) : (struct span){0};
}

static bool hash_old(struct block_task *task, unsigned worker, struct error *error)
{
    task->old_sums.length = 0;
    return pipeline_hash_old(pipeline_of(task), worker, task->block, &task->old_sums, error);
}

/* This runs on the loop, while the worker is still busy with the block. */
static void announce_check(struct task *checked)
{
    struct block_task *task = CONTAINER_OF(checked, struct block_task, checked);

    engine_on_checked(transfer_wake_engine(task->transfer), slot_of(task));
}

/* An answer no longer than its block is compressed, so what has landed apart is not the data. */
static void close_gap_if_compressed(struct block_task *task)
{
    struct iovec *apart = &task->room.apart;

    if (task->length > apart->iov_len)
        return;
    memcpy(slice_address(task->room), apart->iov_base, task->length);
    *apart = (struct iovec){0};
}

static bool write_slot(struct block_task *task, unsigned worker, struct error *error)
{
    struct transfer *transfer = task->transfer;
    struct block block;

    close_gap_if_compressed(task);

    struct packed_block packed = {{slice_address(task->room), task->length},
                                  {task->room.apart.iov_base, task->room.apart.iov_len}};
    task->check = pipeline_check(pipeline_of(task), worker, task->block,
                                 transfer_old_sums(transfer, task->block), packed, &block, error);

    if (task->check != CHECK_PASSED)
        return task->check != CHECK_FAILED;
    task->checked = (struct task){.done = announce_check};
    workers_report(transfer->config.workers, worker, &task->checked);
    return pipeline_write(pipeline_of(task), worker, &block, &task->totals, error);
}

static bool write_bare_slot(struct block_task *task, unsigned worker, struct error *error)
{
    task->check = task->length == task->room.length ? CHECK_PASSED : CHECK_DAMAGED;
    if (task->check != CHECK_PASSED)
        return true;
    task->totals.bytes = task->totals.new_bytes = task->length;
    return task->is_in_place ||
           pipeline_write_bare(pipeline_of(task), worker, task->block,
                               (struct span){slice_address(task->room), task->length}, error);
}

static bool load_bare_slot(struct block_task *task, unsigned worker, struct error *error)
{
    task->totals.bytes = task->side == SIDE_ORIGIN ? task->room.length : 0;
    task->length = task->room.length;
    return task->is_in_place || pipeline_load_bare(pipeline_of(task), worker, task->block,
                                                   slice_address(task->room), error);
}

/* A block that cannot be read back is only "gone", since its origin still has it. */
static bool load_slot(struct block_task *task, unsigned worker, struct error *error)
{
    struct pipeline *pipeline = pipeline_of(task);
    struct buffer packed = buffer_over(slice_address(task->room), task->room.length);
    bool is_apart = task->room.apart.iov_len > 0;
    struct load_request request = {task->block, buffer_span(&task->old_sums),
                                   task->wants_difference, &is_apart};
    bool loaded = pipeline_load(pipeline, worker, request, &packed, &task->totals, error);

    if (!is_apart)
        task->room.apart = (struct iovec){0};
    task->length = loaded ? packed.length : 0;
    return loaded || !pipeline->is_origin;
}

/* This runs on a worker. */
static void run_task(struct task *work, unsigned worker)
{
    struct block_task *task = CONTAINER_OF(work, struct block_task, work);
    struct error error;

    if (task->kind == ACTION_HASH_OLD)
        task->ok = hash_old(task, worker, &error);
    else if (task->kind == ACTION_WRITE)
        task->ok = (task->is_bare ? write_bare_slot : write_slot)(task, worker, &error);
    else
        task->ok = (task->is_bare ? load_bare_slot : load_slot)(task, worker, &error);
    if (!task->ok && (task->error = malloc(sizeof error)))
        *task->error = error;
}

void transfer_fail(struct transfer *transfer, enum transfer_side side, const struct error *cause)
{
    static const struct error out_of_memory = {.text = "out of memory"};
    const struct transfer_config *config = &transfer->config;
    enum transfer_side other = side == SIDE_SINK ? SIDE_ORIGIN : SIDE_SINK;

    if (transfer->has_failed[side])
        return;
    transfer->has_failed[side] = true;
    transfer->stopped |= transfer->has_failed[other] || !transfer->pipelines[other].io;
    if (side == SIDE_SINK)
        engine_on_sink_lost(transfer->engine);
    else
        engine_on_offer(transfer->engine, 0, 0);
    (side == SIDE_SINK ? config->sink_failed
                       : config->origin_failed)(config->context, cause ? cause : &out_of_memory);
}

static void add_totals(struct transfer *transfer, const struct block_task *task)
{
    struct block_totals *sum = &transfer->totals[task->side];

    sum->digest = checksum_add(sum->digest, task->totals.digest);
    sum->bytes += task->totals.bytes;
    sum->new_bytes += task->totals.new_bytes;
    transfer->spared +=
        task->kind == ACTION_WRITE && 2 * task->totals.new_bytes < task->totals.bytes;
}

/* This runs on the loop, once the worker is done. */
static void end_task(struct task *work)
{
    struct block_task *task = CONTAINER_OF(work, struct block_task, work);
    struct transfer *transfer = task->transfer;
    struct engine *engine = transfer_wake_engine(transfer);

    transfer->tasks_running--;
    if (transfer->retired)
        return;
    if (!task->ok) {
        transfer_fail(transfer, task->side, task->error);
        free(task->error);
        task->error = NULL;
        if (task->kind == ACTION_LOAD)
            engine_on_loaded(engine, slot_of(task), 0);
        return;
    }
    add_totals(transfer, task);
    if (task->kind == ACTION_HASH_OLD) {
        engine_on_old_hashed(engine, task->block,
                             old_sums_fingerprint(buffer_span(&task->old_sums)));
    } else if (task->kind == ACTION_LOAD) {
        engine_on_loaded(engine, slot_of(task), task->length);
    } else if (task->check == CHECK_STALE) {
        hashing_task(transfer, task->block)->old_sums.length = 0;
        engine_on_stale(engine, slot_of(task));
    } else {
        if (task->is_bare && task->check == CHECK_PASSED)
            engine_on_checked(engine, slot_of(task));
        engine_on_written(engine, slot_of(task), task->check == CHECK_PASSED);
        transfer->config.advanced(transfer->config.context);
    }
}

/* A task in place is kept until the engine's run is over. Failing that, a worker can end it too. */
static void submit(struct transfer *transfer, struct block_task *task)
{
    struct error ignored;

    if (task->is_in_place && ARRAY_PUSH(&transfer->tasks_in_place, task, &ignored))
        return;
    if (task->kind == ACTION_WRITE)
        workers_submit_here(transfer->config.workers, &task->work);
    else
        workers_submit(transfer->config.workers, &task->work);
}

void transfer_start_task(struct transfer *transfer, const struct action *action)
{
    struct block_task *task = action->kind == ACTION_HASH_OLD
                                  ? hashing_task(transfer, action->block)
                                  : &transfer->tasks[action->slot];

    if (action->kind == ACTION_LOAD) {
        if (!transfer_prepare_slot(transfer, action))
            return;
        /* If this copy fails, the answer only carries more than it had to. */
        buffer_free(&task->old_sums);
        if (action->old_sums.length > 0)
            buffer_append(&task->old_sums, action->old_sums.data, action->old_sums.length);
    }
    task->transfer = transfer;
    task->work = (struct task){.run = run_task, .done = end_task};
    task->kind = action->kind;
    task->side = action->at_origin ? SIDE_ORIGIN : SIDE_SINK;
    task->block = action->block;
    task->wants_difference = action->wants_difference;
    task->totals = (struct block_totals){0};
    transfer->tasks_running++;
    transfer->most_tasks_running = MAX(transfer->most_tasks_running, transfer->tasks_running);
    submit(transfer, task);
}

void transfer_end_tasks_in_place(struct transfer *transfer)
{
    for (size_t i = 0; i < transfer->tasks_in_place.count; i++) {
        run_task(&transfer->tasks_in_place.items[i]->work, 0);
        end_task(&transfer->tasks_in_place.items[i]->work);
    }
    transfer->tasks_in_place.count = 0;
}
