/* The state that transfer.c (the engine and the links) and transfer_tasks.c (the workers) share. */
#pragma once

#include "relay/pool.h"
#include "relay/transfer.h"

/* A worker's task on one block: to hash its old content, write it from a slot or load one. */
struct block_task {
    struct task work;
    struct task checked; /* The news that the block which is to be written has passed its check. */
    struct transfer *transfer;
    enum action_kind kind;
    uint64_t block;
    uint8_t *slot_memory;
    size_t length;          /* The bytes of the packed block in the slot. */
    struct buffer old_sums; /* The old sums that a load answers, or that hashing found. */
    struct block_totals totals;
    bool intact; /* The block that was to be written passed its check. */
    bool ok;
    struct error *error; /* Why it is not `ok`, or NULL if there was no memory to keep that. */
};

struct transfer {
    struct transfer_config config;
    struct subscriber subscriber;
    struct engine *engine;
    struct pipeline pipeline;
    struct timer run; /* It runs the engine. */
    bool stopped;     /* The transfer has failed or is retiring, so the engine runs no more. */
    loop_callback *retired;
    size_t tasks_running;
    size_t most_tasks_running;
    size_t
        buffers_on_links; /* The sends and receives on links. A broken link leaves it too high. */

    struct pool pool;
    struct engine_buffers buffers;
    /* There is one for each slot that there may be, and then one for each place in any window. */
    struct block_task *tasks;
    uint32_t lanes; /* See transfer_on_lanes. */
    struct plan plan;

    struct block_totals totals;
    struct error link_failure; /* Why a link to a supplier last went down. */
};

/* Returns the engine for the caller to give it an event, and arranges for it to run afterwards. */
static inline struct engine *transfer_wake_engine(struct transfer *transfer)
{
    timer_soon(&transfer->run);
    return transfer->engine;
}

/* Gives a worker an ACTION_HASH_OLD, _WRITE or _LOAD. It ends in an event or a failure. */
void transfer_start_task(struct transfer *transfer, const struct action *action);

/* Returns the old sums of a block in the window. They are empty if it was not hashed. */
struct span transfer_old_sums(const struct transfer *transfer, uint64_t block);
