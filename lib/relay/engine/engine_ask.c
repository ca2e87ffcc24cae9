/* The engine's receiving half: the window of wanted blocks, and the suppliers that fill it. */
#include "relay/engine/engine_state.h"

#define REST_AFTER_TROUBLE (200 * MILLISECOND)

enum {
    FAILURES_UNTIL_TROUBLE = 3,
    FLOOR_STEPS_PER_LEAD = 8,
    BATCHES_PER_WINDOW_MIN = 8,
    BATCH_MAX = 8,
};

/*
 * Asks and receipts travel in batches, since each message wakes the supplier. A binomial host
 * would spread a batch over as many suppliers, and needs all of its window.
 */
static uint32_t batch_size(const struct engine *engine)
{
    if (engine->plan.schedule == SCHEDULE_BINOMIAL)
        return 1;
    return MAX(MIN(current_window(engine) / BATCHES_PER_WINDOW_MIN, BATCH_MAX), 1);
}

static uint64_t window_end(const struct engine *engine)
{
    return engine->low + current_window(engine);
}

static struct supplier *find_supplier(struct engine *engine, host_id host)
{
    for (uint32_t i = 0; i < engine->supplier_count; i++)
        if (engine->suppliers[i].host == host)
            return &engine->suppliers[i];
    return NULL;
}

static void ask_again(struct engine *engine, struct want *want)
{
    want->state = WANT_READY;
    engine->asked_below = engine->low;
}

static void withdraw_asks(struct engine *engine, host_id supplier)
{
    for (uint32_t i = 0; i < engine->want_count; i++) {
        struct want *want = &engine->wants[i];

        if (want->state == WANT_ASKED && want->supplier == supplier) {
            engine->slots[want->slot].state = SLOT_EMPTY;
            ask_again(engine, want);
        }
    }
}

/* An ask left with an old supplier could wait on a host that now waits on this one. */
static bool still_serves(const struct engine *engine, host_id supplier)
{
    bool named = false;

    for (uint32_t i = 0; i < engine->plan.supplier_count; i++)
        named |= engine->plan.suppliers[i].host == supplier;
    for (uint64_t block = engine->low; named && block < window_end(engine); block++) {
        const struct want *want = want_for(engine, block);

        if (want->state == WANT_ASKED && want->supplier == supplier &&
            plan_supplier_of(&engine->plan, block) != supplier)
            return false;
    }
    return named;
}

static void add_supplier(struct engine *engine, host_id host)
{
    if (!find_supplier(engine, host))
        engine->suppliers[engine->supplier_count++] = (struct supplier){.host = host};
}

void engine_adopt_plan(struct engine *engine)
{
    uint32_t kept = 0;

    engine->plan = engine->next_plan;
    engine->floor_told = NO_BLOCK;
    for (uint32_t i = 0; i < engine->supplier_count; i++) {
        struct supplier supplier = engine->suppliers[i];

        if (still_serves(engine, supplier.host)) {
            engine->suppliers[kept++] = supplier;
        } else if (supplier.state != SUPPLIER_IDLE) {
            act(engine, (struct action){.kind = ACTION_HANG_UP, .host = supplier.host});
            withdraw_asks(engine, supplier.host);
        }
    }
    engine->supplier_count = kept;
    for (uint32_t i = 0; i < engine->plan.supplier_count; i++)
        add_supplier(engine, engine->plan.suppliers[i].host);
    add_supplier(engine, engine->config.source);
    for (uint32_t i = 0; i < engine->want_count; i++)
        engine->wants[i].from_source = false;
}

/* Connects on first use. */
static bool can_talk_to(struct engine *engine, host_id host, micros now)
{
    struct supplier *supplier = find_supplier(engine, host);

    if (now < supplier->rest_until)
        return false;
    if (supplier->state == SUPPLIER_IDLE) {
        supplier->state = SUPPLIER_CONNECTING;
        act(engine, (struct action){.kind = ACTION_CONNECT, .host = host});
    }
    return supplier->state == SUPPLIER_UP;
}

static void pursue(struct engine *engine, uint64_t block, micros now)
{
    struct want *want = want_for(engine, block);

    if (want->state == WANT_NEW) {
        want->state = engine->survey ? WANT_HASHING_OLD : WANT_READY;
        engine->disk_work += engine->survey;
        if (engine->survey)
            act(engine, (struct action){.kind = ACTION_HASH_OLD, .block = block});
    }
    if (want->state != WANT_READY)
        return;

    want->supplier =
        want->from_source ? engine->config.source : plan_supplier_of(&engine->plan, block);
    if (!can_talk_to(engine, want->supplier, now))
        return;
    want->state = WANT_ASKED;
    want->slot = engine_take_slot(engine, SLOT_RECEIVING, block, want->fingerprint);
    act(engine, (struct action){.kind = ACTION_ASK,
                                .host = want->supplier,
                                .block = block,
                                .low = engine->low,
                                .slot = want->slot});
}

static uint64_t asking_end(const struct engine *engine)
{
    return MIN(window_end(engine) - window_end(engine) % batch_size(engine), engine->limit);
}

/* It looks from the window's end, where it usually finds one at once. */
bool engine_awaits_supplier(const struct engine *engine)
{
    for (uint64_t block = asking_end(engine); block > engine->low; block--) {
        enum want_state state = want_for(engine, block - 1)->state;

        if (state == WANT_READY || state == WANT_ASKED)
            return true;
    }
    return false;
}

/* Returns whether it asked for anything. */
static bool pursue_window(struct engine *engine, micros now)
{
    uint64_t before = engine->asked_below, end = asking_end(engine);

    for (uint64_t block = before; block < end; block++) {
        pursue(engine, block, now);
        if (block == engine->asked_below && want_for(engine, block)->state >= WANT_ASKED)
            engine->asked_below++;
    }
    return engine->asked_below > before;
}

static void store_answers(struct engine *engine)
{
    for (uint64_t block = engine->low; engine->answered > 0; block++) {
        struct want *want = want_for(engine, block);

        if (want->state != WANT_ANSWERED)
            continue;
        want->state = WANT_WRITING;
        engine->answered--;
        engine->disk_work++;
        act(engine, (struct action){.kind = ACTION_WRITE, .block = block, .slot = want->slot});
    }
}

/* All hosts round to the same steps, so the rounding does not add up along the path. */
static void tell_floor(struct engine *engine, micros now)
{
    uint64_t floor = engine_floor(engine);
    host_id leader = engine->plan.suppliers[0].host;

    if (floor == NO_BLOCK)
        return;
    floor -= floor % MAX(engine->config.lead / FLOOR_STEPS_PER_LEAD, 1);
    if (floor == engine->floor_told || !can_talk_to(engine, leader, now))
        return;
    engine->floor_told = floor;
    act(engine,
        (struct action){
            .kind = ACTION_FLOOR, .host = leader, .block = floor, .count = engine->plan.number});
}

static void send_receipts(struct engine *engine, bool with_asks)
{
    uint32_t owed = 0;

    for (uint32_t i = 0; i < engine->supplier_count; i++)
        owed += engine->suppliers[i].receipts;
    if (!with_asks && owed < batch_size(engine) && engine->low < engine->limit)
        return;
    for (uint32_t i = 0; i < engine->supplier_count; i++) {
        struct supplier *supplier = &engine->suppliers[i];

        if (supplier->receipts > 0 && supplier->state == SUPPLIER_UP)
            act(engine, (struct action){.kind = ACTION_RECEIPT,
                                        .host = supplier->host,
                                        .count = supplier->receipts,
                                        .ago = engine->now - supplier->written_at});
        supplier->receipts = 0;
    }
}

static void report_trouble(struct engine *engine, struct supplier *supplier, micros now)
{
    if (supplier->troubled && now >= supplier->rest_until) {
        supplier->rest_until = now + REST_AFTER_TROUBLE;
        act(engine, (struct action){.kind = ACTION_TROUBLE,
                                    .host = supplier->host,
                                    .count = engine->plan.number,
                                    .trouble = supplier->trouble});
    }
    supplier->troubled = false;
}

micros engine_ask(struct engine *engine, micros now)
{
    micros next_run = 0;

    for (uint32_t i = 0; i < engine->supplier_count; i++) {
        struct supplier *supplier = &engine->suppliers[i];

        if (supplier->written_at == 0)
            supplier->written_at = now;
        report_trouble(engine, supplier, now);
        if (supplier->rest_until > now && (next_run == 0 || supplier->rest_until < next_run))
            next_run = supplier->rest_until;
    }
    store_answers(engine);
    send_receipts(engine, pursue_window(engine, now));
    if (engine->plan.paces)
        tell_floor(engine, now);
    return next_run;
}

static void note_trouble(struct supplier *supplier, enum trouble trouble)
{
    if (supplier) {
        supplier->troubled = true;
        supplier->trouble = trouble;
    }
}

void engine_on_room(struct engine *engine, uint64_t limit, bool survey)
{
    engine->limit = limit;
    engine->survey = survey;
}

void engine_on_supplier_up(struct engine *engine, host_id host)
{
    struct supplier *supplier = find_supplier(engine, host);

    if (supplier && supplier->state == SUPPLIER_CONNECTING)
        supplier->state = SUPPLIER_UP;
}

void engine_on_supplier_down(struct engine *engine, host_id host, bool fell_silent)
{
    struct supplier *supplier = find_supplier(engine, host);

    if (!supplier || supplier->state == SUPPLIER_IDLE)
        return;
    if (fell_silent || supplier->state == SUPPLIER_CONNECTING ||
        ++supplier->breaks >= FAILURES_UNTIL_TROUBLE)
        note_trouble(supplier, TROUBLE_UNREACHABLE);
    supplier->state = SUPPLIER_IDLE;
    withdraw_asks(engine, host);
    if (host == engine->plan.suppliers[0].host)
        engine->floor_told = NO_BLOCK;
}

void engine_on_old_hashed(struct engine *engine, uint64_t block, uint64_t fingerprint)
{
    want_for(engine, block)->state = WANT_READY;
    want_for(engine, block)->fingerprint = fingerprint;
    engine->disk_work--;
}

void engine_on_answer(struct engine *engine, uint32_t slot, size_t length)
{
    engine->slots[slot].length = length;
    engine->received += length;
    want_for(engine, engine->slots[slot].block)->state = WANT_ANSWERED;
    engine->answered++;
}

void engine_on_gone(struct engine *engine, uint32_t slot)
{
    struct want *want = want_for(engine, engine->slots[slot].block);

    engine->slots[slot].state = SLOT_EMPTY;
    ask_again(engine, want);
    want->from_source = want->supplier != engine->config.source;
    if (!want->from_source)
        note_trouble(
            find_supplier(engine, plan_supplier_of(&engine->plan, engine->slots[slot].block)),
            TROUBLE_GONE);
}

void engine_on_written(struct engine *engine, uint32_t slot, bool intact)
{
    uint64_t block = engine->slots[slot].block;
    struct want *want = want_for(engine, block);
    struct supplier *supplier = find_supplier(engine, want->supplier);

    engine->slots[slot].state = intact ? SLOT_FULL : SLOT_EMPTY;
    engine->disk_work--;
    if (supplier) {
        supplier->receipts++;
        supplier->written_at = 0;
        supplier->breaks = intact ? 0 : supplier->breaks;
    }
    if (!intact) {
        engine->damaged++;
        ask_again(engine, want);
        if (++want->damage % FAILURES_UNTIL_TROUBLE == 0)
            note_trouble(supplier, TROUBLE_DAMAGE);
        return;
    }
    want->state = WANT_HELD;
    engine->written++;
    engine->held_below = MAX(engine->held_below, block + 1);
    while (want_for(engine, engine->low)->state == WANT_HELD)
        *want_for(engine, engine->low++) = (struct want){0};
    engine->asked_below = MAX(engine->asked_below, engine->low);
}
