/* The engine's serving half: the consumers' open asks, and the slots that answer them. */
#include <string.h>

#include "relay/engine/engine_state.h"

/* A new ask can overtake the news that an answer has left, so this is well over two windows. */
#define OPEN_ASKS_MAX 4096

static struct consumer *find_consumer(const struct engine *engine, host_id host)
{
    for (size_t i = 0; i < engine->consumers.count; i++)
        if (engine->consumers.items[i].host == host)
            return &engine->consumers.items[i];
    return NULL;
}

/* Returns NULL if memory runs out. */
static struct consumer *find_or_add_consumer(struct engine *engine, host_id host)
{
    struct error error;

    if (!find_consumer(engine, host))
        (void)ARRAY_PUSH(&engine->consumers, (struct consumer){.host = host}, &error);
    return find_consumer(engine, host);
}

/* A member that takes turns spares the shared source once it has the block on its own disk. */
static bool loads_at_origin(const struct engine *engine, uint64_t block)
{
    bool takes_turns = engine->plan.ring.turn > 0;

    return engine_originates(engine, block) && !(takes_turns && engine_has_received(engine, block));
}

static bool can_load(const struct engine *engine, uint64_t block)
{
    if (!loads_at_origin(engine, block))
        return engine->config.can_load;
    return block < engine->config.forgets_from || block >= engine->released;
}

/* Returns how many slots serving may pin. A window's worth stays free for receiving. */
static uint32_t serving_reserve(const struct engine *engine)
{
    return engine->buffers.slots - (engine->config.receives ? engine->buffers.window : 0);
}

/* The limit keeps a few consumers that have stopped reading from pinning the whole reserve. */
static uint32_t pins_per_consumer(const struct engine *engine)
{
    return MAX(MIN(engine_window(engine) / 2, serving_reserve(engine) / 4), 1);
}

static void pin(struct engine *engine, uint32_t slot)
{
    engine->slots_pinned += engine->slots[slot].pins++ == 0;
}

static void unpin(struct engine *engine, uint32_t slot)
{
    if (--engine->slots[slot].pins > 0)
        return;
    engine->slots_pinned--;
    if (engine->slots[slot].state == SLOT_FAILED)
        engine->slots[slot].state = SLOT_EMPTY;
}

/*
 * Lends a slot to the consumer if that is possible, and returns whether it has. A consumer may
 * never say that it has the block, so loans are kept to half of the reserve, and nothing ever waits
 * for one to end.
 *
 * A host that cannot load has just enough slots for the blocks above the floor, so its loans must
 * end as the floor rises. A binomial consumer tells its floor to only one of its suppliers.
 */
static bool lend(struct engine *engine, struct consumer *consumer, uint32_t slot)
{
    bool is_first = engine->slots[slot].loans == 0;
    struct error ignored; /* The answer is only copied. */

    if (consumer->host == engine->config.self ||
        (!engine->config.can_load && !engine_is_source(engine) &&
         engine->plan.schedule == SCHEDULE_BINOMIAL))
        return false;
    if ((is_first && engine->slots_lent >= serving_reserve(engine) / 2) ||
        !ARRAY_PUSH(&consumer->loans, slot, &ignored))
        return false;
    engine->slots[slot].loans++;
    engine->slots_lent += is_first;
    if (is_first)
        pin(engine, slot);
    return true;
}

static void end_loans(struct engine *engine, struct consumer *consumer, uint64_t below)
{
    size_t kept = 0;

    for (size_t i = 0; i < consumer->loans.count; i++) {
        uint32_t slot = consumer->loans.items[i];

        if (engine->slots[slot].block >= below) {
            consumer->loans.items[kept++] = slot;
        } else if (--engine->slots[slot].loans == 0) {
            engine->slots_lent--;
            unpin(engine, slot);
        }
    }
    consumer->loans.count = kept;
}

static void close_ask(struct engine *engine, struct consumer *consumer, size_t index)
{
    struct open_ask *ask = &consumer->asks.items[index];

    if (ask->slot != NO_SLOT) {
        unpin(engine, ask->slot);
        consumer->pins--;
    }
    buffer_free(&ask->old_sums);
    memmove(ask, ask + 1, (--consumer->asks.count - index) * sizeof *ask);
}

static bool has_form_for(const struct slot *slot, const struct open_ask *ask)
{
    return slot->form.fingerprint == ask->form.fingerprint &&
           slot->form.is_bare == ask->form.is_bare;
}

/* Finds the slot with this ask's answer, or else any that is loading its block. */
static uint32_t find_slot(const struct engine *engine, const struct open_ask *ask)
{
    uint32_t loading = NO_SLOT;

    for (uint32_t i = 0; i < engine->slots_used; i++) {
        const struct slot *slot = &engine->slots[i];

        if (slot->block != ask->block)
            continue;
        if (slot_has_answer(slot) && has_form_for(slot, ask))
            return i;
        if (slot->state == SLOT_LOADING)
            loading = i;
    }
    return loading;
}

static uint32_t start_load(struct engine *engine, const struct open_ask *ask)
{
    uint32_t slot = engine_take_slot(engine, SLOT_LOADING, ask->block, ask->form);

    pin(engine, slot);
    engine->loads++;
    engine_emit(engine, (struct action){.kind = ACTION_LOAD,
                                        .block = ask->block,
                                        .slot = slot,
                                        .at_origin = loads_at_origin(engine, ask->block),
                                        .wants_difference = ask->wants_difference,
                                        .is_bare = ask->form.is_bare,
                                        .old_sums = buffer_span(&ask->old_sums)});
    return slot;
}

/* Pins the slot that has or will have the answer, if it can now. False if the block is gone. */
static bool pin_answer(struct engine *engine, struct consumer *consumer, struct open_ask *ask)
{
    uint32_t slot = find_slot(engine, ask);
    bool reserve_left = engine->slots_pinned < serving_reserve(engine);

    if (engine->config.answers_in_place && ask->block < engine->released)
        return false;
    if (slot == NO_SLOT && engine_is_writing(engine, ask->block) &&
        !loads_at_origin(engine, ask->block))
        return true;
    if (slot == NO_SLOT && !can_load(engine, ask->block))
        return false;
    if (slot == NO_SLOT && reserve_left)
        slot = start_load(engine, ask);
    /* Loads of one block take turns, since the first at the origin records its checksums. */
    if (slot != NO_SLOT && has_form_for(&engine->slots[slot], ask) &&
        (reserve_left || engine->slots[slot].pins > 0)) {
        ask->slot = slot;
        pin(engine, slot);
        consumer->pins++;
    }
    return true;
}

/* Takes an ask as far towards being answered as is possible now. False if the block is gone. */
static bool advance_ask(struct engine *engine, struct consumer *consumer, struct open_ask *ask)
{
    if (ask->slot == NO_SLOT && consumer->pins < pins_per_consumer(engine) &&
        engine_holds(engine, consumer->host, ask->block) && !pin_answer(engine, consumer, ask))
        return false;
    if (ask->slot == NO_SLOT || ask->sending)
        return true;
    if (slot_has_answer(&engine->slots[ask->slot])) {
        ask->sending = true;
        consumer->unreceipted++;
        engine_record_answer(engine, consumer, engine->slots[ask->slot].length);
        engine_emit(engine, (struct action){.kind = ACTION_ANSWER,
                                            .host = consumer->host,
                                            .block = ask->block,
                                            .slot = ask->slot,
                                            .ticket = ask->ticket,
                                            .is_lent = lend(engine, consumer, ask->slot)});
    }
    return engine->slots[ask->slot].state != SLOT_FAILED;
}

/* Returns whether a pin came free, which may let an earlier ask go on. */
static bool serve_consumer(struct engine *engine, struct consumer *consumer)
{
    uint64_t end = MAX(engine->held_below, engine->offered_end);
    bool freed = false;

    for (size_t i = 0; i < consumer->asks.count && consumer->asks.items[i].block < end;) {
        struct open_ask *ask = &consumer->asks.items[i];

        if (advance_ask(engine, consumer, ask)) {
            i++;
            continue;
        }
        engine_emit(
            engine,
            (struct action){.kind = ACTION_GONE, .host = consumer->host, .ticket = ask->ticket});
        freed |= ask->slot != NO_SLOT;
        close_ask(engine, consumer, i);
    }
    return freed;
}

/* The source uses the time that the hosts take to log in to load blocks that nobody asked for. */
static void warm_up(struct engine *engine)
{
    while (engine->plan.number == 0 && engine->consumers.count == 0 &&
           engine->warmed < engine->config.warm_up &&
           engine_holds(engine, NO_HOST, engine->warmed) &&
           engine->slots_pinned < pins_per_consumer(engine))
        start_load(engine, &(struct open_ask){.block = engine->warmed++});
}

void engine_serve(struct engine *engine)
{
    size_t count = engine->consumers.count, first = engine->first_served++;

    warm_up(engine);
    for (bool again = true; again;) {
        again = false;
        for (size_t i = 0; i < count; i++)
            again |= serve_consumer(engine, &engine->consumers.items[(first + i) % count]);
    }
}

bool engine_on_ask(struct engine *engine, host_id host, const struct ask *ask)
{
    struct consumer *consumer = find_or_add_consumer(engine, host);
    struct open_ask opened = {ask->block,
                              {ask->fingerprint, ask->is_bare},
                              ask->ticket,
                              .slot = NO_SLOT,
                              .wants_difference = ask->wants_difference};
    struct error error;

    if (!consumer || consumer->asks.count >= OPEN_ASKS_MAX)
        return false;
    if (ask->old_sums.length > 0)
        buffer_append(&opened.old_sums, ask->old_sums.data, ask->old_sums.length);
    if (opened.old_sums.failed || !ARRAY_PUSH(&consumer->asks, opened, &error)) {
        buffer_free(&opened.old_sums);
        return false;
    }

    size_t at = consumer->asks.count - 1;
    for (; at > 0 && consumer->asks.items[at - 1].block > ask->block; at--)
        consumer->asks.items[at] = consumer->asks.items[at - 1];
    consumer->asks.items[at] = opened;
    if (ask->low > consumer->low)
        end_loans(engine, consumer, ask->low);
    consumer->low = ask->low;
    return true;
}

bool engine_on_floor(struct engine *engine, host_id host, uint32_t plan, uint64_t floor)
{
    struct consumer *consumer = find_or_add_consumer(engine, host);

    if (!consumer || floor == NO_BLOCK)
        return false;
    consumer->floor_plan = plan;
    consumer->floor = floor;
    end_loans(engine, consumer, floor);
    return true;
}

void engine_on_receipt(struct engine *engine, host_id host, uint32_t count, micros ago)
{
    struct consumer *consumer = find_consumer(engine, host);

    if (!consumer || consumer->unreceipted == 0)
        return;
    consumer->unreceipted -= MIN(count, consumer->unreceipted);
    consumer->has_receipt = true;
    consumer->receipt_ago = ago;
}

void engine_on_loaded(struct engine *engine, uint32_t slot, size_t length)
{
    engine->slots[slot].length = length;
    engine->slots[slot].state = length > 0 ? SLOT_FULL : SLOT_FAILED;
    engine->loads--;
    unpin(engine, slot);
}

void engine_on_sent(struct engine *engine, host_id host, uint32_t ticket)
{
    struct consumer *consumer = find_consumer(engine, host);

    for (size_t i = 0; consumer && i < consumer->asks.count; i++) {
        if (consumer->asks.items[i].sending && consumer->asks.items[i].ticket == ticket) {
            close_ask(engine, consumer, i);
            return;
        }
    }
}

void engine_on_consumer_down(struct engine *engine, host_id host)
{
    struct consumer *consumer = find_consumer(engine, host);

    if (!consumer)
        return;
    while (consumer->asks.count > 0)
        close_ask(engine, consumer, consumer->asks.count - 1);
    end_loans(engine, consumer, NO_BLOCK);
    free(consumer->asks.items);
    free(consumer->loans.items);
    *consumer = engine->consumers.items[--engine->consumers.count];
}
