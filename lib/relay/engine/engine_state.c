/* What both halves of the engine use: the blocks it holds, the choice of a slot, and the floor. */
#include "relay/engine/engine_state.h"

bool engine_originates(const struct engine *engine, uint64_t block)
{
    if (block < engine->offered_first || block >= engine->offered_end)
        return false;

    const struct origin_range *range = origins_find(&engine->origins, block);
    if (range && range->host == ORIGIN_IN_TURNS && !engine_is_source(engine))
        return plan_has_turn(&engine->plan, &engine->origins, block);
    return engine_is_source(engine) || (range && range->host == engine->config.self);
}

/* The source's own copy is no part of the floor, so it need not wait for that either. */
bool engine_holds(const struct engine *engine, host_id consumer, uint64_t block)
{
    if (!engine_is_source(engine))
        return engine_has_received(engine, block) || engine_originates(engine, block);
    return block < engine->offered_end &&
           (engine->buffers.lead == 0 || block < engine->floor + engine->buffers.lead ||
            consumer == engine->config.self);
}

/* A consumer states its `low` only when it asks, and it does not ask for its own blocks. */
static bool may_ask_for(const struct engine *engine, const struct consumer *consumer,
                        uint64_t block)
{
    const struct origin_range *range = origins_find(&engine->origins, block);

    if (consumer->host == engine->config.self)
        return engine->low <= block && engine_originates(engine, block);
    return consumer->low <= block && !(range && range->host == consumer->host);
}

/* A host that cannot load keeps all that it can, for consumers that a later plan may bring. */
static bool is_unneeded(const struct engine *engine, uint64_t block)
{
    for (size_t i = 0; i < engine->consumers.count; i++)
        if (may_ask_for(engine, &engine->consumers.items[i], block))
            return false;
    return engine->config.can_load || engine_originates(engine, block);
}

/* Reusing an unneeded slot before touching a new one keeps the working set in the cache. */
uint32_t engine_take_slot(struct engine *engine, enum slot_state state, uint64_t block,
                          struct answer_form form)
{
    const struct slot *slots = engine->slots;
    uint32_t chosen = NO_SLOT;
    bool empty = false;

    for (uint32_t i = 0; i < engine->slots_used && !empty; i++) {
        empty = slots[i].state == SLOT_EMPTY;
        if (empty || (slots[i].state == SLOT_FULL && slots[i].pins == 0 &&
                      (chosen == NO_SLOT || slots[i].block < slots[chosen].block)))
            chosen = i;
    }
    if (!empty && engine->slots_used < engine->buffers.slots &&
        (chosen == NO_SLOT || !is_unneeded(engine, slots[chosen].block)))
        chosen = engine->slots_used++;
    engine->slots[chosen] = (struct slot){state, .block = block, .form = form};
    return chosen;
}

uint64_t engine_floor(const struct engine *engine)
{
    uint64_t floor = engine_front(engine);
    uint32_t heard = 0;

    for (size_t i = 0; i < engine->consumers.count; i++) {
        const struct consumer *consumer = &engine->consumers.items[i];

        if (consumer->floor_plan == engine->plan.number) {
            floor = MIN(floor, consumer->floor);
            heard++;
        }
    }
    return heard == engine->plan.followers ? floor : NO_BLOCK;
}
