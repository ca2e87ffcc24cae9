/*
 * The link from a host to itself, over which an origin gets its own copy. The engine asks and
 * answers as on any other link, so one reading serves this host and its consumer alike.
 */
#include <string.h>

#include "relay/transfer_state.h"

void transfer_loop_back(struct transfer *transfer, const struct action *action)
{
    struct error error;

    if (!ARRAY_PUSH(&transfer->loopback, *action, &error))
        loop_abort(transfer->config.loop, &error);
}

static void deliver_ask(struct transfer *transfer, const struct action *action)
{
    struct span old_sums = transfer_old_sums(transfer, action->block);
    struct ask ask = {action->block, action->low, action->slot, old_sums_fingerprint(old_sums),
                      .old_sums = old_sums};

    if (transfer_prepare_slot(transfer, action) &&
        !engine_on_ask(transfer_wake_engine(transfer), action->host, &ask))
        transfer_fail(transfer, SIDE_SINK, NULL);
}

static uint8_t *memory_of(const struct transfer *transfer, uint32_t slot)
{
    return slice_address(transfer->tasks[slot].room);
}

static void deliver_answer(struct transfer *transfer, const struct action *action)
{
    struct engine *engine = transfer_wake_engine(transfer);

    if (action->kind == ACTION_ANSWER) {
        size_t length = transfer->tasks[action->slot].length;

        memcpy(memory_of(transfer, action->ticket), memory_of(transfer, action->slot), length);
        transfer->tasks[action->ticket].length = length;
        engine_on_answer(engine, action->ticket, length);
    } else {
        engine_on_gone(engine, action->ticket);
    }
    engine_on_sent(engine, action->host, action->ticket);
}

void transfer_deliver_loopback(struct transfer *transfer)
{
    bool hung_up = false; /* Answers that follow a hang-up name slots that are no longer theirs. */

    for (size_t i = 0; i < transfer->loopback.count; i++) {
        const struct action *action = &transfer->loopback.items[i];

        hung_up |= action->kind == ACTION_DISCONNECT;
        if (action->kind == ACTION_DISCONNECT)
            engine_on_consumer_down(transfer_wake_engine(transfer), action->host);
        else if (action->kind == ACTION_CONNECT)
            engine_on_supplier_up(transfer_wake_engine(transfer), action->host, false);
        else if (action->kind == ACTION_ASK)
            deliver_ask(transfer, action);
        else if (!hung_up && (action->kind == ACTION_ANSWER || action->kind == ACTION_GONE))
            deliver_answer(transfer, action);
    }
    transfer->loopback.count = 0;
}
