/*
 * The memory behind a slot. A payload that is in memory itself can stand in for some or all of it,
 * which spares a copy at each end:
 *
 *   a bare answer    is the block's own memory, or else in the pool for bare answers
 *   a clear one      has its data in the block's own memory, and only its table in the pool
 *   a sealed one     is all in the pool
 */
#include "relay/transfer_state.h"

static struct iovec find_own_memory(const struct transfer *transfer, const struct action *action)
{
    struct block_io *io = transfer->pipelines[action->at_origin ? SIDE_ORIGIN : SIDE_SINK].io;
    uint8_t *bytes = NULL;
    size_t length = io->ops->find_bytes(io, action->block, &bytes);

    return (struct iovec){bytes, length};
}

static bool find_bare_room(struct transfer *transfer, const struct action *action,
                           struct block_task *task, struct error *error)
{
    static const struct network no_transports;
    struct iovec own = find_own_memory(transfer, action);

    task->is_in_place = own.iov_base != NULL;
    if (!task->is_in_place) {
        transfer->bare_pool.network = &no_transports;
        transfer->bare_pool.slot_size = transfer->pool->slot_size;
        if (!pool_grow(&transfer->bare_pool, transfer->buffers.slots, error))
            return false;
        own.iov_base = slice_address(pool_slice(&transfer->bare_pool, action->slot, 0));
    }
    task->room = (struct slice){.length = own.iov_len, .apart = own};
    return true;
}

static void keep_data_apart(const struct transfer *transfer, const struct action *action,
                            struct block_task *task)
{
    const struct transfer_config *config = &transfer->config;

    if (config->params.encrypt || !transfer_is_in_memory(transfer) ||
        !network_allows_apart(links_network(config->links)))
        return;

    struct iovec own = find_own_memory(transfer, action);
    if (own.iov_base)
        task->room.apart = own;
}

bool transfer_prepare_slot(struct transfer *transfer, const struct action *action)
{
    struct block_task *task = &transfer->tasks[action->slot];
    struct error error;

    task->is_bare = action->is_bare;
    task->is_in_place = false;
    task->room = pool_slice(transfer->pool, action->slot, transfer->pool->slot_size);
    if (!action->is_bare)
        keep_data_apart(transfer, action, task);
    if (!action->is_bare || find_bare_room(transfer, action, task, &error))
        return true;
    transfer->stopped = true;
    loop_abort(transfer->config.loop, &error);
    return false;
}
