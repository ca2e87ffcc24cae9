/*
 * The engine is one host's part in one transfer, with no sockets, files, threads or clock. Events
 * go in through the engine_on_ calls, which only record them. engine_run then gives out the actions
 * that follow, and a driver (transfer.c, or the simulator) performs them. The engine's sources are
 * in relay/engine/.
 *
 * The consumer asks. It asks its suppliers for a window of blocks above the lowest that it lacks.
 * Each ask names a free slot, and carries the old sums: the checksums of any old content. A
 * supplier answers once it holds the block, from a slot that has the answer to the same old sums,
 * or else by loading the block into one. If it cannot, it says that the block is gone. An ask that
 * has to wait never blocks a later one.
 *
 * A host has two sides, and may lack either. As an origin it loads the blocks that it has been
 * offered from outside the job. As a receiver it asks for all blocks. It asks itself for those of
 * which it is the origin, so the driver must be able to link a host to itself.
 *
 * Slots are numbers, and the driver has the memory behind them. A slot that answers an ask is
 * usually lent: it is not reused until the consumer has the block, so the driver need not copy it.
 */
#pragma once

#include "relay/plan.h"

#define NO_BLOCK UINT64_MAX
#define NO_SLOT UINT32_MAX

struct engine;

struct ask {
    uint64_t block;
    uint64_t low;         /* The consumer needs no block below this. */
    uint32_t ticket;      /* The consumer's slot for the answer. */
    uint64_t fingerprint; /* A hash of `old_sums`, or 0 if there are none. */
    struct span old_sums;
    bool wants_difference; /* If only the origin has a difference, the answer is to be "gone". */
    bool is_bare; /* The answer is to be only the block's bytes, since the link is shared memory. */
};

/* Why a supplier does not work. */
enum trouble {
    TROUBLE_NONE,
    TROUBLE_UNREACHABLE,
    TROUBLE_DAMAGE,
    TROUBLE_GONE,
};

/* After each arrow stands the engine_on_ event with which the driver reports the outcome. */
enum action_kind {
    ACTION_CONNECT,    /* Connect to the supplier `host`. -> supplier_up or supplier_down */
    ACTION_DISCONNECT, /* Drop the link to the supplier `host`, and with it the asks on it. */
    ACTION_HASH_OLD,   /* Hash the old content of `block`. -> old_hashed */
    ACTION_ASK,        /* Ask `host` for `block` into `slot`, stating `low`. -> answer or gone */
    ACTION_WRITE,      /* Check and write `block` from `slot`. -> checked, written; or stale */
    ACTION_RECEIPT,    /* Tell `host` that `count` more answers are written, the last one `ago`. */
    ACTION_FLOOR,      /* Tell `host` that the floor is `block`, under the plan numbered `plan`. */
    ACTION_TROUBLE,    /* Tell the planner of `trouble` with `host`, under the plan `plan`. */
    ACTION_LOAD,       /* Make the answer for `block` and `old_sums` in `slot`. -> loaded */
    ACTION_ANSWER,     /* Send `slot`, which `is_lent` or not, to `host` under `ticket`. -> sent */
    ACTION_GONE,       /* Tell `host` that its ask `ticket` cannot be answered. */
    ACTION_RELEASE,    /* Let the block I/O forget the blocks below `block`. */
};

struct action {
    enum action_kind kind;
    host_id host;
    uint64_t block;
    uint64_t low;
    uint32_t slot;
    uint32_t ticket;
    bool is_lent;
    bool wants_difference; /* This and the next are for an ask or a load. See struct ask. */
    bool is_bare;
    bool at_origin; /* A load is from outside the job, or a trouble is with an origin. */
    uint32_t count;
    uint32_t plan;
    micros ago;
    enum trouble trouble;
    struct span old_sums; /* It is valid only during the call. */
};

/* How much a host can have under way. */
struct engine_buffers {
    uint32_t window; /* The most blocks that a plan can have this host ask ahead. */
    uint32_t slots;  /* It must exceed `window`, since that many are kept for receiving. */
    uint32_t lead;   /* How far the source may run ahead of the floor, or 0 if it is not paced. */
};

struct engine_config {
    host_id self;
    host_id
        source; /* The host at the head of the schedule, and the origin unless another is named. */
    bool receives;

    struct engine_buffers buffers; /* What the host begins with. */
    uint32_t slots_max;            /* The most slots that engine_on_buffers will give. */
    bool can_load;         /* The block I/O can read back the blocks that this host has written. */
    uint64_t forgets_from; /* Blocks from this one on are lost once released. It may be NO_BLOCK. */
    uint64_t warm_up;      /* How many blocks the source loads, unasked, before the first plan. */

    /* Performs an action. It must not call the engine. */
    void (*perform)(void *context, const struct action *action);
    void *context;

    bool has_differences; /* See struct transfer_params. */

    /*
     * A slot may refer to the block I/O's own memory. So a block is not released while it is being
     * sent, and is not sent once it has been released.
     */
    bool answers_in_place;
};

struct engine *engine_create(const struct engine_config *config, struct error *error);
void engine_destroy(struct engine *engine);

/* Gives out every action that is possible now. Returns when to run again unprompted, or 0. */
micros engine_run(struct engine *engine, micros now);

/* Returns the lowest block that this host lacks. */
uint64_t engine_low(const struct engine *engine);

/* Fills in a report for the planner. The times in it are those since the report before. */
void engine_report(struct engine *engine, micros now, struct report *report);

/* A plan is ignored unless its number is the highest so far. */
void engine_on_plan(struct engine *engine, const struct plan *plan);

/* The buffers have grown. The slots must have grown by at least as many as the window. */
void engine_on_buffers(struct engine *engine, struct engine_buffers buffers);

/* This host can now read its own among the blocks from `first` up to `end` from outside the job. */
void engine_on_offer(struct engine *engine, uint64_t first, uint64_t end);

/*
 * Names the origins, which must outlive the engine. A host must have been told of its own batch
 * before it is offered that, and of them all before there is room for any of their blocks.
 */
void engine_on_origins(struct engine *engine, const struct origins *origins);

/* This host can write no more, so it goes on only as an origin. */
void engine_on_sink_lost(struct engine *engine);

/* Nobody needs the blocks below `floor` any more. A paced transfer finds that out by itself. */
void engine_on_settled(struct engine *engine, uint64_t floor);

/* There is room for the blocks below `limit`. Any old content of theirs is hashed first. */
void engine_on_room(struct engine *engine, uint64_t limit, bool has_old_content);

/* Whoever reads the written blocks has spent `total` on them so far. No run needs to follow. */
void engine_on_reader_time(struct engine *engine, micros total);

/*
 * These are the events of receiving, in which `host` is a supplier. If its answers are bare,
 * they are forwarded only to consumers that ask for bare ones.
 */
void engine_on_supplier_up(struct engine *engine, host_id host, bool is_bare);
void engine_on_supplier_down(struct engine *engine, host_id host, bool fell_silent);
void engine_on_old_hashed(struct engine *engine, uint64_t block, uint64_t fingerprint);
void engine_on_answer(struct engine *engine, uint32_t slot, size_t length);
void engine_on_gone(struct engine *engine, uint32_t slot);

/* The answer that is being written has passed its check, so it can be forwarded from its slot. */
void engine_on_checked(struct engine *engine, uint32_t slot);

/* The answer relies on old content that has changed since. The next ask for it has no old sums. */
void engine_on_stale(struct engine *engine, uint32_t slot);

/* An answer that is not `intact` has failed its check, and so had no engine_on_checked. */
void engine_on_written(struct engine *engine, uint32_t slot, bool intact);

/*
 * These are the events of serving, in which `host` is a consumer. Where false is returned, it has
 * broken the rules or memory has run out, and the driver must drop its link. A load that failed
 * has the length 0.
 */
bool engine_on_ask(struct engine *engine, host_id host, const struct ask *ask);
bool engine_on_floor(struct engine *engine, host_id host, uint32_t plan, uint64_t floor);
void engine_on_receipt(struct engine *engine, host_id host, uint32_t count, micros ago);
void engine_on_loaded(struct engine *engine, uint32_t slot, size_t length);
void engine_on_sent(struct engine *engine, host_id host, uint32_t ticket);
void engine_on_consumer_down(struct engine *engine, host_id host);
