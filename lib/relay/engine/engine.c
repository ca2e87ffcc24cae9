/* The engine's life and its runs, and the events that concern neither half alone. */
#include "relay/engine/engine_state.h"

struct engine *engine_create(const struct engine_config *config, struct error *error)
{
    struct engine *engine = memory_allocate(1, sizeof *engine, error);

    if (!engine)
        return NULL;
    engine->config = *config;
    engine->buffers = config->buffers;
    engine->floor_sent = NO_BLOCK;
    engine->slots = memory_allocate(config->slots_max, sizeof *engine->slots, error);
    engine->window_capacity = 1U << number_floor_log2(2 * config->slots_max - 1);
    engine->window = memory_allocate(engine->window_capacity, sizeof *engine->window, error);
    if (engine->slots && engine->window)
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
    free(engine->window);
    free(engine);
}

/* A loan does not count: whoever still needs the block keeps the floor below it. */
static bool uses_block_io(const struct engine *engine, const struct slot *slot)
{
    return slot->state == SLOT_LOADING ||
           (engine->config.answers_in_place && slot->pins > (slot->loans > 0 ? 1U : 0U));
}

/* A block is not released while a slot still uses the block I/O for it. */
static void release_below_floor(struct engine *engine)
{
    bool paced = engine_is_source(engine) && engine->plan.followers > 0;
    uint64_t floor = paced ? engine_floor(engine) : NO_BLOCK;

    if (floor != NO_BLOCK)
        engine->floor = MAX(engine->floor, floor);
    if (engine->floor == engine->released)
        return;

    uint64_t releasable = engine->floor;
    for (uint32_t i = 0; i < engine->slots_used; i++)
        if (uses_block_io(engine, &engine->slots[i]))
            releasable = MIN(releasable, engine->slots[i].block);
    if (releasable > engine->released) {
        engine->released = releasable;
        engine_emit(engine, (struct action){.kind = ACTION_RELEASE, .block = releasable});
    }
}

micros engine_run(struct engine *engine, micros now)
{
    micros next_run = 0;

    engine_count_time(engine, now);
    if (engine->next_plan.number > engine->plan.number)
        engine_adopt_plan(engine);
    release_below_floor(engine);
    /* Serving comes first, so that an ask can pin a slot before that is reused for receiving. */
    engine_serve(engine);
    if (engine_is_asking(engine))
        next_run = engine_ask(engine, now);
    engine_record_waits(engine);
    return next_run;
}

uint64_t engine_low(const struct engine *engine)
{
    return engine->low;
}

void engine_on_plan(struct engine *engine, const struct plan *plan)
{
    uint32_t window = MAX(plan->window, engine->next_plan.window);

    if (plan->number <= engine->next_plan.number)
        return;
    engine->next_plan = *plan;
    engine->next_plan.window = window;
}

void engine_on_buffers(struct engine *engine, struct engine_buffers buffers)
{
    engine->buffers = buffers;
}

void engine_on_offer(struct engine *engine, uint64_t first, uint64_t end)
{
    engine->offered_first = first;
    engine->offered_end = end;
}

void engine_on_origins(struct engine *engine, const struct origins *origins)
{
    engine->origins = *origins;
}

void engine_on_sink_lost(struct engine *engine)
{
    engine->has_lost_sink = true;
}

void engine_on_settled(struct engine *engine, uint64_t floor)
{
    engine->floor = floor;
}
