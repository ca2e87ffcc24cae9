/*
 * One host's part in one transfer, with no sockets, files, threads or clock. Events go in through
 * the engine_on_ calls, which only record them; engine_run then gives out the actions that follow.
 *
 * The receiver asks. It asks its suppliers for a window of blocks above the lowest that it lacks,
 * each time naming a free slot and its claims: the checksums of any old content. A supplier
 * answers once it holds the block, from a slot that has the answer to the same claims or else from
 * its store, or says that the block is gone. An ask that has to wait never blocks a later one.
 *
 * Slots are numbers; the driver has the memory behind them.
 */
#pragma once

#include "relay/plan.h"

#define NO_BLOCK UINT64_MAX
#define NO_SLOT UINT32_MAX

enum {
    ENGINE_WINDOW_MAX = 1024
};

struct engine;

struct ask {
    uint64_t block;
    uint64_t low;         /* the asker needs nothing below this */
    uint32_t ticket;      /* the asker's slot */
    uint64_t fingerprint; /* of `claims`; 0 if there are none */
    struct span old_sums;
};

enum trouble {
    TROUBLE_UNREACHABLE,
    TROUBLE_DAMAGE,
    TROUBLE_GONE,
};

enum action_kind {
    ACTION_CONNECT,  /* to supplier `host`; then on_supplier_up or on_supplier_down */
    ACTION_HANG_UP,  /* on supplier `host`, freeing the slots of its asks; no event follows */
    ACTION_HASH_OLD, /* the old content of `block`; then on_surveyed */
    ACTION_ASK,      /* `host` for `block` into `slot`, saying `low`; then on_answer or on_gone */
    ACTION_WRITE,    /* check and write `block` from `slot`; then on_written */
    ACTION_RECEIPT,  /* tell `host` that `count` more of its answers are stored, the last `ago` */
    ACTION_FLOOR,    /* tell `host` the floor `block`, under plan number `count` */
    ACTION_TROUBLE,  /* tell the planner of `trouble` with `host`, under plan number `count` */
    ACTION_LOAD,     /* make the answer for `block` and `claims` in `slot`; then on_loaded */
    ACTION_ANSWER,   /* send `slot` to `host` under `ticket`; then on_sent */
    ACTION_GONE,     /* tell `host` that its ask `ticket` cannot be answered */
    ACTION_RELEASE,  /* the store may forget what is below `block` */
};

struct action {
    enum action_kind kind;
    host_id host;
    uint64_t block;
    uint64_t low;
    uint32_t slot;
    uint32_t ticket;
    uint32_t count;
    micros ago;
    enum trouble trouble;
    struct span old_sums; /* valid during the call */
};

struct engine_config {
    host_id self;
    host_id source;   /* The host that holds every block, and is everybody's last resort. */
    uint32_t window;  /* the most blocks that a plan can have asked ahead */
    uint32_t slots;   /* more than `window`, of which a window's worth is kept for receiving */
    uint32_t lead;    /* how far the source may run ahead of the floor; 0 if it is not paced */
    bool can_load;    /* the store can give back what it holds */
    uint64_t lasting; /* released blocks from this one on are lost, or NO_BLOCK */
    uint64_t warm_up; /* of the source: how many blocks to load, unasked, before the first plan */

    /* Carries out an action. It must not call the engine. */
    void (*act)(void *context, const struct action *action);
    void *context;
};

struct engine *engine_create(const struct engine_config *config, struct error *error);
void engine_destroy(struct engine *engine);

/* Gives out every action that is possible now. Returns when to run again unprompted, or 0. */
micros engine_run(struct engine *engine, micros now);

/* This host holds every block below the result. */
uint64_t engine_low(const struct engine *engine);

/* The times that it reports start again from zero. */
void engine_report(struct engine *engine, micros now, struct report *report);

void engine_on_plan(struct engine *engine, const struct plan *plan);

/* The source holds the blocks below `count`. */
void engine_on_offer(struct engine *engine, uint64_t count);

/* Nobody needs the blocks below `floor` any more. For a transfer that is not paced. */
void engine_on_settled(struct engine *engine, uint64_t floor);

/* There is room for the blocks below `limit`. With `survey`, they may have old content. */
void engine_on_room(struct engine *engine, uint64_t limit, bool survey);

/* The time that whoever reads the stored blocks has spent on them so far. It needs no run. */
void engine_on_reader_time(struct engine *engine, micros total);

/* Of receiving. `host` is a supplier. */
void engine_on_supplier_up(struct engine *engine, host_id host);
void engine_on_supplier_down(struct engine *engine, host_id host, bool fell_silent);
void engine_on_old_hashed(struct engine *engine, uint64_t block, uint64_t fingerprint);
void engine_on_answer(struct engine *engine, uint32_t slot, size_t length);
void engine_on_gone(struct engine *engine, uint32_t slot);
void engine_on_written(struct engine *engine, uint32_t slot, bool intact);

/*
 * Of serving. `host` is a consumer. The first two are false if it breaks the rules or memory runs
 * out: drop its link.
 */
bool engine_on_ask(struct engine *engine, host_id host, const struct ask *ask);
bool engine_on_floor(struct engine *engine, host_id host, uint32_t plan, uint64_t floor);

void engine_on_receipt(struct engine *engine, host_id host, uint32_t count, micros ago);
void engine_on_loaded(struct engine *engine, uint32_t slot, size_t length); /* 0 if it failed */
void engine_on_sent(struct engine *engine, host_id host, uint32_t ticket);
void engine_on_consumer_down(struct engine *engine, host_id host);
