#include "links/link.h"

#define TICK (50 * MILLISECOND)

void links_set_tick_step(struct links *links, unsigned ticks)
{
    links->tick_step = ticks;
    timer_start(&links->tick, ticks * TICK);
}

struct peer *peer_get(struct links *links, host_id id, struct error *error)
{
    if (id >= links->config.host_count) {
        error_set(error, "there is no host number %u", id);
        return NULL;
    }
    if (!links->by_id[id] && (links->by_id[id] = memory_allocate(1, sizeof(struct peer), error))) {
        links->by_id[id]->id = id;
        LIST_INSERT_HEAD(&links->known, links->by_id[id], entry);
    }
    return links->by_id[id];
}

bool link_is_unproven(const struct link *link)
{
    return link->accepted && link->state < LINK_CANDIDATE;
}

struct link *link_add(struct links *links, struct pair *pair, enum link_state state,
                      struct error *error)
{
    struct link *link = memory_allocate(1, sizeof *link, error);

    if (!link) {
        pair_close(pair);
        return NULL;
    }
    link->pair = pair;
    link->state = state;
    link->accepted = link->connected = state == LINK_ACCEPTED;
    link->session = (struct session){.job_key = &links->config.key,
                                     .self = links->config.self,
                                     .is_private = link_transport_kind(link) == TRANSPORT_SHM};
    pair->owner = link;
    TAILQ_INSERT_TAIL(&links->all, link, entry);
    links->unproven_count += link_is_unproven(link);
    return link;
}

struct link *link_dial_from(struct links *links, struct transport *rail,
                            const struct pair_address *address, host_id peer, enum link_role role,
                            uint32_t lane, struct error *error)
{
    struct pair_address dialled = *address;

    dialled.is_for_blocks = !link_role_is_duplex(role);

    struct pair *pair = transport_connect(rail, &dialled, error);
    struct link *link = pair ? link_add(links, pair, LINK_DIALLED, error) : NULL;
    STACK_BUFFER(greeting, HANDSHAKE_MESSAGE_MAX);

    if (!link)
        return NULL;
    link->address = *address;
    link->session.peer = peer;
    link->session.role = role;
    link->session.lane = lane;
    if (!session_greet(&link->session, &greeting, error)) {
        link_close(links, link);
        return NULL;
    }
    pair_post(pair, buffer_span(&greeting));
    timer_soon(&links->poll);
    return link;
}

struct link *link_dial(struct links *links, const struct pair_address *address, host_id peer,
                       enum link_role role, uint32_t lane, struct error *error)
{
    struct transport *first = links->config.network->transports[address->transport];

    if (!first) {
        error_set(error, "this host lacks the transport");
        return NULL;
    }
    return link_dial_from(links, transport_rail_towards(first, address), address, peer, role, lane,
                          error);
}

static void leave_attempt(struct link *link)
{
    if (link->attempt)
        LIST_REMOVE(link, attempt_entry);
    link->attempt = NULL;
}

void link_set_up(struct links *links, struct peer *peer, struct link *link)
{
    links->unproven_count -= link_is_unproven(link);
    link->state = LINK_UP;
    pair_trust(link->pair);
    if (link->session.lane == 0)
        peer->links[link->session.role] = link;
    else
        peer->lanes[link->session.role]->links[link->session.lane] = link;
    leave_attempt(link);
}

static void destroy(struct links *links, struct link *link)
{
    throttle_forget(links, link);
    leave_attempt(link);
    links->unproven_count -= link_is_unproven(link);
    TAILQ_REMOVE(&links->all, link, entry);
    pair_close(link->pair);
    session_free(&link->session);
    free(link);
    timer_soon(&links->poll);
}

static void destroy_lanes(struct links *links, struct lanes *lanes)
{
    if (!lanes)
        return;
    for (size_t lane = 1; lane < LANES_MAX; lane++)
        if (lanes->links[lane])
            destroy(links, lanes->links[lane]);
    timer_stop(&lanes->dial);
    spread_free(&lanes->spread);
    free(lanes->waiting.items);
    free(lanes);
}

void link_close(struct links *links, struct link *link)
{
    struct peer *peer = link->state == LINK_UP ? links->by_id[link->session.peer] : NULL;
    enum link_role role = link->session.role;

    if (peer && link->session.lane == 0) {
        destroy_lanes(links, peer->lanes[role]);
        peer->lanes[role] = NULL;
        peer->links[role] = NULL;
    } else if (peer) {
        peer->lanes[role]->links[link->session.lane] = NULL;
    }
    destroy(links, link);
}

void link_offload(struct links *links, struct link *link)
{
    const struct transport_ops *ops = link->pair->transport->ops;

    if (link->offloaded || !ops->offload || !links->workers)
        return;
    link->offloaded = true;
    ops->offload(link->pair, link->session.role == ROLE_SUPPLIER ? PAIR_SENDING : PAIR_RECEIVING,
                 links->workers, &links->poll);
}

void link_post(struct links *links, struct link *link, enum message_kind kind, struct span head,
               struct span body)
{
    const struct span parts[] = {{&(uint8_t){(uint8_t)kind}, 1}, head, body};
    STACK_BUFFER(sealed, PAIR_MESSAGE_MAX);
    struct error error;

    if (session_seal(&link->session, parts, COUNT_OF(parts), &sealed, &error))
        pair_post(link->pair, buffer_span(&sealed));
    else
        loop_abort(links->poll.loop, &error);
    link->unpinged_ticks = 0;
    timer_soon(&links->poll);
}

void link_ping(struct links *links, struct link *link)
{
    link_post(links, link, MESSAGE_PING, (struct span){0}, (struct span){0});
}
