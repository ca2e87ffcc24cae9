/*
 * The state that the engine's files share. Each file calls only those below it in this list.
 *
 *   engine.c         runs the other parts in turn, and releases blocks that nobody needs
 *   engine_serve.c   answers the consumers' asks
 *   engine_report.c  measures what the planner is told
 *   engine_ask.c     asks the suppliers for blocks, and has them written
 *   engine_state.c   hands out slots, and works out the floor
 */
#pragma once

#include "base/memory.h"
#include "relay/engine.h"

enum {
    ANSWER_TIMES_KEPT = 16,
    ORIGIN_LINKS_MAX = 32, /* A host asks at least so many origins at once, if it has to. */
};

enum slot_state {
    SLOT_EMPTY,
    SLOT_RECEIVING, /* An ask names it, or the answer in it has yet to be checked. */
    SLOT_WRITING,   /* It holds a checked answer, which is still being written. */
    SLOT_LOADING,
    SLOT_FULL,   /* It holds a checked answer. */
    SLOT_FAILED, /* Its load failed, and the asks that pin it have yet to hear "gone". */
};

/* A block has different answers for different asks. This tells which of them is meant. */
struct answer_form {
    uint64_t fingerprint; /* The hash of the old sums that it answers. */
    bool is_bare;
};

struct slot {
    enum slot_state state;
    uint32_t pins;  /* The asks that it is answering, and its load. A pinned slot is not reused. */
    uint32_t loans; /* The consumers that it is lent to. The loans together are one pin. */
    uint64_t block;
    struct answer_form form;
    size_t length; /* The bytes of the answer. */
};

/* A block goes through these in order, but returns to WANTED_READY to be asked for again. */
enum wanted_state {
    WANTED_NEW,
    WANTED_HASHING_OLD,
    WANTED_READY,
    WANTED_ASKED,
    WANTED_ANSWERED,
    WANTED_CHECKING,
    WANTED_WRITING,
    WANTED_HELD,
};

/* A block in the window. */
struct wanted_block {
    enum wanted_state state;
    host_id supplier;
    bool from_origin; /* The planned supplier answered "gone", so the origin is asked. */
    uint8_t damaged;  /* The answers for it that failed their check. */
    uint32_t slot;
    uint64_t fingerprint; /* The hash of its old sums. */
};

enum supplier_state {
    SUPPLIER_IDLE,
    SUPPLIER_CONNECTING,
    SUPPLIER_UP,
};

struct supplier {
    host_id host;
    enum supplier_state state;
    bool is_bare;
    uint32_t link_failures; /* How often its link has broken since its last good answer. */
    uint32_t receipts;      /* Its answers that were written and have had no receipt yet. */
    micros written_at;      /* When its last answer was written; 0 until a run tells the time. */
    enum trouble trouble;   /* The trouble that has yet to be reported. */
    micros retry_at;        /* After a report of trouble, it is left alone until then. */
};

/* An ask whose answer has not left yet. */
struct open_ask {
    uint64_t block;
    struct answer_form form;
    uint32_t ticket;
    uint32_t slot; /* The slot that it pins, or NO_SLOT. */
    bool sending;
    bool wants_difference;
    struct buffer old_sums;
};

struct sent_answer {
    micros at;
    size_t length;
};

struct consumer {
    host_id host;
    ARRAY(struct open_ask) asks; /* Its open asks, sorted by block. */
    uint32_t pins;               /* The number of its asks that pin a slot. */
    ARRAY(uint32_t) loans; /* The slots that are lent to it, until `low` has passed their blocks. */
    uint64_t low;          /* It needs no block below this. */
    uint64_t floor;        /* The floor that it last stated. */
    uint32_t floor_plan;   /* The number of the plan under which it stated `floor`. */

    /* What is measured of its link, for the next report. */
    struct backlog backlog;
    uint32_t unreceipted;                         /* The answers that have had no receipt. */
    uint64_t answers;                             /* The number of answers so far. */
    struct sent_answer recent[ANSWER_TIMES_KEPT]; /* A ring of the latest answers. */
    bool has_receipt;                             /* A receipt has come since the last run. */
    micros receipt_ago;
    bool waits_for_load;
};

struct engine {
    struct engine_config config;
    struct engine_buffers buffers;
    struct plan plan;
    struct plan next_plan; /* It takes over at the next run, if its number is higher. */

    struct slot *slots;
    uint32_t slots_used; /* Slots from this one on have never been touched. */
    uint32_t slots_pinned;
    uint32_t slots_lent;

    struct origins origins; /* It borrows the ranges. */
    uint64_t offered_first; /* It can read the blocks from this one up to `offered_end`. */
    uint64_t offered_end;

    /* The receiving half. */
    uint64_t low;   /* This host holds every block below this. */
    uint64_t limit; /* There is room for the blocks below this. */
    bool has_old_content;
    bool has_lost_sink;
    bool has_lost_source;        /* A link to the source has failed, so whole blocks will do. */
    struct wanted_block *window; /* A ring, indexed by block number. */
    uint32_t window_capacity;    /* The size of `window`, a power of two. */
    uint32_t answered;           /* The number of blocks in WANTED_ANSWERED. */
    uint64_t asked_below;        /* Every block below this has been asked for. */
    uint64_t held_below;         /* No block from this one on is held, or even checked. */
    uint32_t supplier_count;
    bool suppliers_are_busy; /* This run has found none that can be dropped. */
    struct supplier suppliers[SCHEDULE_SUPPLIERS_MAX + ORIGIN_LINKS_MAX];
    uint64_t floor_sent; /* The floor that the first supplier last heard, or NO_BLOCK. */

    /* The serving half. */
    ARRAY(struct consumer) consumers;
    size_t first_served; /* It rotates through the consumers, for fairness when slots are short. */
    uint64_t floor;      /* No host needs a block below this. */
    uint64_t released;   /* The block of the last ACTION_RELEASE. */
    uint64_t warmed;     /* The number of blocks that were loaded unasked. */

    /* What is measured for the next report. */
    struct report report; /* Only its counts and its times of the disk are kept up to date. */
    micros now;           /* The time of the last run or report. */
    uint32_t disk_work;   /* The hashes of old content and the writes that are under way. */
    uint32_t loads;       /* The loads that are under way. */
    bool is_disk_busy;    /* The time since the last run counts as the report's `disk_busy`. */
    bool is_disk_bound;   /* The time since the last run counts as the report's `disk_bound`. */
    micros reader_time;   /* The total that engine_on_reader_time last gave. */
    size_t longest_sent;  /* The bytes of the longest answer so far. */
};

static inline bool engine_is_source(const struct engine *engine)
{
    return engine->config.self == engine->config.source;
}

static inline void engine_emit(const struct engine *engine, struct action action)
{
    engine->config.perform(engine->config.context, &action);
}

/* Returns how many blocks to ask ahead under the present plan. */
static inline uint32_t engine_window(const struct engine *engine)
{
    return engine->plan.number > 0 ? MIN(engine->plan.window, engine->buffers.window)
                                   : engine->buffers.window;
}

static inline struct wanted_block *engine_wanted(const struct engine *engine, uint64_t block)
{
    return &engine->window[block & (engine->window_capacity - 1)];
}

static inline bool slot_has_answer(const struct slot *slot)
{
    return slot->state == SLOT_WRITING || slot->state == SLOT_FULL;
}

/* Whether the block can be served only from the slot in which it arrived, for now. */
static inline bool engine_is_writing(const struct engine *engine, uint64_t block)
{
    return block >= engine->low && block < engine->held_below &&
           engine_wanted(engine, block)->state == WANTED_WRITING;
}

/* Whether the block has arrived here, and passed its check. */
static inline bool engine_has_received(const struct engine *engine, uint64_t block)
{
    return block < engine->low ||
           (block < engine->held_below && engine_wanted(engine, block)->state >= WANTED_WRITING);
}

/* Returns the lowest block that this host cannot give out yet, by which others are judged. */
static inline uint64_t engine_front(const struct engine *engine)
{
    return engine_is_source(engine) ? engine->offered_end : engine->low;
}

/* Whether this host asks for blocks now. The source has only itself to ask, and needs no plan. */
static inline bool engine_is_asking(const struct engine *engine)
{
    return engine->config.receives && !engine->has_lost_sink &&
           (engine->plan.number > 0 || engine_is_source(engine));
}

/* Whether this host is the block's origin under the present plan. */
bool engine_originates(const struct engine *engine, uint64_t block);

/*
 * Whether this host has the block for a consumer. A paced source keeps back what lies beyond its
 * lead.
 */
bool engine_holds(const struct engine *engine, host_id consumer, uint64_t block);

/* Empties a slot for `block`. There always is one, as serving never pins the window's share. */
uint32_t engine_take_slot(struct engine *engine, enum slot_state state, uint64_t block,
                          struct answer_form form);

/* Returns the lowest block that this host or a follower needs. NO_BLOCK until all have told it. */
uint64_t engine_floor(const struct engine *engine);

/* Switches to `next_plan`, and disconnects from the suppliers that it no longer names. */
void engine_adopt_plan(struct engine *engine);

/* Does the receiving half of a run. Returns when to run again unprompted, or 0. */
micros engine_ask(struct engine *engine, micros now);

/* Whether any block that this host may ask for now has yet to come from a supplier. */
bool engine_awaits_supplier(const struct engine *engine);

/* Adds the time since the last run or report to the waits that engine_record_waits found. */
void engine_count_time(struct engine *engine, micros now);

/* Records, at the end of a run, who waits for this host's disk: the host, or a consumer. */
void engine_record_waits(struct engine *engine);

/* Records that an answer of `length` bytes goes out now, so that its receipt can be timed. */
void engine_record_answer(struct engine *engine, struct consumer *consumer, size_t length);

/* Does the serving half of a run. */
void engine_serve(struct engine *engine);
