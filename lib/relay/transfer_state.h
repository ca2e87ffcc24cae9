/*
 * The state that transfer.c (the engine and the links) shares with transfer_tasks.c (the workers),
 * transfer_slots.c (the memory behind each slot) and transfer_loopback.c (a host's link to itself).
 */
#pragma once

#include "relay/transfer.h"

/* A worker's task on one block: to hash its old content, write it from a slot or load one. */
struct block_task {
    struct task work;
    struct task checked; /* The news that the block which is to be written has passed its check. */
    struct transfer *transfer;
    enum action_kind kind;
    enum transfer_side side;
    uint64_t block;

    size_t length;          /* The bytes of the packed block in the slot. */
    struct buffer old_sums; /* The old sums that a load answers, or that hashing found. */
    struct block_totals totals;
    bool wants_difference;
    bool is_bare;
    bool is_in_place;  /* The slot's memory is the block's own, so no worker has anything to do. */
    struct slice room; /* All of the slot's memory. */
    enum check_result check; /* That of the block which was to be written. */
    bool ok;
    struct error *error; /* Why it is not `ok`, or NULL if there was no memory to keep that. */
};

struct transfer {
    struct transfer_config config;
    struct subscriber subscriber;
    struct engine *engine;
    struct pipeline pipelines[SIDES]; /* One that has no block I/O is not open. */
    bool has_failed[SIDES];
    struct timer run;       /* It runs the engine. */
    struct stopwatch clock; /* The engine's time. */
    bool stopped;           /* No side is left, or it is retiring, so the engine runs no more. */
    loop_callback *retired;
    size_t tasks_running;
    size_t most_tasks_running;
    size_t
        buffers_on_links; /* The sends and receives on links. A broken link leaves it too high. */

    struct pool *pool; /* That of the config, or else `own_pool`. */
    struct pool own_pool;
    /*
     * A bare answer that cannot be in place is here, since a connection that has been closed may
     * still send from `pool`. It is empty until it is needed.
     */
    struct pool bare_pool;

    ARRAY(struct block_task *) tasks_in_place; /* Those that the engine's latest run has started. */
    struct engine_buffers buffers;
    /* There is one for each slot that there may be, and then one for each place in any window. */
    struct block_task *tasks;
    uint32_t lanes; /* See transfer_on_lanes. */
    struct plan plan;

    struct block_totals totals[SIDES];
    uint64_t spared;               /* See struct report. */
    ARRAY(struct action) loopback; /* What the engine's latest run has sent to this very host. */
    struct error link_failure;     /* Why a link to a supplier last went down. */
};

/* Returns the engine for the caller to give it an event, and arranges for it to run afterwards. */
static inline struct engine *transfer_wake_engine(struct transfer *transfer)
{
    timer_soon(&transfer->run);
    return transfer->engine;
}

/* Whether the payload is in memory, from which answers can be sent. */
static inline bool transfer_is_in_memory(const struct transfer *transfer)
{
    const struct transfer_config *config = &transfer->config;

    return (config->sink_io ? config->sink_io : config->origin_io)->ops->find_bytes != NULL;
}

/*
 * Sets the `room` and what goes with it, for the slot that an ACTION_ASK or an ACTION_LOAD is about
 * to fill. A failure stops the transfer, and aborts the loop.
 */
bool transfer_prepare_slot(struct transfer *transfer, const struct action *action);

/* Gives a worker an ACTION_HASH_OLD, _WRITE or _LOAD. It ends in an event or a failure. */
void transfer_start_task(struct transfer *transfer, const struct action *action);

/* Ends the tasks that needed no worker. Call it after every run of the engine. */
void transfer_end_tasks_in_place(struct transfer *transfer);

/* Stops one side for good, and tells the owner. `cause` is NULL if memory ran out. */
void transfer_fail(struct transfer *transfer, enum transfer_side side, const struct error *cause);

/* Keeps an action that is addressed to this very host, since the engine cannot be called now. */
void transfer_loop_back(struct transfer *transfer, const struct action *action);

/* Turns those actions into events. Call it after every run of the engine. */
void transfer_deliver_loopback(struct transfer *transfer);

/* Returns the old sums of a block in the window. They are empty if it was not hashed. */
struct span transfer_old_sums(const struct transfer *transfer, uint64_t block);
