/* Shared by transfer.c (the engine and the links) and transfer_chores.c (the workers). */
#pragma once

#include "relay/transfer.h"

/* A worker's task: on a slot, to store or load it, or on a place in the window, to survey it. */
struct chore {
    struct task task;
    struct transfer *transfer;
    void (*end)(struct chore *chore);
    uint64_t block;
    size_t length;          /* of the packed block in the slot */
    struct buffer old_sums; /* that the slot answers, or that the survey found */
    enum write_result result;
    struct tally tally;
    struct error *error; /* only while a failure waits to be reported */
};

struct transfer {
    struct transfer_config config;
    struct subscriber subscriber;
    struct engine *engine;
    struct pipeline pipeline;
    struct timer run;
    bool failed; /* or has been retired */
    loop_callback *retired;
    size_t chores_out;
    size_t buffers_out; /* too high once a link has broken */

    uint32_t slot_count;
    uint32_t window;
    size_t slot_size;
    uint8_t *pool;
    struct memory memory;
    struct chore *chores; /* one a slot, then one a place in the window */

    struct tally tally;
    struct error link_failure;
};

/* Returns the engine, which is about to hear of an event and must then run. */
static inline struct engine *stir(struct transfer *transfer)
{
    timer_soon(&transfer->run);
    return transfer->engine;
}

/* These start a chore, whose end is an event for the engine, or fails the transfer. */
void chore_survey(struct transfer *transfer, uint64_t block);
void chore_store(struct chore *chore, uint64_t block);
void chore_load(struct chore *chore, uint64_t block, struct span old_sums);

/* What the survey of `block` found. Empty if there was none. */
struct span claims_for(const struct transfer *transfer, uint64_t block);
