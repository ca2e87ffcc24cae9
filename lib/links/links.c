/* Drives the links: polls the transports, passes their events on, and watches for silence. */
#include <stdio.h>

#include "links/dialling.h"
#include "links/lanes.h"
#include "links/users.h"

enum {
    TICKS_BETWEEN_PINGS = 16,
    TICKS_BETWEEN_LANE_PINGS = 8, /* A lane is given up after a shorter silence. */
    IDLE_TICK_STEP = 8, /* While nothing is being dialled, ticks are counted this many at a time. */
    UNPROVEN_MAX = 256,
    EVENTS_PER_POLL = 256,
};

static void drop(struct links *links, struct link *link, const char *cause)
{
    if (link->state == LINK_UP)
        users_drop_link(links, link, cause);
    else
        dialling_drop_link(links, link, cause);
}

static bool take_sealed(struct links *links, struct link *link, struct span sealed,
                        struct error *error)
{
    STACK_BUFFER(plain, PAIR_MESSAGE_MAX);

    if (!session_open(&link->session, sealed, &plain, error))
        return false;

    struct reader message = reader_over(buffer_span(&plain));
    enum message_kind kind = wire_get_u8(&message);
    if (kind == MESSAGE_LAST_BREAK && link->session.role == ROLE_CONSUMER) {
        snprintf(link->last_break, sizeof link->last_break, "%.*s", (int)message.left,
                 (const char *)message.at);
        return true;
    }
    if (link->state != LINK_UP && !dialling_take_message(links, link, kind, error))
        return false;
    /* The message with which the other end chose the link is also the first one on it. */
    return link->state != LINK_UP || users_take_message(links, link, kind, &message) ||
           FAIL(error, "a message was malformed");
}

/*
 * If too many calls are unproven, the oldest is closed, since a real peer proves itself within one
 * round trip.
 */
static void accept_pair(struct links *links, struct pair *pair)
{
    struct error ignored;
    struct link *oldest;

    if (links->unproven_count == UNPROVEN_MAX) {
        TAILQ_FOREACH (oldest, &links->all, entry)
            if (link_is_unproven(oldest))
                break;
        if (oldest)
            link_close(links, oldest);
    }
    link_add(links, pair, LINK_ACCEPTED, &ignored);
}

static void take_event(struct links *links, const struct pair_event *event)
{
    struct link *link = event->pair->owner;
    struct error error;

    switch (event->kind) {
    case PAIR_CONNECTED:
        link->connected = true;
        break;
    case PAIR_ACCEPTED:
        accept_pair(links, event->pair);
        break;
    case PAIR_MESSAGE:
        if (!(link->state < LINK_KEYED ? dialling_take_handshake
                                       : take_sealed)(links, link, event->message, &error))
            drop(links, link, error.text);
        break;
    case PAIR_SENT:
    case PAIR_RECEIVED:
        if (!users_take_completion(links, link, event))
            drop(links, link, "data arrived damaged");
        break;
    case PAIR_BROKEN:
        drop(links, link, event->cause);
        break;
    }
}

/*
 * An event on one transport may give another work, so polling ends only after a whole round in
 * which none had an event. A long run of events is cut short, to give the rest of the loop a turn.
 */
static void poll_transports(void *context)
{
    struct links *links = context;
    struct transport *const *transports = links->config.network->transports;
    struct pair_event event;
    int events = 0;

    if (links->events_deferred)
        users_give_deferred_events(links);
    for (int kind = 0, idle = 0; idle < TRANSPORT_KINDS;) {
        if (!transports[kind] || !transport_poll(transports[kind], &event)) {
            kind = (kind + 1) % TRANSPORT_KINDS;
            idle++;
            continue;
        }
        idle = 0;
        take_event(links, &event);
        if (++events == EVENTS_PER_POLL) {
            timer_start(&links->poll, 1);
            return;
        }
    }
    if (!links->events_deferred)
        timer_stop(&links->poll);
}

void links_poll(struct links *links)
{
    poll_transports(links);
}

/* Counts for how long a link has been silent or has tried to come up, and pings one that is up. */
static void count_silence(struct links *links, struct link *link)
{
    const struct transport_ops *ops = link->pair->transport->ops;

    if (link->state == LINK_UP && link_role_is_duplex(link->session.role))
        return;

    /* A link that is up is never taken for silent on a transport that does not count activity. */
    uint64_t activity = ops->activity ? ops->activity(link->pair) : link->activity + 1;
    bool heard = link->state == LINK_UP && activity != link->activity;

    link->activity = activity;
    link->silent_ticks = heard ? 0 : link->silent_ticks + links->tick_step;
    if (link->state != LINK_UP || !ops->activity)
        return;
    link->unpinged_ticks += links->tick_step;
    if (link->unpinged_ticks >=
        (lanes_are_in_use(links, link) ? TICKS_BETWEEN_LANE_PINGS : TICKS_BETWEEN_PINGS))
        link_ping(links, link);
}

static struct link *find_silent(const struct links *links)
{
    struct link *link;

    TAILQ_FOREACH (link, &links->all, entry)
        if (link->silent_ticks >= TICKS_UNTIL_SILENT ||
            (link->state == LINK_UP && lanes_has_failed(links, link)))
            break;
    return link;
}

static void tick(void *context)
{
    struct links *links = context;
    struct link *link;

    TAILQ_FOREACH (link, &links->all, entry)
        count_silence(links, link);
    /* Dropping one link may free others, so each search starts anew. */
    while ((link = find_silent(links)))
        drop(links, link, LINK_SILENT);
    dialling_tick(links);
    links_set_tick_step(links, LIST_EMPTY(&links->attempts) ? IDLE_TICK_STEP : 1);
}

struct links *links_create(struct loop *loop, const struct links_config *config,
                           struct error *error)
{
    struct links *links = memory_allocate(1, sizeof *links, error);

    if (!links ||
        !(links->by_id = memory_allocate(config->host_count, sizeof(struct peer *), error))) {
        free(links);
        return NULL;
    }
    links->config = *config;
    TAILQ_INIT(&links->all);
    timer_init(&links->poll, loop, poll_transports, links);
    links->poll.fires_anywhere = true;
    timer_init(&links->tick, loop, tick, links);
    throttle_init(links, loop);
    links_set_tick_step(links, IDLE_TICK_STEP);

    bool ok = true;
    for (size_t kind = 0; ok && kind < TRANSPORT_KINDS; kind++)
        ok = !config->network->transports[kind] ||
             watch_start(&links->watches[kind], loop, config->network->transports[kind]->descriptor,
                         EPOLLIN, poll_transports, links, error);
    if (ok)
        return links;
    links_destroy(links);
    return NULL;
}

void links_destroy(struct links *links)
{
    if (!links)
        return;
    while (!TAILQ_EMPTY(&links->all))
        link_close(links, TAILQ_FIRST(&links->all));
    FOR_EACH_SAFE (LIST, peer, &links->known, entry) {
        for (enum link_role role = 0; role < LINK_ROLES; role++)
            dialling_disconnect(links, peer, role);
        free(peer);
    }
    for (size_t kind = 0; kind < TRANSPORT_KINDS; kind++)
        watch_stop(&links->watches[kind]);
    timer_stop(&links->poll);
    timer_stop(&links->tick);
    timer_stop(&links->throttle.timer);
    free(links->throttle.held.items);
    free(links->by_id);
    free(links);
}

const struct network *links_network(const struct links *links)
{
    return links->config.network;
}

bool links_set_addresses(struct links *links, host_id host, const struct pair_addresses *addresses,
                         struct error *error)
{
    struct peer *peer = peer_get(links, host, error);

    if (!peer)
        return false;
    peer->addresses = *addresses;
    peer->has_addresses = true;
    return true;
}

bool links_knows(const struct links *links, host_id host)
{
    return links->by_id[host] && links->by_id[host]->has_addresses;
}
