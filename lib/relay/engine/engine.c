#include "relay/engine/engine_state.h"

struct engine *engine_create(const struct engine_config *config, struct error *error)
{
    struct engine *engine = memory_allocate(1, sizeof *engine, error);

    if (!engine)
        return NULL;
    engine->config = *config;
    engine->floor_told = NO_BLOCK;
    engine->slots = memory_allocate(config->slots, sizeof *engine->slots, error);
    engine->want_count = 1U << number_floor_log2(2 * config->window - 1);
    engine->wants = memory_allocate(engine->want_count, sizeof *engine->wants, error);
    if (engine->slots && engine->wants)
        return engine;
    engine_destroy(engine);
    return NULL;
}

void engine_destroy(struct engine *engine)
{
    if (!engine)
        return;
    while (engine->consumers.count > 0)
        engine_on_consumer_down(engine, engine->consumers.items[0].host);
    free(engine->consumers.items);
    free(engine->slots);
    free(engine->wants);
    free(engine);
}

/* A host that cannot load keeps all that it can, for consumers that a later plan may bring. */
static bool is_spent(const struct engine *engine, uint64_t block)
{
    for (size_t i = 0; i < engine->consumers.count; i++)
        if (engine->consumers.items[i].low <= block)
            return false;
    return engine->config.can_load;
}

/* Reusing a spent slot before touching a new one keeps the working set in the cache. */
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
    if (!empty && engine->slots_used < engine->config.slots &&
        (chosen == NO_SLOT || !is_spent(engine, slots[chosen].block)))
        chosen = engine->slots_used++;
    engine->slots[chosen] = (struct slot){state, 0, block, fingerprint, 0};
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

static void follow_floor(struct engine *engine)
{
    bool paced = engine_is_source(engine) && engine->plan.followers > 0;
    uint64_t floor = paced ? engine_floor(engine) : NO_BLOCK;

    if (floor != NO_BLOCK)
        engine->floor = MAX(engine->floor, floor);
    if (engine->floor == engine->released)
        return;

    uint64_t releasable = engine->floor;
    for (uint32_t i = 0; i < engine->slots_used; i++)
        if (engine->slots[i].state == SLOT_LOADING)
            releasable = MIN(releasable, engine->slots[i].block);
    if (releasable > engine->released) {
        engine->released = releasable;
        act(engine, (struct action){.kind = ACTION_RELEASE, .block = releasable});
    }
}

micros engine_run(struct engine *engine, micros now)
{
    micros next_run = 0;

    engine_count_time(engine, now);
    if (engine->next_plan.number > engine->plan.number)
        engine_adopt_plan(engine);
    follow_floor(engine);
    /* First, so that asks which a slot can answer pin it before it is taken for receiving. */
    engine_serve(engine);
    if (!engine_is_source(engine) && engine->plan.number > 0)
        next_run = engine_ask(engine, now);
    engine_note_waits(engine);
    return next_run;
}

uint64_t engine_low(const struct engine *engine)
{
    return engine->low;
}

void engine_on_plan(struct engine *engine, const struct plan *plan)
{
    if (plan->number > engine->next_plan.number)
        engine->next_plan = *plan;
}

void engine_on_offer(struct engine *engine, uint64_t count)
{
    engine->low = engine->held_below = count;
}

void engine_on_settled(struct engine *engine, uint64_t floor)
{
    engine->floor = floor;
}
