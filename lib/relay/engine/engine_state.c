/* What both halves of the engine use: the choice of a slot, and the floor. */
#include "relay/engine/engine_state.h"

/* A host that cannot load keeps all that it can, for consumers that a later plan may bring. */
static bool is_unneeded(const struct engine *engine, uint64_t block)
{
    for (size_t i = 0; i < engine->consumers.count; i++)
        if (engine->consumers.items[i].low <= block)
            return false;
    return engine->config.can_load;
}

/* Reusing an unneeded slot before touching a new one keeps the working set in the cache. */
uint32_t engine_take_slot(struct engine *engine, enum slot_state state, uint64_t block,
                          uint64_t fingerprint)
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
    engine->slots[chosen] = (struct slot){state, .block = block, .fingerprint = fingerprint};
    return chosen;
}

uint64_t engine_floor(const struct engine *engine)
{
    uint64_t floor = engine->low;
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
