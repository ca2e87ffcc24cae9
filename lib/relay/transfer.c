#include "relay/transfer.h"

#include "base/format.h"
#include "relay/transfer_state.h"
#include "transport/devices.h"

#define SERVING_SLOTS_MIN ((size_t)2)

/* The first byte of each message from a consumer to its supplier. */
enum request_kind {
    REQUEST_ASK = 1,
    REQUEST_RECEIPT,
    REQUEST_FLOOR,
    REQUEST_ASK_FOR_DIFFERENCE,
};

_Static_assert(OLD_SUMS_SIZE_MAX + 32 <= (int)LINK_MESSAGE_MAX, "an ask is one link message");

static struct transfer *transfer_of(struct subscriber *subscriber)
{
    return CONTAINER_OF(subscriber, struct transfer, subscriber);
}

static void send_ask(struct transfer *transfer, const struct action *action)
{
    STACK_BUFFER(request, LINK_MESSAGE_MAX);

    if (!transfer_prepare_slot(transfer, action))
        return;
    wire_put_u8(&request, action->wants_difference ? REQUEST_ASK_FOR_DIFFERENCE : REQUEST_ASK);
    wire_put_u64(&request, action->block);
    wire_put_u64(&request, action->low);
    wire_put_u32(&request, action->slot);
    wire_put_blob(&request, transfer_old_sums(transfer, action->block));
    transfer->buffers_on_links++;

    links_ask(transfer->config.links, &transfer->subscriber, action->host, action->slot,
              transfer->tasks[action->slot].room, buffer_span(&request));
}

/* An empty answer means "gone". */
static void send_answer(struct transfer *transfer, const struct action *action)
{
    struct slice slice = pool_slice(transfer->pool, 0, 0);

    if (action->kind == ACTION_ANSWER) {
        slice = transfer->tasks[action->slot].room;
        slice.length = transfer->tasks[action->slot].length;
        slice.is_lent = action->is_lent;
    }
    transfer->buffers_on_links++;
    links_send(transfer->config.links, &transfer->subscriber, action->host, action->ticket, slice);
}

static void send_news(struct transfer *transfer, const struct action *action)
{
    STACK_BUFFER(request, 16);

    if (action->kind == ACTION_RECEIPT) {
        wire_put_u8(&request, REQUEST_RECEIPT);
        wire_put_u32(&request, action->count);
        plan_put_duration(&request, action->ago);
    } else {
        wire_put_u8(&request, REQUEST_FLOOR);
        wire_put_u32(&request, action->plan);
        wire_put_u64(&request, action->block);
    }
    links_tell(transfer->config.links, &transfer->subscriber, action->host, buffer_span(&request));
}

static const char *describe_trouble(const struct transfer *transfer, enum trouble trouble)
{
    if (trouble == TROUBLE_UNREACHABLE)
        return transfer->link_failure.text;
    return trouble == TROUBLE_DAMAGE ? "its blocks keep arriving damaged"
                                     : "a block is no longer to be had";
}

static void tell_observer(struct transfer *transfer, struct link_event event)
{
    transfer->config.observer->tell(transfer->config.observer, &event);
}

static bool uses_link(enum action_kind kind)
{
    return kind != ACTION_HASH_OLD && kind != ACTION_WRITE && kind != ACTION_LOAD &&
           kind != ACTION_TROUBLE && kind != ACTION_RELEASE;
}

static void connect_to(struct transfer *transfer, host_id supplier)
{
    if (links_knows(transfer->config.links, supplier))
        links_connect(transfer->config.links, supplier);
    else
        tell_observer(transfer, (struct link_event){LINK_EVENT_SEEKS, .host = supplier});
}

static void perform(void *context, const struct action *action)
{
    struct transfer *transfer = context;
    const struct transfer_config *config = &transfer->config;
    const struct subscriber *self = &transfer->subscriber;
    host_id peer = action->host;

    if (uses_link(action->kind) && peer == config->self) {
        transfer_loop_back(transfer, action);
        return;
    }
    switch (action->kind) {
    case ACTION_CONNECT:
        connect_to(transfer, peer);
        break;
    case ACTION_DISCONNECT:
        if (links_knows(config->links, peer))
            links_disconnect(config->links, self, peer);
        break;
    case ACTION_HASH_OLD:
    case ACTION_WRITE:
    case ACTION_LOAD:
        transfer_start_task(transfer, action);
        break;
    case ACTION_ASK:
        send_ask(transfer, action);
        break;
    case ACTION_RECEIPT:
    case ACTION_FLOOR:
        send_news(transfer, action);
        break;
    case ACTION_TROUBLE:
        tell_observer(transfer,
                      (struct link_event){LINK_EVENT_TROUBLE, peer, .plan = action->plan,
                                          .at_origin = action->at_origin,
                                          .cause = describe_trouble(transfer, action->trouble)});
        break;
    case ACTION_ANSWER:
    case ACTION_GONE:
        send_answer(transfer, action);
        break;
    case ACTION_RELEASE:
        if (config->released)
            config->released(config->context, action->block);
        break;
    }
}

/* An event from the loopback has armed the timer for a run that comes sooner than `next`. */
static void run_engine(void *context)
{
    struct transfer *transfer = context;
    micros now = stopwatch_read(&transfer->clock);
    micros next = transfer->stopped ? 0 : engine_run(transfer->engine, now);

    transfer_deliver_loopback(transfer);
    transfer_end_tasks_in_place(transfer);
    if (next > 0 && !transfer->run.armed)
        timer_start(&transfer->run, next - now);
    if (transfer->retired && transfer->tasks_running == 0)
        transfer->retired(transfer->config.context);
}

/* The links to several suppliers are several flows already. */
static void set_lanes(const struct transfer *transfer, host_id supplier)
{
    if (transfer->lanes > 0)
        links_set_lanes(
            transfer->config.links, supplier,
            (uint32_t)number_divide_up(transfer->lanes, MAX(transfer->plan.supplier_count, 1)));
}

static void on_supplier_up(struct subscriber *self, host_id supplier, const struct route *route)
{
    struct transfer *transfer = transfer_of(self);

    tell_observer(transfer, (struct link_event){LINK_EVENT_ROUTE, supplier, .route = *route});
    set_lanes(transfer, supplier);
    engine_on_supplier_up(transfer_wake_engine(transfer), supplier, route->kind == TRANSPORT_SHM);
}

static void on_needs_call(struct subscriber *self, host_id supplier)
{
    tell_observer(transfer_of(self), (struct link_event){LINK_EVENT_NEEDS_CALL, .host = supplier});
}

static void on_unreachable(struct subscriber *self, host_id consumer)
{
    tell_observer(transfer_of(self), (struct link_event){LINK_EVENT_UNREACHABLE, .host = consumer});
}

static void on_supplier_down(struct subscriber *self, host_id supplier, const char *cause,
                             bool fell_silent)
{
    struct transfer *transfer = transfer_of(self);

    error_set(&transfer->link_failure, "%s", cause);
    engine_on_supplier_down(transfer_wake_engine(transfer), supplier, fell_silent);
}

static void on_received(struct subscriber *self, host_id supplier, uint32_t slot, size_t length)
{
    struct transfer *transfer = transfer_of(self);

    transfer->buffers_on_links--;
    transfer->tasks[slot].length = length;
    if (length > 0)
        engine_on_answer(transfer_wake_engine(transfer), slot, length);
    else
        engine_on_gone(transfer_wake_engine(transfer), slot);
}

static bool on_request(struct subscriber *self, host_id consumer, struct reader *request)
{
    struct transfer *transfer = transfer_of(self);
    struct engine *engine = transfer_wake_engine(transfer);
    struct ask ask;

    uint8_t kind = wire_get_u8(request);

    switch (kind) {
    case REQUEST_ASK:
    case REQUEST_ASK_FOR_DIFFERENCE:
        ask.wants_difference = kind == REQUEST_ASK_FOR_DIFFERENCE;
        ask.is_bare = links_shares_memory_with(transfer->config.links, consumer);
        ask.block = wire_get_u64(request);
        ask.low = wire_get_u64(request);
        ask.ticket = wire_get_u32(request);
        ask.old_sums = wire_get_blob(request);
        ask.fingerprint = old_sums_fingerprint(ask.old_sums);
        return reader_finished(request) && engine_on_ask(engine, consumer, &ask);
    case REQUEST_RECEIPT: {
        uint32_t count = wire_get_u32(request);

        engine_on_receipt(engine, consumer, count, wire_get_u32(request));
        return reader_finished(request);
    }
    case REQUEST_FLOOR: {
        uint32_t plan = wire_get_u32(request);
        uint64_t floor = wire_get_u64(request);

        return reader_finished(request) && engine_on_floor(engine, consumer, plan, floor);
    }
    default:
        return false;
    }
}

static void on_sent(struct subscriber *self, host_id consumer, uint32_t ticket)
{
    struct transfer *transfer = transfer_of(self);

    transfer->buffers_on_links--;
    engine_on_sent(transfer_wake_engine(transfer), consumer, ticket);
}

static void on_consumer_down(struct subscriber *self, host_id consumer)
{
    engine_on_consumer_down(transfer_wake_engine(transfer_of(self)), consumer);
}

static size_t task_count(const struct transfer_params *params)
{
    return (size_t)params->slots_max + params_widest_window(params);
}

/* Returns the window for a pool that the limit on locked memory keeps below two windows. */
static uint32_t narrow_window(const struct transfer_params *params)
{
    return params->window - params->window / 4;
}

size_t transfer_pool_min(const struct transfer_params *params)
{
    return (narrow_window(params) + SERVING_SLOTS_MIN) * codec_packed_size_max(params);
}

/* Returns the buffers that this host needs for a plan's window, as far as it can have them. */
static struct engine_buffers buffers_for(const struct transfer *transfer, uint32_t window)
{
    const struct transfer_config *config = &transfer->config;
    struct transfer_params params = params_widen(&config->params, window);
    /* A paced source needs few slots, as its block I/O keeps the lead's blocks in memory. */
    bool small = !config->sink_io && params.lead > 0;
    uint32_t slots = MIN(small ? MIN(2 * params.window, params.slots) : params.slots,
                         pool_limit(transfer->pool));

    if (slots < 2 * config->params.window)
        return (struct engine_buffers){narrow_window(&config->params), slots, params.lead};
    return (struct engine_buffers){params.lead > 0 ? MIN(params.window, slots / 2) : slots / 2,
                                   slots, params.lead};
}

static bool make_pool(struct transfer *transfer, struct error *error)
{
    const struct transfer_config *config = &transfer->config;
    const struct network *network = links_network(config->links);
    size_t slot_size = codec_packed_size_max(&config->params);

    transfer->pool = config->pool ? config->pool : &transfer->own_pool;

    if (transfer->pool->slot_size != slot_size) {
        pool_free(transfer->pool);
        *transfer->pool = (struct pool){.network = network, .slot_size = slot_size};
    }
    if (network->pool_max > 0 && network->pool_max < transfer_pool_min(&config->params)) {
        error_set(error, "too little memory can be locked for blocks of %s",
                  format_size(config->params.block_size).text);
        devices_advise_memlock(error);
        return false;
    }
    transfer->buffers = buffers_for(transfer, 0);
    transfer->tasks = memory_allocate(task_count(&config->params), sizeof *transfer->tasks, error);
    return transfer->tasks && pool_grow(transfer->pool, transfer->buffers.slots, error);
}

/* A host that cannot get more memory goes on with the window that it has, which is only slower. */
static void grow_buffers(struct transfer *transfer, uint32_t window)
{
    struct engine_buffers wanted = buffers_for(transfer, window), *buffers = &transfer->buffers;
    struct error ignored;

    buffers->lead = MAX(buffers->lead, wanted.lead);
    if (wanted.slots > buffers->slots && pool_grow(transfer->pool, wanted.slots, &ignored)) {
        buffers->window = MAX(buffers->window,
                              MIN(wanted.window, buffers->window + wanted.slots - buffers->slots));
        buffers->slots = wanted.slots;
    }
    engine_on_buffers(transfer->engine, *buffers);
}

static bool make_engine(struct transfer *transfer, struct error *error)
{
    const struct transfer_config *config = &transfer->config;
    /* Only checksums are worth loading ahead. The ledger keeps them, but data would be lost. */
    uint64_t warm_up = config->self == config->source && config->params.sums_only ? NO_BLOCK : 0;

    transfer->engine = engine_create(
        &(struct engine_config){.self = config->self,
                                .source = config->source,
                                .receives = config->sink_io,
                                .has_differences = config->params.has_differences,
                                .answers_in_place = transfer_is_in_memory(transfer),
                                .buffers = transfer->buffers,
                                .slots_max = config->params.slots_max,
                                .can_load = config->sink_io && config->sink_io->ops->read,
                                .forgets_from = config->forgets_from,
                                .warm_up = warm_up,
                                .perform = perform,
                                .context = transfer},
        error);
    return transfer->engine != NULL;
}

static bool open_side(struct transfer *transfer, enum transfer_side side, struct block_io *io,
                      struct error *error)
{
    const struct transfer_config *config = &transfer->config;
    struct pipeline *pipeline = &transfer->pipelines[side];

    *pipeline = (struct pipeline){.io = io,
                                  .params = config->params,
                                  .is_origin = side == SIDE_ORIGIN,
                                  .slots_may_change = links_network(config->links)->leaves_strays};
    return !io || pipeline_open(pipeline, &config->key, config->id, config->ledger_wrap, error);
}

struct transfer *transfer_create(const struct transfer_config *config, struct error *error)
{
    struct transfer *transfer = memory_allocate(1, sizeof *transfer, error);

    if (!transfer)
        return NULL;
    transfer->config = *config;
    transfer->subscriber = (struct subscriber){.transfer = config->id,
                                               .workers = config->workers,
                                               .supplier_up = on_supplier_up,
                                               .needs_call = on_needs_call,
                                               .unreachable = on_unreachable,
                                               .supplier_down = on_supplier_down,
                                               .received = on_received,
                                               .asked = on_request,
                                               .sent = on_sent,
                                               .consumer_down = on_consumer_down};

    timer_init(&transfer->run, config->loop, run_engine, transfer);
    transfer->run.fires_anywhere = true;
    links_subscribe(config->links, &transfer->subscriber);
    if (open_side(transfer, SIDE_ORIGIN, config->origin_io, error) &&
        open_side(transfer, SIDE_SINK, config->sink_io, error) && make_pool(transfer, error) &&
        make_engine(transfer, error))
        return transfer;
    transfer_destroy(transfer);
    return NULL;
}

void transfer_retire(struct transfer *transfer, loop_callback *retired)
{
    links_unsubscribe(transfer->config.links, &transfer->subscriber,
                      transfer->buffers_on_links == 0);
    transfer->stopped = true;
    transfer->retired = retired;
    timer_soon(&transfer->run);
}

void transfer_destroy(struct transfer *transfer)
{
    if (!transfer)
        return;
    if (!transfer->retired)
        links_unsubscribe(transfer->config.links, &transfer->subscriber, false);
    timer_stop(&transfer->run);
    engine_destroy(transfer->engine);
    pool_free(&transfer->own_pool);
    pool_free(&transfer->bare_pool);
    for (size_t i = 0; transfer->tasks && i < task_count(&transfer->config.params); i++) {
        buffer_free(&transfer->tasks[i].old_sums);
        free(transfer->tasks[i].error);
    }
    free(transfer->tasks);
    free(transfer->loopback.items);
    free(transfer->tasks_in_place.items);
    for (enum transfer_side side = 0; side < SIDES; side++)
        if (transfer->pipelines[side].io)
            pipeline_close(&transfer->pipelines[side]);
    free(transfer);
}

void transfer_on_plan(struct transfer *transfer, const struct plan *plan)
{
    if (plan->number <= transfer->plan.number)
        return;
    transfer->plan = *plan;
    grow_buffers(transfer, plan->window);
    engine_on_plan(transfer_wake_engine(transfer), plan);
}

void transfer_on_lanes(struct transfer *transfer, uint32_t lanes)
{
    transfer->lanes = lanes;
    for (uint32_t i = 0; i < transfer->plan.supplier_count; i++)
        set_lanes(transfer, transfer->plan.suppliers[i].host);
}

void transfer_on_offer(struct transfer *transfer, uint64_t first, uint64_t end)
{
    engine_on_offer(transfer_wake_engine(transfer), first, end);
}

void transfer_on_origins(struct transfer *transfer, const struct origins *origins)
{
    engine_on_origins(transfer_wake_engine(transfer), origins);
}

void transfer_on_sink_lost(struct transfer *transfer)
{
    transfer->has_failed[SIDE_SINK] = true;
    engine_on_sink_lost(transfer->engine);
}

void transfer_give_up_turns(struct transfer *transfer)
{
    tell_observer(transfer,
                  (struct link_event){LINK_EVENT_CANNOT_READ, .host = transfer->config.self});
}

void transfer_on_found(struct transfer *transfer, host_id origin)
{
    links_connect(transfer->config.links, origin);
}

void transfer_on_settled(struct transfer *transfer, uint64_t floor)
{
    engine_on_settled(transfer_wake_engine(transfer), floor);
}

void transfer_on_room(struct transfer *transfer, uint64_t limit, bool has_old_content)
{
    engine_on_room(transfer_wake_engine(transfer), limit, has_old_content);
}

void transfer_on_reader_time(struct transfer *transfer, micros total)
{
    engine_on_reader_time(transfer->engine, total);
}

void transfer_set_resting(struct transfer *transfer, bool resting)
{
    stopwatch_set_stopped(&transfer->clock, resting);
}

uint64_t transfer_low(const struct transfer *transfer)
{
    return engine_low(transfer->engine);
}

uint32_t transfer_lead(const struct transfer *transfer)
{
    return transfer->buffers.lead;
}

void transfer_report(const struct transfer *transfer, struct report *report)
{
    engine_report(transfer->engine, stopwatch_read(&transfer->clock), report);
    report->spared = transfer->spared;
}

struct block_totals transfer_totals(const struct transfer *transfer, enum transfer_side side)
{
    return transfer->totals[side];
}

struct work_times transfer_work_times(const struct transfer *transfer)
{
    struct work_times origin = pipeline_work_times(&transfer->pipelines[SIDE_ORIGIN]);
    struct work_times sink = pipeline_work_times(&transfer->pipelines[SIDE_SINK]);
    size_t workers = workers_slow_max(transfer->config.workers);
    micros sharers = (micros)MAX(MIN(transfer->most_tasks_running, workers), 1);

    return (struct work_times){(origin.reading + sink.reading) / sharers,
                               (origin.checking + sink.checking) / sharers, sink.writing / sharers};
}

const struct ledger *transfer_ledger(const struct transfer *transfer, enum transfer_side side)
{
    return &transfer->pipelines[side].ledger;
}
