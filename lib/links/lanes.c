#include "links/lanes.h"

#include <string.h>

#define PATIENCE_WITH_SUPPLIER (200 * MILLISECOND)

enum {
    ROUND_TRIPS_TO_DIAL = 4,
    /* Lanes ping at every count of ticks, so that a failed rail is soon told from an idle one. */
    TICKS_UNTIL_RAIL_FAILS = 24,
    TICKS_AHEAD_OF_FAILED_RAIL = 16,
    ADDRESSES_PER_RAIL = 2,
};

static struct lanes *lanes_of(const struct links *links, const struct link *link)
{
    return link_role_is_duplex(link->session.role)
               ? NULL
               : links->by_id[link->session.peer]->lanes[link->session.role];
}

/* Finds or adds the lanes beside a first link that is up. */
static struct lanes *get_lanes(struct links *links, struct peer *peer, enum link_role role,
                               struct error *error)
{
    if (!peer->lanes[role] &&
        (peer->lanes[role] = memory_allocate(1, sizeof(struct lanes), error))) {
        peer->lanes[role]->owner = links;
        peer->lanes[role]->links[0] = peer->links[role];
        peer->lanes[role]->wanted = peer->lanes[role]->dialled_end = 1;
        spread_set_usable(&peer->lanes[role]->spread, 0, true);
    }
    return peer->lanes[role];
}

static bool can_bundle(const struct link *link)
{
    return link->pair->transport->ops->bundle != NULL;
}

/* A lane that is no longer wanted stays open, since it may still have blocks on it. */
static void set_wanted(struct lanes *lanes, uint32_t count)
{
    struct pair *first = lanes->links[0]->pair;

    lanes->wanted = count;
    for (uint32_t lane = 1; lane < LANES_MAX; lane++)
        spread_set_usable(&lanes->spread, lane, lanes->links[lane] && lane < count);
    if (can_bundle(lanes->links[0]))
        first->transport->ops->bundle(first, count > 1 ? first : NULL);
}

/* Lists the first addresses of each rail, side by side. Returns the number of rails. */
static uint32_t list_rails(const struct pair_addresses *all, enum transport_kind kind,
                           struct pair_addresses *listed)
{
    uint32_t rails = 0;

    listed->count = 0;
    for (unsigned path = 0; path < PAIR_ADDRESSES_MAX; path++) {
        size_t first = listed->count;

        for (size_t i = 0; i < all->count && listed->count < first + ADDRESSES_PER_RAIL; i++) {
            if (all->items[i].transport == kind && all->items[i].path == path &&
                all->items[i].is_rail)
                listed->items[listed->count++] = all->items[i];
        }
        rails += listed->count > first;
    }
    return rails;
}

/* A lane that cannot be made is done without. */
static void dial_lane(struct links *links, const struct link *first, struct pair_address address,
                      uint32_t lane)
{
    struct error ignored;

    address.is_one_of_several = true;
    (void)link_dial(links, &address, first->session.peer, first->session.role, lane, &ignored);
}

/* Dials the lanes from `from` to below `end`. The rails take turns, each with all its addresses. */
static void dial(struct links *links, const struct link *first, const struct pair_addresses *rails,
                 uint32_t from, uint32_t end)
{
    size_t next = 0;

    for (uint32_t lane = 1; lane < end && rails->count > 0; lane++, next %= rails->count) {
        for (uint8_t path = rails->items[next].path;
             next < rails->count && rails->items[next].path == path; next++)
            if (lane >= from)
                dial_lane(links, first, rails->items[next], lane);
    }
}

/*
 * Returns how many lanes there are to be, with the first link. Nobody knows which rail that has
 * taken, so each rail gets lanes of its own. Only TCP gains by more than one on a rail.
 */
static uint32_t count_lanes(enum transport_kind kind, uint32_t rails, uint32_t wanted)
{
    if (kind != TRANSPORT_TCP)
        wanted = 1;
    if (rails < 2)
        return wanted;
    return 1 + rails * MIN((uint32_t)number_divide_up(wanted, rails), (LANES_MAX - 1) / rails);
}

/* A supplier that could only be reached off its rails is dialled at the address that worked. */
static void dial_as_consumer(void *context)
{
    const struct lanes *lanes = context;
    const struct link *first = lanes->links[0];
    struct pair_addresses rails = {1, {first->address}};

    if (first->accepted)
        return;
    if (first->address.is_rail)
        list_rails(&lanes->owner->by_id[first->session.peer]->addresses, link_transport_kind(first),
                   &rails);
    dial(lanes->owner, first, &rails, lanes->awaited, lanes->dialled_end);
}

void lanes_want(struct links *links, struct peer *supplier, uint32_t wanted)
{
    struct link *first = supplier->links[ROLE_CONSUMER];
    struct pair_addresses rails;
    uint32_t rail_count =
        list_rails(&links->config.network->addresses, link_transport_kind(first), &rails);
    uint32_t count = MIN(count_lanes(link_transport_kind(first), rail_count, wanted), LANES_MAX);
    STACK_BUFFER(request, LINK_MESSAGE_MAX);
    struct error error;

    if (count == (supplier->lanes[ROLE_CONSUMER] ? supplier->lanes[ROLE_CONSUMER]->wanted : 1))
        return;

    struct lanes *lanes = get_lanes(links, supplier, ROLE_CONSUMER, &error);
    if (!lanes) {
        loop_abort(links->poll.loop, &error);
        return;
    }
    set_wanted(lanes, count);
    if (count > lanes->dialled_end) {
        lanes->awaited = lanes->dialled_end;
        lanes->dialled_end = count;
        timer_stop(&lanes->dial);
        timer_init(&lanes->dial, links->poll.loop, dial_as_consumer, lanes);
        timer_start(&lanes->dial, PATIENCE_WITH_SUPPLIER + ROUND_TRIPS_TO_DIAL * first->round_trip);
    }
    wire_put_u32(&request, count);
    pair_addresses_put(&request, &rails);
    link_post(links, first, MESSAGE_LANES, buffer_span(&request), (struct span){0});
}

bool lanes_take_request(struct links *links, const struct link *first, struct reader *message)
{
    uint32_t count = wire_get_bounded(message, 1, LANES_MAX);
    struct pair_addresses rails;
    struct error error;

    pair_addresses_get(message, &rails);
    if (!reader_finished(message) || first->session.role != ROLE_SUPPLIER)
        return false;

    struct lanes *lanes =
        get_lanes(links, links->by_id[first->session.peer], ROLE_SUPPLIER, &error);
    if (!lanes)
        return false;
    set_wanted(lanes, count);
    dial(links, first, &rails, lanes->dialled_end, count);
    lanes->dialled_end = MAX(lanes->dialled_end, count);
    return true;
}

/* Gives the waiting blocks to the lanes that have none. */
static void send_waiting(struct links *links, struct lanes *lanes)
{
    const struct waiting_send *waiting = lanes->waiting.items;
    micros now = clock_now();
    struct error error;
    size_t sent = 0;

    for (; sent < lanes->waiting.count; sent++) {
        uint32_t lane = spread_choose(&lanes->spread, now);

        if (lanes->spread.lanes[lane].open > 0)
            break;
        if (!spread_add(&lanes->spread, waiting[sent].tag, lane, &error))
            loop_abort(links->poll.loop, &error);
        throttle_send(links, (struct throttled_send){lanes->links[lane], waiting[sent].tag,
                                                     waiting[sent].slice});
    }
    lanes->waiting.count -= sent;
    if (lanes->waiting.count > 0)
        memmove(lanes->waiting.items, waiting + sent, lanes->waiting.count * sizeof *waiting);
}

bool lanes_join(struct links *links, struct link *lane, struct error *error)
{
    enum link_role role = lane->session.role;
    uint32_t number = lane->session.lane;
    struct peer *peer = peer_get(links, lane->session.peer, error);

    if (!peer)
        return false;

    struct lanes *lanes = peer->lanes[role];
    if (!lanes || number >= lanes->dialled_end || lanes->links[number] ||
        link_transport_kind(lane) != link_transport_kind(lanes->links[0]))
        return FAIL(error, "the lane is not wanted");
    link_set_up(links, peer, lane);
    spread_set_usable(&lanes->spread, number, number < lanes->wanted);
    link_offload(links, lane);
    if (can_bundle(lane))
        lane->pair->transport->ops->bundle(lane->pair, lanes->links[0]->pair);
    /* An RDMA device gains nothing by a second lane, and would get twice its share. */
    else if (lane->pair->transport == lanes->links[0]->pair->transport && number < lanes->wanted)
        spread_set_usable(&lanes->spread, 0, false);
    if (number >= lanes->awaited)
        timer_stop(&lanes->dial);
    /* Several connections may have been made for one lane. This tells which has been taken. */
    if (role == ROLE_CONSUMER)
        link_ping(links, lane);
    send_waiting(links, lanes);
    return true;
}

bool lanes_are_in_use(const struct links *links, const struct link *link)
{
    return lanes_of(links, link) != NULL;
}

bool lanes_has_failed(const struct links *links, const struct link *link)
{
    const struct lanes *lanes = lanes_of(links, link);
    bool other_is_heard = false;

    if (!lanes || link->silent_ticks < TICKS_UNTIL_RAIL_FAILS)
        return false;
    for (size_t i = 0; i < LANES_MAX; i++)
        other_is_heard |=
            lanes->links[i] &&
            lanes->links[i]->silent_ticks + TICKS_AHEAD_OF_FAILED_RAIL <= link->silent_ticks;
    return other_is_heard;
}

struct link *lanes_choose(struct links *links, struct link *first, uint64_t tag)
{
    struct lanes *lanes = lanes_of(links, first);
    struct error error;

    if (!lanes || can_bundle(first))
        return first;

    uint32_t lane = spread_choose(&lanes->spread, clock_now());
    if (!spread_add(&lanes->spread, tag, lane, &error))
        loop_abort(links->poll.loop, &error);
    return lanes->links[lane];
}

bool lanes_record_ask(struct links *links, const struct link *lane, uint64_t tag)
{
    struct lanes *lanes = lanes_of(links, lane);
    struct error error;

    return !lanes || can_bundle(lane) ||
           (lanes->spread.open.count < PAIR_RECEIVES_MAX &&
            spread_add(&lanes->spread, tag, lane->session.lane, &error));
}

void lanes_send(struct links *links, struct link *first, uint64_t tag, struct slice slice)
{
    struct lanes *lanes = lanes_of(links, first);
    struct error error;

    link_offload(links, first);
    if (!lanes || !can_bundle(first) || (lanes->wanted == 1 && lanes->waiting.count == 0)) {
        struct link *lane =
            lanes && !can_bundle(first) ? lanes->links[spread_find(&lanes->spread, tag)] : first;

        throttle_send(links, (struct throttled_send){lane, tag, slice});
    } else if (ARRAY_PUSH(&lanes->waiting, ((struct waiting_send){tag, slice}), &error)) {
        send_waiting(links, lanes);
    } else {
        loop_abort(links->poll.loop, &error);
    }
}

void lanes_finish(struct links *links, const struct link *lane, uint64_t tag)
{
    struct lanes *lanes = lanes_of(links, lane);

    if (!lanes)
        return;
    spread_finish(&lanes->spread, tag, lane->session.lane, clock_now());
    send_waiting(links, lanes);
}
