#include "api/message/bulk.h"

#include <string.h>

#include "api/message/bulk_transfer.h"
#include "api/message/outbox.h"

/* Progress is looked at this often, and less often in a large job, where many may have to hear. */
#define TICK (50 * MILLISECOND)
#define TICK_PER_RANK ((micros)500)

enum {
    TRANSFERS_MAX = 4, /* For each direction. */
    SLOTS_MIN = 2,
    SLOTS_MAX = 16,
    SHARE_OF_POOL = 5, /* Where registered memory is limited, the transfers take a fifth of it. */
};

enum direction {
    RECEIVING,
    SENDING,
    DIRECTIONS,
};

/* A BULK_FETCH that waits for a transfer. */
struct fetch {
    int rank;
    uint64_t offer;
    uint64_t serial;
    uint64_t first_block;
};

struct bulk {
    relaycp_context *context;
    size_t count; /* The number of transfers in each direction. */
    struct bulk_transfer transfers[DIRECTIONS][TRANSFERS_MAX];
    struct request_queue receives; /* Those that wait for a transfer, oldest first. */
    ARRAY(struct fetch) fetches;   /* Likewise. */
    uint64_t last_serial;
    struct timer review;
    struct timer tick;
};

#define FOR_EACH_TRANSFER(self, direction, transfer)                       \
    for (struct bulk_transfer * (transfer) = (self)->transfers[direction]; \
         (transfer) < (self)->transfers[direction] + (self)->count; (transfer)++)

/* Returns the transfer that is open for `rank`, or is still closing, or else NULL. */
static struct bulk_transfer *find_transfer(struct bulk *bulk, enum direction direction, int rank)
{
    FOR_EACH_TRANSFER (bulk, direction, each)
        if (each->transfer && each->rank == rank)
            return each;
    return NULL;
}

/* Returns a transfer that is closed. If there is none, it begins to close one if it can. */
static struct bulk_transfer *find_place(struct bulk *bulk, enum direction direction)
{
    struct bulk_transfer *oldest = NULL;
    bool is_one_closing = false;

    FOR_EACH_TRANSFER (bulk, direction, each) {
        if (!each->transfer)
            return each;
        is_one_closing |= each->is_closing;
        if (bulk_transfer_is_idle(each) && (!oldest || each->used_at < oldest->used_at))
            oldest = each;
    }
    if (oldest && !is_one_closing)
        bulk_transfer_close(oldest);
    return NULL;
}

/* Returns false if the request has to wait. A failure aborts the loop, and counts as waiting. */
static bool start(struct bulk *bulk, struct bulk_transfer *transfer, relaycp_request *request,
                  uint64_t serial, uint64_t first_block)
{
    struct error error;

    if (!transfer || transfer->is_closing)
        return false;
    if ((transfer->transfer ||
         bulk_transfer_open(transfer, request, serial, first_block, &error)) &&
        bulk_transfer_add(transfer, request, &error))
        return true;
    loop_abort(bulk->context->loop, &error);
    return false;
}

static bool start_receive(struct bulk *bulk, relaycp_request *request)
{
    struct bulk_transfer *transfer = find_transfer(bulk, RECEIVING, request->message.rank);

    return start(bulk, transfer ? transfer : find_place(bulk, RECEIVING), request,
                 ++bulk->last_serial, 0);
}

static bool start_send(struct bulk *bulk, const struct fetch *fetch)
{
    relaycp_request *request = outbox_find_offer(bulk->context->outbox, fetch->rank, fetch->offer);
    struct bulk_transfer *transfer = find_transfer(bulk, SENDING, fetch->rank);

    if (!request || request->is_in_transfer || request_obstacle(request))
        return true;
    /* The receiver has closed its end of this transfer, and begun another. */
    if (transfer && !transfer->is_closing && transfer->serial != fetch->serial) {
        if (bulk_transfer_is_idle(transfer))
            bulk_transfer_close(transfer);
        return false;
    }
    return start(bulk, transfer ? transfer : find_place(bulk, SENDING), request, fetch->serial,
                 fetch->first_block);
}

/* Nobody passes the first in a queue, so busy transfers run dry and give their places up. */
static void start_waiting(struct bulk *bulk)
{
    size_t started = 0;

    for (relaycp_request *first;
         (first = TAILQ_FIRST(&bulk->receives)) && !request_obstacle(first);)
        if (!start_receive(bulk, first))
            break;
    while (started < bulk->fetches.count && start_send(bulk, &bulk->fetches.items[started]))
        started++;
    bulk->fetches.count -= started;
    if (started > 0)
        memmove(bulk->fetches.items, bulk->fetches.items + started,
                bulk->fetches.count * sizeof(struct fetch));
}

static void review(void *argument)
{
    struct bulk *bulk = argument;
    bool is_busy = false;

    for (enum direction direction = 0; direction < DIRECTIONS; direction++)
        FOR_EACH_TRANSFER (bulk, direction, each)
            bulk_transfer_review(each);
    start_waiting(bulk);
    for (enum direction direction = 0; direction < DIRECTIONS; direction++)
        FOR_EACH_TRANSFER (bulk, direction, each)
            is_busy |= !bulk_transfer_is_idle(each);
    if (is_busy && !bulk->tick.armed)
        timer_start(&bulk->tick, TICK + TICK_PER_RANK * bulk->context->size);
}

static bool record_progress(struct bulk *bulk, enum direction direction)
{
    bool any = false;

    FOR_EACH_TRANSFER (bulk, direction, each) {
        if (bulk_transfer_has_moved(each)) {
            peers_record_progress(bulk->context->peers, each->rank);
            any = true;
        }
    }
    return any;
}

/* A message that waits behind others which are moving must not time out, at either end. */
static void reassure(struct bulk *bulk, int rank, micros tick_began)
{
    if (peers_last_progress(bulk->context->peers, rank) >= tick_began)
        return;
    peers_record_progress(bulk->context->peers, rank);
    peers_report_progress(bulk->context->peers, rank);
}

/* Ranks that have stopped must give their places up before those that wait for one time out. */
static void give_up_on_the_silent(struct bulk *bulk, enum direction direction, micros now)
{
    struct peers *peers = bulk->context->peers;
    micros limit = bulk->context->silence_limit / 2;

    FOR_EACH_TRANSFER (bulk, direction, each)
        if (!bulk_transfer_is_idle(each) &&
            peers_is_silent(peers, each->rank, now - each->used_at, limit))
            peers_declare_silent(peers, each->rank, limit);
}

static void tick(void *argument)
{
    struct bulk *bulk = argument;
    micros now = clock_now();
    const relaycp_request *request;

    if (record_progress(bulk, RECEIVING))
        TAILQ_FOREACH (request, &bulk->receives, in_queue)
            reassure(bulk, request->message.rank, now);
    if (record_progress(bulk, SENDING))
        for (size_t i = 0; i < bulk->fetches.count; i++)
            reassure(bulk, bulk->fetches.items[i].rank, now);
    if (!TAILQ_EMPTY(&bulk->receives))
        give_up_on_the_silent(bulk, RECEIVING, now);
    if (bulk->fetches.count > 0)
        give_up_on_the_silent(bulk, SENDING, now);
    timer_soon(&bulk->review);
}

struct bulk *bulk_create(relaycp_context *context, struct error *error)
{
    struct bulk *bulk = memory_allocate(1, sizeof *bulk, error);
    size_t limit = context->network.pool_max > 0 ? context->network.pool_max : SIZE_MAX;
    size_t slots = limit / SHARE_OF_POOL / DIRECTIONS / bulk_transfer_pool_size(1);

    if (!bulk)
        return NULL;
    bulk->context = context;
    bulk->count = MAX(MIN(slots / SLOTS_MAX, TRANSFERS_MAX), 1);
    TAILQ_INIT(&bulk->receives);
    timer_init(&bulk->review, context->loop, review, bulk);
    bulk->review.fires_anywhere = true;
    timer_init(&bulk->tick, context->loop, tick, bulk);
    for (enum direction direction = 0; direction < DIRECTIONS; direction++)
        FOR_EACH_TRANSFER (bulk, direction, each)
            *each = (struct bulk_transfer){context, direction == SENDING,
                                           (uint32_t)MAX(MIN(slots, SLOTS_MAX), SLOTS_MIN),
                                           .review = &bulk->review};
    return bulk;
}

void bulk_destroy(struct bulk *bulk)
{
    if (!bulk)
        return;
    for (enum direction direction = 0; direction < DIRECTIONS; direction++)
        FOR_EACH_TRANSFER (bulk, direction, each)
            bulk_transfer_free(each);
    timer_stop(&bulk->review);
    timer_stop(&bulk->tick);
    free(bulk->fetches.items);
    free(bulk);
}

bool bulk_has_finished(const struct bulk *bulk)
{
    for (enum direction direction = 0; direction < DIRECTIONS; direction++)
        for (size_t i = 0; i < bulk->count; i++)
            if (bulk->transfers[direction][i].transfer)
                return false;
    return true;
}

size_t bulk_pool_size(const struct bulk *bulk)
{
    return DIRECTIONS * bulk->count * bulk_transfer_pool_size(bulk->transfers[0][0].slots);
}

void bulk_fetch(struct bulk *bulk, relaycp_request *request)
{
    request_move(request, &bulk->receives);
    timer_soon(&bulk->review);
}

static bool take_fetch(struct bulk *bulk, int rank, struct reader *packet)
{
    struct fetch fetch = {.rank = rank};
    struct error error;

    fetch.offer = wire_get_u64(packet);
    fetch.serial = wire_get_u64(packet);
    fetch.first_block = wire_get_u64(packet);

    const relaycp_request *request = outbox_find_offer(bulk->context->outbox, rank, fetch.offer);
    if (!reader_finished(packet) || !request || send_mode_is_in_envelope(request->mode) ||
        request->pending_writes > 0 || fetch.first_block > INT64_MAX)
        return false;
    peers_record_progress(bulk->context->peers, rank);
    if (!ARRAY_PUSH(&bulk->fetches, fetch, &error))
        loop_abort(bulk->context->loop, &error);
    timer_soon(&bulk->review);
    return true;
}

bool bulk_on_packet(struct bulk *bulk, int rank, struct reader *packet)
{
    enum bulk_packet kind = wire_get_u8(packet);
    struct bulk_transfer *transfer =
        find_transfer(bulk, kind == BULK_START ? RECEIVING : SENDING, rank);

    if (kind == BULK_FETCH)
        return take_fetch(bulk, rank, packet);
    if (kind == BULK_CALL && peers_introduce(bulk->context->peers, rank))
        links_call_back(bulk->context->links, (host_id)rank);
    return kind == BULK_CALL || ((kind == BULK_START || kind == BULK_RECEIVED) && transfer &&
                                 bulk_transfer_acknowledge(transfer));
}

void bulk_review(struct bulk *bulk)
{
    timer_soon(&bulk->review);
}
