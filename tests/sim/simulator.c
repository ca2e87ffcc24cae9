/* Simulated time, the faults, and a stand-in for the coordinator around a real planner. */
#include <inttypes.h>
#include <string.h>

#include "tests/sim/world.h"

#define TIMEOUT (60 * SECOND)
#define DISK_PATIENCE (90 * SECOND)
#define LOGIN_LULL (600 * MILLISECOND)

/* This is far beyond the slowest scenario: forty hosts in sequence, on slow links, with faults. */
#define DEADLOCK_AFTER (3600 * SECOND)

static bool is_earlier(const struct timed_event *left, const struct timed_event *right)
{
    return left->at != right->at ? left->at < right->at : left->order < right->order;
}

void *world_copy(struct world *world, const void *data, size_t size)
{
    void *copy = malloc(size);

    REQUIRE(world, copy, "out of memory");
    return memcpy(copy, data, size);
}

static void push_event(struct world *world, struct timed_event added)
{
    size_t at = world->events.count;

    REQUIRE(world, ARRAY_PUSH(&world->events, added, world->error), "out of memory");
    for (; at > 0 && is_earlier(&added, &world->events.items[(at - 1) / 2]); at = (at - 1) / 2)
        world->events.items[at] = world->events.items[(at - 1) / 2];
    world->events.items[at] = added;
}

void world_schedule(struct world *world, micros at, struct event event)
{
    push_event(world,
               (struct timed_event){at, world->order++, world_copy(world, &event, sizeof event)});
}

static struct timed_event take_next(struct world *world)
{
    struct timed_event *items = world->events.items, first = items[0],
                       last = items[--world->events.count];
    size_t at = 0;

    for (size_t child; (child = 2 * at + 1) < world->events.count; at = child) {
        child += child + 1 < world->events.count && is_earlier(&items[child + 1], &items[child]);
        if (!is_earlier(&items[child], &last))
            break;
        items[at] = items[child];
    }
    items[at] = last;
    return first;
}

micros world_later(struct world *world, micros least, micros *last)
{
    micros at =
        world->now + least + (micros)roll(&world->dice, (uint64_t)world->scenario->jitter + 1);

    return *last = MAX(at, *last);
}

static bool separates(const struct fault *fault, host_id one, host_id other)
{
    return (fault->host == one && fault->other == other) ||
           (fault->host == other && fault->other == one);
}

bool world_is_partitioned(const struct world *world, host_id one, host_id other)
{
    for (size_t i = 0; i < world->scenario->fault_count; i++) {
        const struct fault *fault = &world->scenario->faults[i];

        if (fault->kind == FAULT_PARTITION && one != other && separates(fault, one, other) &&
            world->now >= fault->at && world->now < fault->at + fault->duration)
            return true;
    }
    return world->scenario->source_cut_off && other == SOURCE_HOST && one != other;
}

micros world_use_disk(struct world *world, struct node *node, enum disk_work work)
{
    const struct scenario *scenario = world->scenario;
    micros time = node->id == SOURCE_HOST || work <= WORK_PREPARE ? 0 : scenario->disk_time;
    micros resumes_at = 0;

    for (size_t i = 0; i < scenario->fault_count; i++) {
        const struct fault *fault = &scenario->faults[i];

        if (fault->host != node->id || !(fault->work & work) || world->now < fault->at ||
            world->now >= fault->at + fault->duration)
            continue;
        if (fault->kind == FAULT_DISK_HANG)
            resumes_at = MAX(resumes_at, MIN(fault->at + fault->duration, FOR_EVER));
        if (fault->kind == FAULT_DISK_CRAWL)
            time = 10 * scenario->block_time;
    }
    if (resumes_at == FOR_EVER && node->hung_since == 0)
        node->hung_since = world->now;
    if (time > 0)
        node->disk_free_at = MAX(node->disk_free_at, world->now) + time;
    return MAX(resumes_at, time > 0 ? node->disk_free_at : world->now);
}

static void break_links(struct world *world, const struct fault *fault, micros delay)
{
    for (host_id id = 1; id <= world->scenario->hosts; id++) {
        for (size_t i = 0; i < world->nodes[id].links.count; i++) {
            struct link *link = world->nodes[id].links.items[i];

            if (link->supplier == id)
                continue;
            if (fault->kind == FAULT_PARTITION ? separates(fault, id, link->supplier)
                                               : id == fault->host || link->supplier == fault->host)
                link_break(world, link, delay);
        }
    }
}

static bool is_fixed_origin(const struct node *node)
{
    return planner_has_fixed_origins(node->world->scenario->origins) &&
           node->own_first < node->own_end;
}

static void destroy(struct world *world, host_id id)
{
    world->has_lost_origin |= is_fixed_origin(&world->nodes[id]);
    world->nodes[id].dead = true;
    break_links(world, &(struct fault){.host = id}, world->scenario->latency);
}

static void inject(struct world *world, const struct fault *fault)
{
    struct node *node = &world->nodes[fault->host];
    bool endless = (fault->kind == FAULT_FREEZE || fault->kind == FAULT_DISK_HANG) &&
                   fault->duration == FOR_EVER;
    bool fatal = endless || fault->kind == FAULT_CRASH || fault->kind == FAULT_RUIN ||
                 fault->kind == FAULT_GARBLE ||
                 (fault->kind == FAULT_NO_SOURCE && is_fixed_origin(node));

    node->doomed |= fatal;
    world->copies_lost += fatal || fault->kind == FAULT_BAD_DISK ||
                          (fault->kind == FAULT_PARTITION && fault->duration == FOR_EVER);
    switch (fault->kind) {
    case FAULT_CRASH:
        destroy(world, fault->host);
        world_schedule(world, world_later(world, world->scenario->latency, &node->last_message_at),
                       (struct event){EVENT_LOSS, .about = fault->host});
        break;
    case FAULT_FREEZE:
        node->frozen_until = MAX(node->frozen_until, world->now + fault->duration);
        if (fault->duration > LINK_TIMEOUT)
            break_links(world, fault, LINK_TIMEOUT);
        break;
    case FAULT_SLOW:
        node->downlink_time = 10 * world->scenario->block_time;
        /* fall through */
    case FAULT_SLOW_UPLINK:
        node->uplink_time = 10 * world->scenario->block_time;
        break;
    case FAULT_DAMAGE:
    case FAULT_RUIN:
        node->damage_in_ten = MAX(node->damage_in_ten, fault->kind == FAULT_RUIN ? 10U : 1U);
        break;
    case FAULT_BAD_DISK:
        node->bad_disk = true;
        break;
    case FAULT_NO_SOURCE:
        node->no_source = true;
        break;
    case FAULT_GARBLE:
        node->garbles = true;
        break;
    case FAULT_DISK_HANG:
    case FAULT_DISK_CRAWL:
        break; /* world_use_disk looks these up. */
    default:
        break_links(world, fault,
                    fault->kind == FAULT_RESET ? world->scenario->latency : LINK_TIMEOUT);
    }
}

struct transfer_params world_params(const struct world *world, uint32_t window)
{
    const struct scenario *scenario = world->scenario;

    return params_widen(
        &(struct transfer_params){.window = scenario->window,
                                  .slots = scenario->slots,
                                  .lead = scenario->paced ? scenario->slots - scenario->window : 0,
                                  .slots_max = MAX(scenario->slots, scenario->slots_max)},
        window);
}

static void widen(struct world *world)
{
    const struct scenario *scenario = world->scenario;

    if (scenario->widens_at > 0 && world->now >= scenario->widens_at)
        planner_reshape(world->planner, scenario->schedule, world_params(world, UINT32_MAX).window);
    if (scenario->tuner) {
        tuner_tick(scenario->tuner);
        planner_reshape(world->planner, scenario->schedule, scenario->tuner->tuning.window);
    }
}

static void tell_tuner(struct tuner *tuner, struct node *node, struct report report)
{
    report.received = report.received / BLOCK_LENGTH * tuner->params.block_size;
    tuner_on_report(tuner, &node->mark, &report);
}

static void send_plan(void *context, host_id id, const struct plan *plan)
{
    struct world *world = context;

    world->result->plans = plan->number;
    world->result->planner_events++;
    if (plan->number == 1)
        world->result->started_at = world->now;
    REQUIRE(world, plan->number <= 11 + (world->now - world->result->started_at) / SECOND,
            "plan %u comes too soon", plan->number);
    world_schedule(
        world, world_later(world, world->scenario->latency, &world->nodes[id].last_plan_at),
        (struct event){EVENT_PLAN, id, .attachment = world_copy(world, plan, sizeof *plan)});
}

/*
 * Whether a fixed origin cannot be told from a faulty one: some host can never reach it, or all
 * that ask it may be faulty themselves.
 */
static bool is_origin_in_doubt(const struct world *world)
{
    const struct scenario *scenario = world->scenario;

    for (size_t i = 0; planner_has_fixed_origins(scenario->origins) && i < scenario->fault_count;
         i++)
        if (scenario->faults[i].kind == FAULT_PARTITION && scenario->faults[i].duration == FOR_EVER)
            return true;
    return scenario->origins == ORIGINS_FIXED && world->copies_lost >= 2;
}

/* A stream is kept by two hosts, so two faults may leave a block nowhere. */
static void give_up(void *context, host_id id)
{
    struct world *world = context;

    REQUIRE(world,
            world->nodes[id].doomed || world->scenario->source_cut_off ||
                world->result->outcomes[id].done_at || is_origin_in_doubt(world) ||
                (world->scenario->fallback == FALLBACK_DISKS && world->copies_lost >= 2),
            "the planner gives up on healthy host %u", id);
    world->result->outcomes[id].given_up = true;
    destroy(world, id);
}

/* Removes hosts that have timed out, and decides when plans begin. False once all are done. */
static bool tick(struct world *world)
{
    const struct scenario *scenario = world->scenario;
    host_id joined = 0, absent = 0, working = 0;

    for (host_id id = 1; id <= scenario->hosts; id++) {
        struct node *node = &world->nodes[id];

        if (!node->dead && world->now - node->heard_at > TIMEOUT) {
            REQUIRE(world, node->doomed, "healthy host %u falls silent", id);
            destroy(world, id);
            planner_on_loss(world->planner, id);
        }
        if (!node->dead && node->hung_since && world->now - node->hung_since > DISK_PATIENCE) {
            destroy(world, id);
            planner_on_loss(world->planner, id);
        }
        joined += !node->dead && node->joined;
        absent += !node->dead && !node->joined;
        working += !node->dead && node_receives(node) && !world->result->outcomes[id].done_at;
    }
    working += scenario->source_receives && !world->result->outcomes[SOURCE_HOST].done_at;
    widen(world);
    world->started |= absent == 0 || (scenario->fallback != FALLBACK_NONE &&
                                      !planner_has_fixed_origins(scenario->origins) &&
                                      world->now > LOGIN_LULL && joined >= 2);
    world_schedule(world, world->now + planner_report_interval(scenario->hosts + 1),
                   (struct event){.kind = EVENT_TICK});
    return working > 0 && !world->has_lost_origin;
}

static bool handle_at_planner(struct world *world, const struct event *event)
{
    struct node *node = &world->nodes[event->about];

    if (event->kind == EVENT_TICK && !tick(world))
        return false;
    world->result->planner_events += event->kind > EVENT_FAULT;
    if (event->kind == EVENT_FAULT)
        inject(world, &world->scenario->faults[event->generation]);
    if (event->kind == EVENT_LOSS)
        planner_on_loss(world->planner, event->about);
    if (event->kind == EVENT_JOIN && !node->dead) {
        node->joined = true;
        if (node_receives(node))
            planner_on_join(world->planner, event->about, world->now);
        world_schedule(world, world->now, (struct event){EVENT_HEARTBEAT, .host = event->about});
    }
    if (event->kind == EVENT_REPORT && !node->dead) {
        node->heard_at = world->now;
        planner_on_report(world->planner, event->about, event->attachment, world->now);
        if (world->scenario->tuner && event->about != SOURCE_HOST)
            tell_tuner(world->scenario->tuner, node, *(const struct report *)event->attachment);
    }
    if (event->kind == EVENT_CANNOT_READ && is_fixed_origin(node))
        destroy(world, event->about);
    if (event->kind == EVENT_CANNOT_READ)
        planner_on_cannot_read(world->planner, event->about);
    if (event->kind == EVENT_TROUBLE && !node->dead && event->action.at_origin)
        planner_on_origin_trouble(world->planner, event->about, event->action.host, world->now);
    else if (event->kind == EVENT_TROUBLE && !node->dead)
        planner_on_trouble(world->planner, event->about, event->action.host, event->action.plan,
                           world->now);
    if (world->started && event->kind != EVENT_REPORT && event->kind != EVENT_JOIN)
        planner_run(world->planner, world->now);
    return true;
}

static void free_event(struct event *event)
{
    if (event)
        free(event->attachment);
    free(event);
}

static void run_world(struct world *world)
{
    for (bool going = true; going;) {
        struct timed_event next = take_next(world);
        struct node *node = &world->nodes[next.event->host];

        world->now = next.at;
        if (next.event->kind >= EVENT_RUN && !node->dead && node->frozen_until > world->now) {
            next.at = node->frozen_until;
            push_event(world, next);
            continue;
        }
        world->current = next.event;
        REQUIRE(world, world->now < DEADLOCK_AFTER, "deadlock");
        if (next.event->kind < EVENT_RUN)
            going = handle_at_planner(world, next.event);
        else if (!node->dead)
            node_handle(node, next.event);
        free_event(world->current);
        world->current = NULL;
    }
}

static bool may_be_origin(const struct node *node)
{
    return !node->dead &&
           (node->world->scenario->origins != ORIGINS_GATHERED || !node_receives(node));
}

/* Block 0 stands for the preamble. Fixed origins get equal shares of the others. */
static void share_out_blocks(struct world *world)
{
    const struct scenario *scenario = world->scenario;
    uint64_t blocks = scenario->blocks - MIN(scenario->blocks, 1), count = 0, before = 0;
    bool in_turns = scenario->origins == ORIGINS_IN_TURNS;
    bool ok =
        !in_turns || ARRAY_PUSH(&world->origins.ranges,
                                ((struct origin_range){1, .host = ORIGIN_IN_TURNS}), world->error);

    world->origins.turn_length = scenario->turn_length;
    world->origins.at_once = scenario->origins_at_once;
    world->origins.end_block = scenario->blocks;
    for (host_id id = 1; id <= scenario->hosts; id++)
        count += may_be_origin(&world->nodes[id]);
    world->has_lost_origin = count == 0;
    for (host_id id = 1; ok && count > 0 && id <= scenario->hosts; id++) {
        struct node *node = &world->nodes[id];

        if (!may_be_origin(node))
            continue;
        node->own_first = 1 + (in_turns ? 0 : blocks * before / count);
        node->own_end = 1 + (in_turns ? blocks : blocks * ++before / count);
        if (is_fixed_origin(node))
            ok = ARRAY_PUSH(&world->origins.ranges,
                            ((struct origin_range){node->own_first, id, id}), world->error);
    }
    REQUIRE(world, ok, "out of memory");
    for (host_id id = 0; id <= scenario->hosts; id++)
        node_learn_origins(&world->nodes[id]);
}

static void populate(struct world *world)
{
    const struct scenario *scenario = world->scenario;
    host_id count = scenario->hosts + 1;
    uint64_t send_limit =
        scenario->send_gap > 0 ? (uint64_t)(BLOCK_LENGTH * SECOND / scenario->send_gap) : 0;

    world->nodes = memory_allocate(count, sizeof *world->nodes, world->error);
    world->result->outcomes = memory_allocate(count, sizeof *world->result->outcomes, world->error);
    world->neighbours = memory_allocate(count, sizeof *world->neighbours, world->error);
    for (host_id id = 0; world->neighbours && id < count; id++)
        world->neighbours[id] = id % MAX(scenario->per_machine, 1) == 0 ? id : id - 1;
    world->racks =
        scenario->racks > 0 ? memory_allocate(count, sizeof *world->racks, world->error) : NULL;
    for (host_id id = 0; world->racks && id < count; id++)
        world->racks[id] = id / MAX(scenario->per_machine, 1) % scenario->racks;
    world->planner = planner_create(
        &(struct planner_config){count, scenario->schedule, scenario->window, scenario->paced,
                                 false, scenario->fallback, planner_report_interval(count), TIMEOUT,
                                 send_limit, world->neighbours, world->racks, send_plan, give_up,
                                 world, scenario->origins},
        world->error);
    REQUIRE(world, world->nodes && world->result->outcomes && world->neighbours && world->planner,
            "out of memory");
    if (scenario->fallback == FALLBACK_SOURCE)
        planner_on_size(world->planner, scenario->blocks);
    for (host_id id = 0; id < count; id++) {
        node_init(&world->nodes[id], world, id);
        world_schedule(
            world, 1 + (micros)roll(&world->dice, (uint64_t)scenario->login_spread + 1),
            (struct event){id == SOURCE_HOST ? EVENT_HEARTBEAT : EVENT_JOIN, .about = id});
    }
    if (scenario->origins != ORIGINS_AT_SOURCE)
        share_out_blocks(world);
    for (size_t i = 0; i < scenario->fault_count; i++)
        world_schedule(world, 1 + scenario->faults[i].at,
                       (struct event){EVENT_FAULT, .generation = i});
    world_schedule(world, 2, (struct event){.kind = EVENT_TICK});
}

static bool run_checked(struct world *world)
{
    if (setjmp(world->on_failure))
        return FAIL_WITHIN(world->error, "at %.3f s", clock_seconds(world->now));
    populate(world);
    run_world(world);
    for (host_id id = 1; id <= world->scenario->hosts; id++)
        world->result->outcomes[id].found_slow = planner_found_slow(world->planner, id);
    return true;
}

static void free_world(struct world *world)
{
    free_event(world->current);
    for (size_t i = 0; i < world->events.count; i++)
        free_event(world->events.items[i].event);
    free(world->events.items);
    for (host_id id = 0; world->nodes && id <= world->scenario->hosts; id++)
        node_free(&world->nodes[id]);
    free(world->nodes);
    free(world->neighbours);
    free(world->racks);
    origins_free(&world->origins);
    planner_destroy(world->planner);
}

bool simulate(const struct scenario *scenario, struct simulation_result *result,
              struct error *error)
{
    struct world last = {0};
    bool ok;

    *result = (struct simulation_result){0};
    do {
        struct world world = {.scenario = scenario,
                              .result = result,
                              .error = error,
                              .dice = {~scenario->seed, 0},
                              .last_pass = result->passes > 0 ? &last : NULL};

        free(result->outcomes);
        *result = (struct simulation_result){.passes = result->passes + 1};
        ok = run_checked(&world);
        free_world(&last);
        last = world;
    } while (ok && last.has_lost_origin && last.origins.ranges.count > 0);
    free_world(&last);
    return ok;
}
