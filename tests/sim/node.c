/* One simulated host: it stands in for the driver, the links and the disk around a real engine. */
#include <inttypes.h>
#include <string.h>

#include "tests/sim/world.h"

static bool is_stream(const struct scenario *scenario)
{
    return scenario->fallback != FALLBACK_SOURCE;
}

static struct engine_buffers buffers_for(const struct world *world, uint32_t window)
{
    struct transfer_params params = world_params(world, window);

    if (world->scenario->tuner)
        params.window = params.slots / 2;
    return (struct engine_buffers){params.window, params.slots, params.lead};
}

/* As in transfer.c, the window grows by no more than the slots do. */
static void grow_buffers(struct node *node, uint32_t window)
{
    struct engine_buffers wanted = buffers_for(node->world, window);

    if (wanted.slots <= node->buffers.slots)
        return;
    wanted.window = MIN(wanted.window, node->buffers.window + wanted.slots - node->buffers.slots);
    node->buffers = wanted;
    engine_on_buffers(node->engine, wanted);
}

static size_t length_of(const struct slot_data *slot_data)
{
    return slot_data->same ? 1 : BLOCK_LENGTH;
}

static void after_work(struct node *node, enum disk_work work, struct event event)
{
    struct world *world = node->world;
    micros wait = world_use_disk(world, node, work) - world->now;

    event.host = node->id;
    world_schedule(world, world_later(world, wait + world->scenario->work_time, &(micros){0}),
                   event);
}

static void prepare(struct node *node)
{
    struct world *world = node->world;
    micros time = world->scenario->prepare_time;

    if (world->scenario->prepare_spread > 0)
        time += (micros)roll(&world->dice, (uint64_t)world->scenario->prepare_spread);
    node->preparing = true;
    world_schedule(world, world_use_disk(world, node, WORK_PREPARE) + time,
                   (struct event){EVENT_PREPARED, .host = node->id});
}

static struct link *find_link(const struct node *consumer, host_id supplier)
{
    for (size_t i = 0; i < consumer->links.count; i++)
        if (consumer->links.items[i]->supplier == supplier)
            return consumer->links.items[i];
    return NULL;
}

void link_break(struct world *world, struct link *link, micros delay)
{
    uint64_t generation = MAX(link->consumer_end, link->supplier_end);

    link->broken = MAX(link->broken, generation);
    world_schedule(world, world->now + delay,
                   (struct event){EVENT_SUPPLIER_LOST, link->consumer, .link = link,
                                  .generation = generation, .fell_silent = delay == LINK_TIMEOUT});
    world_schedule(world, world->now + delay,
                   (struct event){EVENT_CONSUMER_LOST, link->supplier, .link = link,
                                  .generation = generation});
}

static void connect_to(struct node *node, host_id supplier)
{
    struct world *world = node->world;
    struct link *link = find_link(node, supplier);

    if (!link) {
        link = world_copy(world, &(struct link){.consumer = node->id, .supplier = supplier},
                          sizeof *link);
        REQUIRE(world, ARRAY_PUSH(&node->links, link, world->error), "out of memory");
        world->result->outcomes[node->id].suppliers += supplier != node->id;
    }
    REQUIRE(world, link->consumer_end == 0, "host %u dials %u twice", node->id, supplier);
    link->consumer_end = ++world->generations;

    node->handshakes_end_at =
        MAX(node->handshakes_end_at, world->now) + world->scenario->handshake_time;

    micros answer_at = MAX(node->handshakes_end_at, world->nodes[supplier].frozen_until) +
                       4 * world->scenario->latency;
    if (world->nodes[supplier].dead || answer_at > world->now + LINK_TIMEOUT ||
        world_is_partitioned(world, node->id, supplier))
        link_break(world, link, LINK_TIMEOUT);
    else
        world_schedule(world, answer_at,
                       (struct event){EVENT_CONNECTED, node->id, .link = link,
                                      .generation = link->consumer_end});
}

static void close_consumer_end(struct node *node, struct link *link)
{
    link->consumer_end = 0;
    for (uint32_t slot = 0; slot < node->buffers.slots; slot++)
        if (node->slots[slot].asked_on == link)
            node->slots[slot].asked_on = NULL;
}

static void close_supplier_end(struct node *node, struct link *link)
{
    for (size_t i = 0; i < link->queue.count; i++)
        if (link->queue.items[i].slot != NO_SLOT)
            node->slots[link->queue.items[i].slot].sends--;
    link->queue.count = 0;
    link->supplier_end = 0;
    engine_on_consumer_down(node->engine, link->consumer);
}

static void request(struct node *node, enum event_kind kind, const struct action *action)
{
    struct world *world = node->world;
    struct link *link = find_link(node, action->host);

    REQUIRE(world, link && link->consumer_end, "host %u talks to %u with no link", node->id,
            action->host);
    world_schedule(
        world, world_later(world, world->scenario->latency, &link->last_request_at),
        (struct event){
            kind, action->host, .link = link, .generation = link->consumer_end, .action = *action,
            .slot_data = {.content = kind == EVENT_ASKED ? node->disk[action->block] : 0}});
}

/* A link carries one answer at a time, and shares each end's capacity with the other links. */
static void start_sending(struct node *node, struct link *link)
{
    struct world *world = node->world;
    struct node *consumer = &world->nodes[link->consumer];
    uint32_t slot = link->queue.items[0].slot;
    micros done_at = world->now + 1;

    if (slot != NO_SLOT && !node->slots[slot].slot_data.same && consumer != node) {
        micros begins_at = MAX(node->throttle_free_at, world->now);

        node->throttle_free_at = begins_at + world->scenario->send_gap;
        node->uplink_free_at = MAX(node->uplink_free_at, begins_at) + node->uplink_time;
        consumer->downlink_free_at =
            MAX(consumer->downlink_free_at, begins_at) + consumer->downlink_time;
        done_at = MAX(node->uplink_free_at, consumer->downlink_free_at);
        world->result->outcomes[node->id].blocks_sent++;
        world->result->source_blocks_sent += node->id == SOURCE_HOST;
    }
    world_schedule(
        world, done_at,
        (struct event){EVENT_SENT, node->id, .link = link, .generation = link->supplier_end});
}

static void answer(struct node *node, host_id consumer, struct answer answer)
{
    struct world *world = node->world;
    struct link *link = find_link(&world->nodes[consumer], node->id);

    REQUIRE(world, link && link->supplier_end, "host %u answers %u with no link", node->id,
            consumer);
    REQUIRE(world, ARRAY_PUSH(&link->queue, answer, world->error), "out of memory");
    if (link->queue.count == 1)
        start_sending(node, link);
}

/* The slot is read only now, so that reusing it too early shows. */
static void finish_sending(struct node *node, struct link *link)
{
    struct world *world = node->world;
    struct answer sent = link->queue.items[0];
    struct event arrival = {EVENT_ARRIVED,
                            link->consumer,
                            .link = link,
                            .generation = link->supplier_end,
                            .action.ticket = sent.ticket,
                            .slot_data.gone = true};

    if (sent.slot != NO_SLOT) {
        arrival.slot_data = node->slots[sent.slot].slot_data;
        arrival.lent = sent.is_lent ? &node->slots[sent.slot] : NULL;
        arrival.lent_uses = node->slots[sent.slot].uses;
        node->slots[sent.slot].sends--;
    }
    world_schedule(world, world_later(world, world->scenario->latency, &link->last_answer_at),
                   arrival);
    memmove(link->queue.items, link->queue.items + 1, --link->queue.count * sizeof sent);
    engine_on_sent(node->engine, link->consumer, sent.ticket);
    if (link->queue.count > 0)
        start_sending(node, link);
}

static struct shadow_slot *idle_slot(struct node *node, uint32_t slot, bool only_reads)
{
    REQUIRE(node->world, slot < node->buffers.slots, "host %u exceeds its pool", node->id);

    struct host_outcome *outcome = &node->world->result->outcomes[node->id];
    struct shadow_slot *shadow = &node->slots[slot];
    outcome->slots_touched = MAX(outcome->slots_touched, slot + 1);
    REQUIRE(node->world,
            !shadow->asked_on && !shadow->working &&
                (only_reads || (shadow->sends == 0 && !shadow->writing)),
            "host %u uses slot %u for two things", node->id, slot);
    shadow->uses += !only_reads;
    return shadow;
}

static bool can_read(const struct node *node, uint64_t block)
{
    uint64_t own = origins_payload_block(&node->world->origins, block);

    return node->id == SOURCE_HOST
               ? block == 0 || !planner_has_fixed_origins(node->world->scenario->origins)
               : own >= node->own_first && own < node->own_end;
}

static void load(struct node *node, const struct action *action)
{
    struct world *world = node->world;
    struct shadow_slot *slot = idle_slot(node, action->slot, false);
    uint64_t block = action->block, old_sum = 0;
    uint64_t content = action->at_origin ? block + 1 : node->disk[block];

    REQUIRE(world,
            action->at_origin ? can_read(node, block)
                              : node->written[block] && world->scenario->hosts_keep,
            "host %u loads block %" PRIu64 ", which it does not hold", node->id, block);
    if (action->old_sums.length > 0)
        memcpy(&old_sum, action->old_sums.data, sizeof old_sum);
    world->result->outcomes[node->id].blocks_read += action->at_origin;
    slot->working = true;
    slot->slot_data = (struct slot_data){block, content, .same = old_sum == content};
    after_work(node, WORK_READ_BACK, (struct event){EVENT_LOADED, .action = *action});
}

static void perform(void *context, const struct action *action)
{
    struct node *node = context;
    struct world *world = node->world;

    switch (action->kind) {
    case ACTION_CONNECT:
        connect_to(node, action->host);
        break;
    case ACTION_DISCONNECT:
        link_break(world, find_link(node, action->host), world->scenario->latency);
        close_consumer_end(node, find_link(node, action->host));
        break;
    case ACTION_HASH_OLD:
        after_work(node, WORK_HASH_OLD, (struct event){EVENT_OLD_HASHED, .action = *action});
        break;
    case ACTION_ASK:
        idle_slot(node, action->slot, false)->asked_on = find_link(node, action->host);
        request(node, EVENT_ASKED, action);
        break;
    case ACTION_WRITE:
        idle_slot(node, action->slot, false)->working = true;
        world_schedule(world, world_later(world, world->scenario->work_time, &(micros){0}),
                       (struct event){EVENT_CHECKED, node->id, .action = *action});
        break;
    case ACTION_RECEIPT:
    case ACTION_FLOOR:
        request(node, action->kind == ACTION_FLOOR ? EVENT_FLOOR : EVENT_RECEIPT, action);
        break;
    case ACTION_TROUBLE:
        world_schedule(world, world_later(world, world->scenario->latency, &node->last_message_at),
                       (struct event){EVENT_TROUBLE, .about = node->id, .action = *action});
        break;
    case ACTION_LOAD:
        load(node, action);
        break;
    case ACTION_ANSWER:
        idle_slot(node, action->slot, true)->sends++;
        answer(node, action->host, (struct answer){action->ticket, action->slot, action->is_lent});
        break;
    case ACTION_GONE:
        answer(node, action->host, (struct answer){action->ticket, .slot = NO_SLOT});
        break;
    case ACTION_RELEASE:
        world->released = action->block;
        break;
    }
}

static void finish_checking(struct node *node, const struct action *action)
{
    struct world *world = node->world;
    struct shadow_slot *slot = &node->slots[action->slot];

    slot->working = false;
    if (slot->slot_data.damaged) {
        engine_on_written(node->engine, action->slot, false);
        return;
    }
    slot->writing = true;
    engine_on_checked(node->engine, action->slot);
    world_schedule(
        world,
        world_use_disk(world, node, world->scenario->hosts_keep ? WORK_WRITE : WORK_IN_MEMORY),
        (struct event){EVENT_WRITTEN, node->id, .action = *action});
}

static void finish_writing(struct node *node, const struct action *action)
{
    struct world *world = node->world;
    const struct slot_data *slot_data = &node->slots[action->slot].slot_data;
    uint64_t block = action->block;

    node->slots[action->slot].writing = false;
    REQUIRE(world, !node->written[block], "host %u writes block %" PRIu64 " twice", node->id,
            block);
    if (!slot_data->same)
        node->disk[block] = slot_data->content;
    REQUIRE(world, node->disk[block] == block + 1, "host %u has the wrong block %" PRIu64, node->id,
            block);
    node->written[block] = true;
    node->spared += slot_data->same;
    engine_on_written(node->engine, action->slot, true);
}

static void handle_as_consumer(struct node *node, const struct event *event)
{
    struct link *link = event->link;
    struct shadow_slot *slot = &node->slots[event->action.ticket];

    if (link->consumer_end == 0 || link->consumer_end != event->generation)
        return;
    if (event->kind == EVENT_SUPPLIER_LOST) {
        close_consumer_end(node, link);
        engine_on_supplier_down(node->engine, link->supplier, event->fell_silent);
    } else if (event->generation <= link->broken) {
        return;
    } else if (event->kind == EVENT_CONNECTED) {
        engine_on_supplier_up(node->engine, link->supplier, false);
    } else {
        REQUIRE(node->world, slot->asked_on == link,
                "host %u gets an answer that it did not ask for", node->id);
        REQUIRE(node->world, !event->lent || event->lent->uses == event->lent_uses,
                "host %u has reused a slot that it had lent to %u", link->supplier, node->id);
        slot->asked_on = NULL;
        slot->slot_data = event->slot_data;
        slot->slot_data.damaged =
            link->supplier != node->id && roll(&node->world->dice, 10) < node->damage_in_ten;
        if (event->slot_data.gone)
            engine_on_gone(node->engine, event->action.ticket);
        else
            engine_on_answer(node->engine, event->action.ticket, length_of(&event->slot_data));
    }
}

static void handle_as_supplier(struct node *node, const struct event *event)
{
    struct link *link = event->link;
    const struct action *action = &event->action;
    const uint64_t *old_sum = &event->slot_data.content;

    if (event->kind != EVENT_CONSUMER_LOST && event->generation <= link->broken)
        return;
    if (event->kind != EVENT_CONSUMER_LOST && event->generation > link->supplier_last) {
        if (link->supplier_end)
            close_supplier_end(node, link);
        link->supplier_end = link->supplier_last = event->generation;
    }
    if (link->supplier_end == 0 || link->supplier_end > event->generation)
        return;
    if (event->kind == EVENT_CONSUMER_LOST)
        close_supplier_end(node, link);
    else if (event->kind == EVENT_ASKED && node->world->nodes[link->consumer].garbles &&
             link->consumer != node->id)
        link_break(node->world, link, node->world->scenario->latency);
    else if (event->kind == EVENT_SENT)
        finish_sending(node, link);
    else if (event->kind == EVENT_RECEIPT)
        engine_on_receipt(node->engine, link->consumer, action->count, action->ago);
    else
        REQUIRE(node->world,
                event->kind == EVENT_FLOOR
                    ? engine_on_floor(node->engine, link->consumer, action->plan, action->block)
                    : engine_on_ask(
                          node->engine, link->consumer,
                          &(struct ask){action->block,
                                        action->low,
                                        action->slot,
                                        *old_sum,
                                        {(const uint8_t *)old_sum, *old_sum ? sizeof *old_sum : 0},
                                        .wants_difference = action->wants_difference}),
                "host %u refuses a request from %u", node->id, link->consumer);
}

static void send_report(struct node *node)
{
    struct world *world = node->world;
    struct report report;

    engine_report(node->engine, world->now, &report);
    report.spared = node->spared;
    world_schedule(world, world_later(world, world->scenario->latency, &node->last_message_at),
                   (struct event){EVENT_REPORT, .about = node->id,
                                  .attachment = world_copy(world, &report, sizeof report)});
    world_schedule(world, world->now + planner_report_interval(world->scenario->hosts + 1),
                   (struct event){EVENT_HEARTBEAT, .host = node->id});
}

/* A stream's producer and a host's command each take a moment for every block. */
static void follow_payload(struct node *node)
{
    struct world *world = node->world;
    const struct scenario *scenario = world->scenario;
    uint64_t room = scenario->hosts_keep ? scenario->blocks : node->consumed + node->buffers.window;
    bool more = node->consumed < engine_low(node->engine) && !scenario->hosts_keep;
    uint64_t offered =
        planner_has_fixed_origins(scenario->origins) ? MIN(scenario->blocks, 1) : scenario->blocks;

    if (node->id == SOURCE_HOST)
        engine_on_offer(node->engine, 0, is_stream(scenario) ? node->consumed : offered);
    if (node->id == SOURCE_HOST && is_stream(scenario))
        more = node->consumed < MIN(scenario->blocks, world->released + node->buffers.lead);
    if (node->prepared)
        engine_on_room(node->engine, MIN(room, scenario->blocks),
                       scenario->old_content || world->last_pass);
    if (more && !node->consuming) {
        node->reading_since = world->now;
        after_work(node, WORK_WRITE, (struct event){.kind = EVENT_CONSUMED});
    }
    node->consuming |= more;
}

static void run(struct node *node)
{
    struct world *world = node->world;

    node->run_due = false;
    follow_payload(node);
    micros wake_at = engine_run(node->engine, world->now);
    follow_payload(node);
    if (wake_at > 0 && wake_at != node->wake_at)
        world_schedule(world, node->wake_at = wake_at, (struct event){EVENT_RUN, .host = node->id});
    if (node_receives(node) && engine_low(node->engine) == world->scenario->blocks &&
        !world->result->outcomes[node->id].done_at) {
        for (uint64_t block = 0; block < world->scenario->blocks; block++)
            REQUIRE(world, node->written[block], "host %u is done without block %" PRIu64, node->id,
                    block);
        world->result->outcomes[node->id].done_at = MAX(world->now, 1);
    }
}

/* As in transfer_tasks.c, an origin that has failed once offers nothing any more. */
static void finish_loading(struct node *node, const struct action *action)
{
    struct world *world = node->world;
    struct shadow_slot *slot = &node->slots[action->slot];
    bool failed = action->at_origin ? node->no_source : node->bad_disk;

    REQUIRE(world,
            node->id != SOURCE_HOST || !is_stream(world->scenario) ||
                action->block >= world->released,
            "the source reads block %" PRIu64 " after releasing it", action->block);
    slot->working = false;
    engine_on_loaded(node->engine, action->slot, failed ? 0 : length_of(&slot->slot_data));
    if (!failed || !action->at_origin)
        return;
    engine_on_offer(node->engine, 0, 0);
    world_schedule(world, world_later(world, world->scenario->latency, &node->last_message_at),
                   (struct event){EVENT_CANNOT_READ, .about = node->id});
}

void node_handle(struct node *node, const struct event *event)
{
    struct world *world = node->world;

    switch (event->kind) {
    case EVENT_RUN:
        run(node);
        return;
    case EVENT_HEARTBEAT:
        send_report(node);
        return; /* A heartbeat must not hide an event that failed to wake the engine. */
    case EVENT_PLAN:
        grow_buffers(node, ((const struct plan *)event->attachment)->window);
        engine_on_plan(node->engine, event->attachment);
        if (!node->preparing && node_receives(node))
            prepare(node);
        break;
    case EVENT_PREPARED:
        node->prepared = true;
        break;
    case EVENT_CONSUMED:
        node->reader_time += world->now - node->reading_since;
        engine_on_reader_time(node->engine, node->reader_time);
        node->consumed++;
        node->consuming = false;
        break;
    case EVENT_OLD_HASHED:
        engine_on_old_hashed(node->engine, event->action.block, node->disk[event->action.block]);
        break;
    case EVENT_CHECKED:
        finish_checking(node, &event->action);
        break;
    case EVENT_WRITTEN:
        finish_writing(node, &event->action);
        break;
    case EVENT_LOADED:
        finish_loading(node, &event->action);
        break;
    default:
        (event->kind < EVENT_ASKED ? handle_as_consumer : handle_as_supplier)(node, event);
    }
    if (!node->run_due)
        world_schedule(world, world->now, (struct event){EVENT_RUN, .host = node->id});
    node->run_due = true;
}

void node_init(struct node *node, struct world *world, host_id id)
{
    const struct scenario *scenario = world->scenario;
    bool source = id == SOURCE_HOST;
    uint32_t slots_max = MAX(scenario->slots, scenario->slots_max);
    uint64_t age =
        scenario->old_content ? roll(&world->dice, 3) : 0; /* 0 none, 1 right, 2 mixed. */

    *node = (struct node){.world = world,
                          .id = id,
                          .buffers = buffers_for(world, 0),
                          .uplink_time = scenario->block_time,
                          .downlink_time = scenario->block_time};
    node->slots = memory_allocate(slots_max, sizeof *node->slots, world->error);
    node->disk = memory_allocate(scenario->blocks, sizeof *node->disk, world->error);
    node->written = memory_allocate(scenario->blocks, sizeof *node->written, world->error);
    node->engine = engine_create(
        &(struct engine_config){id, SOURCE_HOST, node_receives(node), node->buffers, slots_max,
                                node_receives(node) && scenario->hosts_keep,
                                source && is_stream(scenario) ? 0 : NO_BLOCK,
                                source && scenario->seed % 2 ? NO_BLOCK : 0, perform,
                                .context = node},
        world->error);
    REQUIRE(world, node->slots && node->disk && node->written && node->engine, "out of memory");
    if (scenario->empty_hosts > 0)
        age = id > scenario->empty_hosts;
    for (uint64_t block = 0; block < scenario->blocks; block++) {
        const uint64_t contents[] = {0, block + 1, UINT64_MAX - block};

        node->disk[block] = world->last_pass ? world->last_pass->nodes[id].disk[block]
                                             : contents[age < 2 ? age : roll(&world->dice, 3)];
    }
    node->dead = world->last_pass && world->last_pass->nodes[id].dead;
    if (source && node_receives(node))
        prepare(node);
}

void node_learn_origins(struct node *node)
{
    engine_on_origins(node->engine, &node->world->origins);
    if (node->own_first < node->own_end)
        engine_on_offer(node->engine, 1, node->world->scenario->blocks);
}

void node_free(struct node *node)
{
    engine_destroy(node->engine);
    for (size_t i = 0; i < node->links.count; i++) {
        free(node->links.items[i]->queue.items);
        free(node->links.items[i]);
    }
    free(node->links.items);
    free(node->slots);
    free(node->disk);
    free(node->written);
}
