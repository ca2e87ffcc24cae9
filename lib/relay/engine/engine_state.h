/*
 * Shared by the engine's parts: engine.c (slots and pace), engine_ask.c, engine_serve.c and
 * engine_report.c (what the planner is told).
 */
#pragma once

#include "base/memory.h"
#include "relay/engine.h"

enum {
    ANSWER_TIMES_KEPT = 16
};

enum slot_state {
    SLOT_EMPTY,
    SLOT_RECEIVING, /* asked into, or being stored from */
    SLOT_LOADING,
    SLOT_FULL,   /* holds a checked answer */
    SLOT_FAILED, /* its load failed, which the asks that pin it have yet to hear */
};

struct slot {
    enum slot_state state;
    uint32_t pins; /* asks that it is answering, and its load */
    uint64_t block;
    uint64_t fingerprint;
    size_t length; /* of the answer */
};

enum want_state {
    WANT_NEW,
    WANT_HASHING_OLD,
    WANT_READY,
    WANT_ASKED,
    WANT_ANSWERED,
    WANT_WRITING,
    WANT_HELD,
};

/* A block in the window. */
struct want {
    enum want_state state;
    host_id supplier;
    bool from_source; /* its supplier said "gone" */
    uint8_t damage;
    uint32_t slot;
    uint64_t fingerprint;
};

enum supplier_state {
    SUPPLIER_IDLE,
    SUPPLIER_CONNECTING,
    SUPPLIER_UP,
};

struct supplier {
    host_id host;
    enum supplier_state state;
    uint32_t breaks;   /* since its last good answer */
    uint32_t receipts; /* not yet sent */
    micros written_at; /* the newest of those; 0 until the next run tells the time */
    bool troubled;     /* not yet reported */
    enum trouble trouble;
    micros rest_until;
};

struct open_ask {
    uint64_t block;
    uint64_t fingerprint;
    uint32_t ticket;
    uint32_t slot; /* the one that it pins, or NO_SLOT */
    bool sending;
    uint8_t *old_sums;
    size_t claims_length;
};

struct sent_answer {
    micros at;
    size_t length;
};

/* What is measured of the link to a consumer, for the next report. */
struct link_times {
    uint64_t answers;
    struct sent_answer recent[ANSWER_TIMES_KEPT]; /* a ring, by the count of answers */
    bool has_receipt;                             /* one has come since the last run */
    micros receipt_ago;
    uint64_t timed;
    micros delay;
    bool waits_for_load;
    micros load_wait;
};

struct consumer {
    host_id host;
    ARRAY(struct open_ask) asks; /* by block */
    uint32_t pins;
    uint32_t unreceipted;
    uint64_t low;
    uint32_t floor_plan;
    uint64_t floor;
    struct link_times times;
};

struct engine {
    struct engine_config config;
    struct plan plan;
    struct plan next_plan; /* takes over at the next run, if its number is higher */

    struct slot *slots;
    uint32_t slots_used; /* those above have never been touched */
    uint32_t slots_pinned;

    uint64_t low;
    uint64_t limit;
    bool survey;
    struct want *wants; /* a ring for the window, whose size is a power of two */
    uint32_t want_count;
    uint32_t answered;    /* wants in that state */
    uint64_t asked_below; /* these two bound what a run has to look at */
    uint64_t held_below;
    uint32_t supplier_count;
    struct supplier suppliers[SCHEDULE_SUPPLIERS_MAX + 1];
    uint64_t floor_told;

    ARRAY(struct consumer) consumers;
    size_t first_served; /* rotates, for fairness when slots are short */
    uint64_t floor;
    uint64_t released;
    uint64_t warmed;

    micros now;         /* of the last run or report */
    uint32_t disk_work; /* surveys and stores that are under way */
    uint32_t loads;     /* that are under way */
    bool is_disk_busy;  /* as the last run left it; struct report has the meaning */
    bool is_disk_bound;
    micros disk_busy;
    micros disk_bound;
    micros reader_time;
    uint64_t written;
    uint64_t received;
    uint64_t sent;
    uint32_t damaged;
    size_t longest_sent;
};

static inline bool engine_is_source(const struct engine *engine)
{
    return engine->config.self == engine->config.source;
}

static inline void act(const struct engine *engine, struct action action)
{
    engine->config.act(engine->config.context, &action);
}

static inline uint32_t current_window(const struct engine *engine)
{
    return engine->plan.number > 0 ? MIN(engine->plan.window, engine->config.window)
                                   : engine->config.window;
}

static inline struct want *want_for(const struct engine *engine, uint64_t block)
{
    return &engine->wants[block & (engine->want_count - 1)];
}

static inline bool holds(const struct engine *engine, uint64_t block)
{
    if (engine_is_source(engine))
        return block < engine->low &&
               (engine->config.lead == 0 || block < engine->floor + engine->config.lead);
    return block < engine->low ||
           (block < engine->held_below && want_for(engine, block)->state == WANT_HELD);
}

/* Empties a slot for `block`. One is always to be had while the serving reserve is respected. */
uint32_t engine_take_slot(struct engine *engine, enum slot_state state, uint64_t block,
                          uint64_t fingerprint);

/* The lowest block that this host or its followers need; NO_BLOCK until all have spoken. */
uint64_t engine_floor(const struct engine *engine);

void engine_adopt_plan(struct engine *engine);
micros engine_ask(struct engine *engine, micros now);
void engine_serve(struct engine *engine);

/* Whether any block that this host may ask for now has yet to come from a supplier. */
bool engine_awaits_supplier(const struct engine *engine);

/* A run begins by adding up the time since the last, and ends by noting what is waited for. */
void engine_count_time(struct engine *engine, micros now);
void engine_note_waits(struct engine *engine);

void engine_note_answer(struct engine *engine, struct consumer *consumer, size_t length);
