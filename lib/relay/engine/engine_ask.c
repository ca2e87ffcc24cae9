/* The engine's receiving half: the window of wanted blocks, and the suppliers that fill it. */
#include "relay/engine/engine_state.h"

#define RETRY_DELAY (200 * MILLISECOND)

enum {
    FAILURES_UNTIL_TROUBLE = 3,
    FLOOR_STEPS_PER_LEAD = 8,
    BATCHES_PER_WINDOW = 8,
    BATCH_MIN = 2,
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
    if (engine_window(engine) < BATCHES_PER_WINDOW)
        return 1;
    return MAX(MIN(engine_window(engine) / BATCHES_PER_WINDOW, BATCH_MAX), BATCH_MIN);
}

static uint64_t window_end(const struct engine *engine)
{
    return engine->low + engine_window(engine);
}

/*
 * No block from this one on has been asked for. The source asks for its own copy before the first
 * plan, whose window may be narrower, so open asks can lie beyond window_end.
 */
static uint64_t widest_window_end(const struct engine *engine)
{
    return engine->low + engine->buffers.window;
}

static struct supplier *find_supplier(struct engine *engine, host_id host)
{
    for (uint32_t i = 0; i < engine->supplier_count; i++)
        if (engine->suppliers[i].host == host)
            return &engine->suppliers[i];
    return NULL;
}

/* Returns the host that can read the block when nobody else has it. */
static host_id last_resort(const struct engine *engine, uint64_t block)
{
    const struct origin_range *range = origins_find(&engine->origins, block);

    return range && range->host != ORIGIN_IN_TURNS ? range->host : engine->config.source;
}

static host_id planned_supplier(const struct engine *engine, uint64_t block)
{
    const struct origin_range *range = origins_find(&engine->origins, block);

    if (engine_is_source(engine) || engine_originates(engine, block))
        return engine->config.self;
    if (!range)
        return plan_supplier_of(&engine->plan, block);

    host_id supplier = plan_supplier_in_ring(&engine->plan, range, block);
    return supplier == engine->config.source ? last_resort(engine, block) : supplier;
}

static bool is_named_in_plan(const struct engine *engine, host_id supplier)
{
    for (uint32_t i = 0; i < engine->plan.supplier_count; i++)
        if (engine->plan.suppliers[i].host == supplier)
            return true;
    return false;
}

/* Whether a block in the window is to come from the supplier, or has come and is not written. */
static bool is_in_use(const struct engine *engine, host_id supplier)
{
    for (uint64_t block = engine->low; block < widest_window_end(engine); block++) {
        const struct wanted_block *wanted = engine_wanted(engine, block);

        if (wanted->supplier == supplier && wanted->state >= WANTED_READY &&
            wanted->state != WANTED_HELD)
            return true;
    }
    return false;
}

static void ask_again(struct engine *engine, struct wanted_block *wanted)
{
    wanted->state = WANTED_READY;
    engine->asked_below = engine->low;
}

static void withdraw_asks(struct engine *engine, host_id supplier)
{
    for (uint64_t block = engine->low; block < widest_window_end(engine); block++) {
        struct wanted_block *wanted = engine_wanted(engine, block);

        if (wanted->state == WANTED_ASKED && wanted->supplier == supplier) {
            engine->slots[wanted->slot].state = SLOT_EMPTY;
            ask_again(engine, wanted);
        }
    }
}

/*
 * Whether the new plan names the supplier for every block that it has been asked for. An ask that
 * stayed with the wrong supplier could deadlock, since that host may now wait for this one.
 */
static bool still_serves(const struct engine *engine, host_id supplier)
{
    bool asked = false;

    for (uint64_t block = engine->low; block < widest_window_end(engine); block++) {
        const struct wanted_block *wanted = engine_wanted(engine, block);

        if (wanted->state != WANTED_ASKED || wanted->supplier != supplier)
            continue;
        if (planned_supplier(engine, block) != supplier)
            return false;
        asked = true;
    }
    return asked || is_named_in_plan(engine, supplier);
}

/* A host may have thousands of origins, so it hangs up on those that it has finished with. */
static void drop_unused_suppliers(struct engine *engine)
{
    uint32_t kept = 0;

    for (uint32_t i = 0; i < engine->supplier_count; i++) {
        struct supplier supplier = engine->suppliers[i];

        if (is_named_in_plan(engine, supplier.host) || is_in_use(engine, supplier.host))
            engine->suppliers[kept++] = supplier;
        else if (supplier.state != SUPPLIER_IDLE)
            engine_emit(engine, (struct action){.kind = ACTION_DISCONNECT, .host = supplier.host});
    }
    engine->supplier_count = kept;
}

/* Returns NULL while there is no room for another supplier. */
static struct supplier *find_or_add_supplier(struct engine *engine, host_id host)
{
    struct supplier *supplier = find_supplier(engine, host);
    uint32_t most = engine->plan.supplier_count + ORIGIN_LINKS_MAX;

    if (supplier)
        return supplier;
    if (engine->supplier_count >= most && !engine->suppliers_are_busy)
        drop_unused_suppliers(engine);
    engine->suppliers_are_busy = engine->supplier_count >= most;
    if (engine->suppliers_are_busy)
        return NULL;
    supplier = &engine->suppliers[engine->supplier_count++];
    *supplier = (struct supplier){.host = host};
    return supplier;
}

static void return_to_planned_suppliers(struct engine *engine)
{
    for (uint64_t block = engine->low; block < widest_window_end(engine); block++)
        engine_wanted(engine, block)->from_origin = false;
}

void engine_adopt_plan(struct engine *engine)
{
    uint32_t kept = 0;

    engine->plan = engine->next_plan;
    engine->floor_sent = NO_BLOCK;
    for (uint32_t i = 0; i < engine->supplier_count; i++) {
        struct supplier supplier = engine->suppliers[i];

        if (still_serves(engine, supplier.host)) {
            engine->suppliers[kept++] = supplier;
        } else if (supplier.state != SUPPLIER_IDLE) {
            engine_emit(engine, (struct action){.kind = ACTION_DISCONNECT, .host = supplier.host});
            withdraw_asks(engine, supplier.host);
        }
    }
    engine->supplier_count = kept;

    return_to_planned_suppliers(engine);
}

/* Returns whether requests can go to the supplier now. If it has no link, this asks for one. */
static bool ensure_link(struct engine *engine, host_id host, micros now)
{
    struct supplier *supplier = find_or_add_supplier(engine, host);

    if (!supplier || now < supplier->retry_at)
        return false;
    if (supplier->state == SUPPLIER_IDLE) {
        supplier->state = SUPPLIER_CONNECTING;
        engine_emit(engine, (struct action){.kind = ACTION_CONNECT, .host = host});
    }
    return supplier->state == SUPPLIER_UP;
}

/*
 * A supplier that lacks the old content can give only whole blocks, which would then pass through
 * all the hosts behind it. In a chain the planner soon moves it to the end, and until then one host
 * asks the source. In any other schedule many might, and for good.
 */
static bool wants_difference(const struct engine *engine)
{
    return engine->config.has_differences && !engine->has_lost_source &&
           engine->plan.schedule == SCHEDULE_CHAIN && engine->origins.ranges.count == 0;
}

/* Takes a block as far towards being asked for as is possible now. */
static void advance_block(struct engine *engine, uint64_t block, micros now)
{
    struct wanted_block *wanted = engine_wanted(engine, block);

    if (wanted->state == WANTED_NEW) {
        wanted->state = engine->has_old_content ? WANTED_HASHING_OLD : WANTED_READY;
        engine->disk_work += engine->has_old_content;
        if (engine->has_old_content)
            engine_emit(engine, (struct action){.kind = ACTION_HASH_OLD, .block = block});
    }
    if (wanted->state != WANTED_READY)
        return;

    wanted->supplier =
        wanted->from_origin ? last_resort(engine, block) : planned_supplier(engine, block);
    if (!ensure_link(engine, wanted->supplier, now))
        return;
    struct answer_form form = {wanted->fingerprint,
                               find_supplier(engine, wanted->supplier)->is_bare};
    wanted->state = WANTED_ASKED;
    wanted->slot = engine_take_slot(engine, SLOT_RECEIVING, block, form);
    engine_emit(engine, (struct action){.kind = ACTION_ASK,
                                        .host = wanted->supplier,
                                        .block = block,
                                        .low = engine->low,
                                        .wants_difference = wants_difference(engine),
                                        .is_bare = form.is_bare,
                                        .slot = wanted->slot});
}

/* The end moves a whole batch at a time, which makes the asks go out together. */
static uint64_t asking_end(const struct engine *engine)
{
    return MIN(window_end(engine) - window_end(engine) % batch_size(engine), engine->limit);
}

/* The search begins at the window's end, where it usually succeeds at once. */
bool engine_awaits_supplier(const struct engine *engine)
{
    for (uint64_t block = asking_end(engine); block > engine->low; block--) {
        enum wanted_state state = engine_wanted(engine, block - 1)->state;

        if (state == WANTED_READY || state == WANTED_ASKED)
            return true;
    }
    return false;
}

/* Returns whether `asked_below` has risen, which means that asks have gone out. */
static bool advance_window(struct engine *engine, micros now)
{
    uint64_t before = engine->asked_below, end = asking_end(engine);

    for (uint64_t block = before; block < end; block++) {
        advance_block(engine, block, now);
        if (block == engine->asked_below && engine_wanted(engine, block)->state >= WANTED_ASKED)
            engine->asked_below++;
    }
    return engine->asked_below > before;
}

static void write_answers(struct engine *engine)
{
    for (uint64_t block = engine->low; engine->answered > 0; block++) {
        struct wanted_block *wanted = engine_wanted(engine, block);

        if (wanted->state != WANTED_ANSWERED)
            continue;
        wanted->state = WANTED_CHECKING;
        engine->answered--;
        engine->disk_work++;
        engine_emit(engine,
                    (struct action){.kind = ACTION_WRITE, .block = block, .slot = wanted->slot});
    }
}

/*
 * All hosts round to the same steps, whatever their buffers, so the rounding does not add up along
 * the path.
 */
static void send_floor(struct engine *engine, micros now)
{
    uint64_t floor = engine_floor(engine);
    host_id supplier = engine->plan.suppliers[0].host;

    if (floor == NO_BLOCK)
        return;
    floor -= floor % MAX(engine->config.buffers.lead / FLOOR_STEPS_PER_LEAD, 1);
    if (floor == engine->floor_sent || !ensure_link(engine, supplier, now))
        return;
    engine->floor_sent = floor;
    engine_emit(engine, (struct action){.kind = ACTION_FLOOR,
                                        .host = supplier,
                                        .block = floor,
                                        .plan = engine->plan.number});
}

/* Receipts go along with asks, or once a batch is owed, or when there is no more to ask for. */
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
            engine_emit(engine, (struct action){.kind = ACTION_RECEIPT,
                                                .host = supplier->host,
                                                .count = supplier->receipts,
                                                .ago = engine->now - supplier->written_at});
        supplier->receipts = 0;
    }
}

static void report_trouble(struct engine *engine, struct supplier *supplier, micros now)
{
    if (supplier->trouble != TROUBLE_NONE && now >= supplier->retry_at) {
        bool at_origin =
            supplier->host != engine->config.source && !is_named_in_plan(engine, supplier->host);
        supplier->retry_at = now + RETRY_DELAY;
        engine_emit(engine, (struct action){.kind = ACTION_TROUBLE,
                                            .host = supplier->host,
                                            .plan = engine->plan.number,
                                            .at_origin = at_origin,
                                            .trouble = supplier->trouble});
    }
    supplier->trouble = TROUBLE_NONE;
}

micros engine_ask(struct engine *engine, micros now)
{
    micros next_run = 0;

    engine->suppliers_are_busy = false;

    for (uint32_t i = 0; i < engine->supplier_count; i++) {
        struct supplier *supplier = &engine->suppliers[i];

        if (supplier->written_at == 0)
            supplier->written_at = now;
        report_trouble(engine, supplier, now);
        if (supplier->retry_at > now && (next_run == 0 || supplier->retry_at < next_run))
            next_run = supplier->retry_at;
    }
    write_answers(engine);
    send_receipts(engine, advance_window(engine, now));
    if (engine->plan.paces)
        send_floor(engine, now);
    return next_run;
}

/* `supplier` is NULL if a new plan has dropped it meanwhile. */
static void set_trouble(struct supplier *supplier, enum trouble trouble)
{
    if (supplier)
        supplier->trouble = trouble;
}

void engine_on_room(struct engine *engine, uint64_t limit, bool has_old_content)
{
    engine->limit = limit;
    engine->has_old_content = has_old_content;
}

void engine_on_supplier_up(struct engine *engine, host_id host, bool is_bare)
{
    struct supplier *supplier = find_supplier(engine, host);

    if (!supplier || supplier->state != SUPPLIER_CONNECTING)
        return;
    supplier->state = SUPPLIER_UP;
    supplier->is_bare = is_bare;
}

void engine_on_supplier_down(struct engine *engine, host_id host, bool fell_silent)
{
    struct supplier *supplier = find_supplier(engine, host);

    if (!supplier || supplier->state == SUPPLIER_IDLE)
        return;
    if (fell_silent || supplier->state == SUPPLIER_CONNECTING ||
        ++supplier->link_failures >= FAILURES_UNTIL_TROUBLE)
        set_trouble(supplier, TROUBLE_UNREACHABLE);
    supplier->state = SUPPLIER_IDLE;
    withdraw_asks(engine, host);
    if (host == engine->config.source && wants_difference(engine)) {
        engine->has_lost_source = true;
        return_to_planned_suppliers(engine);
    }
    if (host == engine->plan.suppliers[0].host)
        engine->floor_sent = NO_BLOCK;
}

void engine_on_old_hashed(struct engine *engine, uint64_t block, uint64_t fingerprint)
{
    engine_wanted(engine, block)->state = WANTED_READY;
    engine_wanted(engine, block)->fingerprint = fingerprint;
    engine->disk_work--;
}

void engine_on_answer(struct engine *engine, uint32_t slot, size_t length)
{
    engine->slots[slot].length = length;
    engine_wanted(engine, engine->slots[slot].block)->state = WANTED_ANSWERED;
    engine->answered++;
}

void engine_on_gone(struct engine *engine, uint32_t slot)
{
    uint64_t block = engine->slots[slot].block;
    struct wanted_block *wanted = engine_wanted(engine, block);

    engine->slots[slot].state = SLOT_EMPTY;
    ask_again(engine, wanted);
    wanted->from_origin = wanted->supplier != last_resort(engine, block);
    /* If even the origin lacks the block, the planner hears of the supplier that it chose. */
    if (!wanted->from_origin)
        set_trouble(find_supplier(engine, planned_supplier(engine, block)), TROUBLE_GONE);
}

void engine_on_checked(struct engine *engine, uint32_t slot)
{
    uint64_t block = engine->slots[slot].block;

    engine->slots[slot].state = SLOT_WRITING;
    engine_wanted(engine, block)->state = WANTED_WRITING;
    engine->held_below = MAX(engine->held_below, block + 1);
}

/* Ends the work on an answer, whatever has come of it. Returns its supplier, which may be NULL by
 * now. */
static struct supplier *end_answer(struct engine *engine, uint32_t slot, enum slot_state state)
{
    struct supplier *supplier =
        find_supplier(engine, engine_wanted(engine, engine->slots[slot].block)->supplier);

    engine->slots[slot].state = state;
    engine->disk_work--;
    /* Answers can arrive a window ahead of the disk, at a rate that the host cannot keep up. */
    engine->report.received += engine->slots[slot].length;
    if (supplier) {
        supplier->receipts++;
        supplier->written_at = 0;
    }
    return supplier;
}

void engine_on_stale(struct engine *engine, uint32_t slot)
{
    struct wanted_block *wanted = engine_wanted(engine, engine->slots[slot].block);

    end_answer(engine, slot, SLOT_EMPTY);
    wanted->fingerprint = 0;
    ask_again(engine, wanted);
}

void engine_on_written(struct engine *engine, uint32_t slot, bool intact)
{
    struct wanted_block *wanted = engine_wanted(engine, engine->slots[slot].block);
    struct supplier *supplier = end_answer(engine, slot, intact ? SLOT_FULL : SLOT_EMPTY);

    if (supplier && intact)
        supplier->link_failures = 0;
    if (!intact) {
        engine->report.damaged++;
        ask_again(engine, wanted);
        if (++wanted->damaged % FAILURES_UNTIL_TROUBLE == 0)
            set_trouble(supplier, TROUBLE_DAMAGE);
        return;
    }
    wanted->state = WANTED_HELD;
    engine->report.written++;
    while (engine_wanted(engine, engine->low)->state == WANTED_HELD)
        *engine_wanted(engine, engine->low++) = (struct wanted_block){0};
    engine->asked_below = MAX(engine->asked_below, engine->low);
}
