#include <stdio.h>

#include "links/links_state.h"

enum {
    TICKS_BETWEEN_PINGS = 16,
    TICKS_PER_IDLE_STRIDE = 8,
    STRANGERS_MAX = 256,
    EVENTS_PER_TURN = 256,
};

struct peer *peer_for(struct links *links, host_id id, struct error *error)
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

static bool is_stranger(const struct link *link)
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
    link->accepted = link->connected = state == LINK_STRANGER;
    link->session = (struct session){.job_key = &links->config.key, .self = links->config.self};
    pair->owner = link;
    TAILQ_INSERT_TAIL(&links->all, link, entry);
    links->strangers += is_stranger(link);
    return link;
}

static void leave_attempt(struct link *link)
{
    if (link->attempt)
        LIST_REMOVE(link, rival);
    link->attempt = NULL;
}

void link_close(struct links *links, struct link *link)
{
    if (link->state == LINK_UP) {
        links->by_id[link->session.peer]->links[link->session.role] = NULL;
        throttle_forget(links, link);
    }
    leave_attempt(link);
    links->strangers -= is_stranger(link);
    TAILQ_REMOVE(&links->all, link, entry);
    pair_close(link->pair);
    session_free(&link->session);
    free(link);
    timer_soon(&links->turn);
}

void link_drop(struct links *links, struct link *link, const char *cause)
{
    host_id host = link->session.peer;
    enum link_role role = link->session.role;
    bool was_up = link->state == LINK_UP;
    bool fell_silent = link->silent_ticks >= TICKS_UNTIL_SILENT;
    struct error kept;

    if (*link->last_break && !fell_silent)
        error_set(&kept, "%s; the link before ended over there with: %s", cause, link->last_break);
    else
        error_set(&kept, "%s", cause);
    if (was_up && role == ROLE_SUPPLIER)
        snprintf(links->by_id[host]->last_break, BREAK_TEXT_MAX, "%s", cause);
    if (link->attempt)
        attempt_note_failure(link, cause);
    link_close(links, link);
    if (was_up)
        announce_down(links, host, role, kept.text, fell_silent);
}

void link_post_parts(struct links *links, struct link *link, const struct span *parts, size_t count)
{
    uint8_t storage[PAIR_MESSAGE_MAX];
    struct buffer sealed = buffer_over(storage, sizeof storage);
    struct error error;

    if (session_seal(&link->session, parts, count, &sealed, &error))
        pair_post(link->pair, buffer_span(&sealed));
    else
        loop_abort(links->turn.loop, &error);
    link->unpinged_ticks = 0;
    timer_soon(&links->turn);
}

void link_post(struct links *links, struct link *link, enum note_kind kind, struct span body)
{
    const struct span parts[] = {{&(uint8_t){(uint8_t)kind}, 1}, body};

    link_post_parts(links, link, parts, COUNT_OF(parts));
}

struct route link_route(const struct link *link, struct buffer *text)
{
    const struct transport *transport = link->pair->transport;

    if (link->accepted)
        buffer_printf(text, "(called back)");
    else
        transport->ops->describe(&link->address, text);
    if (link->trials_sent > 0)
        buffer_printf(text, ", the fastest in a trial");
    return (struct route){transport->ops->kind, transport->name, buffer_text(text),
                          link->round_trip};
}

static void report_route(struct links *links, const struct link *link)
{
    char storage[ROUTE_TEXT_MAX];
    struct buffer text = buffer_over(storage, sizeof storage);
    struct route route = link_route(link, &text);

    links->config.linked(links->config.context, link->session.peer, &route);
}

void link_adopt(struct links *links, struct peer *peer, struct link *link)
{
    enum link_role role = link->session.role;

    if (peer->links[role])
        link_drop(links, peer->links[role], "replaced");
    links->strangers -= is_stranger(link);
    link->state = LINK_UP;
    pair_trust(link->pair);
    peer->links[role] = link;
    leave_attempt(link);
    attempt_end(peer->attempts[role]);
    if (role == ROLE_SUPPLIER)
        return;
    link_post(links, link, NOTE_PING, (struct span){0});
    if (link->pair->transport->ops->round_trip)
        link->round_trip = link->pair->transport->ops->round_trip(link->pair);
    if (links->config.linked)
        report_route(links, link);
    if (role == ROLE_CONSUMER)
        announce_up(links, link);
}

static bool take_sealed(struct links *links, struct link *link, struct span sealed,
                        struct error *error)
{
    uint8_t storage[PAIR_MESSAGE_MAX];
    struct buffer plain = buffer_over(storage, sizeof storage);

    if (!session_open(&link->session, sealed, &plain, error))
        return false;

    struct reader message = reader_over(buffer_span(&plain));
    enum note_kind kind = wire_get_u8(&message);
    if (kind == NOTE_LAST_BREAK && link->session.role == ROLE_CONSUMER) {
        snprintf(link->last_break, sizeof link->last_break, "%.*s", (int)message.left,
                 (const char *)message.at);
        return true;
    }
    if (link->state != LINK_UP && !dialling_take_note(links, link, kind, error))
        return false;
    if (link->state != LINK_UP)
        return true;
    return (is_line(link->session.role)
                ? line_take_note(links, link, kind, &message)
                : kind != NOTE_REQUEST || subscribers_take_request(links, link, &message)) ||
           FAIL(error, "a message was malformed");
}

/* The oldest makes room: a real peer proves itself within one round trip. */
static void admit_stranger(struct links *links, struct pair *pair)
{
    struct error ignored;
    struct link *oldest;

    if (links->strangers == STRANGERS_MAX) {
        TAILQ_FOREACH (oldest, &links->all, entry)
            if (is_stranger(oldest))
                break;
        if (oldest)
            link_close(links, oldest);
    }
    link_add(links, pair, LINK_STRANGER, &ignored);
}

static void take_completion(struct links *links, struct link *link, const struct pair_event *event)
{
    if (!is_line(link->session.role))
        subscribers_take_completion(links, link, event);
    else if (!links->config.lines->moved(links->config.context, link->session.peer, event))
        link_drop(links, link, "data arrived damaged");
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
        admit_stranger(links, event->pair);
        break;
    case PAIR_MESSAGE:
        if (!(link->state < LINK_KEYED ? dialling_take_greeting
                                       : take_sealed)(links, link, event->message, &error))
            link_drop(links, link, error.text);
        break;
    case PAIR_SENT:
    case PAIR_RECEIVED:
        take_completion(links, link, event);
        break;
    case PAIR_BROKEN:
        link_drop(links, link, event->cause);
        break;
    }
}

/* Stopping the timer needs a whole round with nothing to do: an event may give another work. */
static void take_turn(void *context)
{
    struct links *links = context;
    struct transport *const *transports = links->config.network->transports;
    struct pair_event event;
    int events = 0;

    if (links->notices_due)
        subscribers_give_notices(links);
    for (int kind = 0, idle = 0; idle < TRANSPORT_KINDS;) {
        if (!transports[kind] || !transport_poll(transports[kind], &event)) {
            kind = (kind + 1) % TRANSPORT_KINDS;
            idle++;
            continue;
        }
        idle = 0;
        take_event(links, &event);
        if (++events == EVENTS_PER_TURN) {
            timer_start(&links->turn, 1);
            return;
        }
    }
    if (!links->notices_due)
        timer_stop(&links->turn);
}

void links_poll(struct links *links)
{
    take_turn(links);
}

static void watch_link(struct links *links, struct link *link)
{
    const struct transport_ops *ops = link->pair->transport->ops;

    if (link->state == LINK_UP && is_line(link->session.role))
        return;

    uint64_t activity = ops->activity ? ops->activity(link->pair) : link->activity + 1;
    bool heard = link->state == LINK_UP && activity != link->activity;

    link->activity = activity;
    link->silent_ticks = heard ? 0 : link->silent_ticks + links->stride;
    if (link->silent_ticks >= TICKS_UNTIL_SILENT)
        link_drop(links, link, LINK_SILENT);
    else if (link->state == LINK_UP && ops->activity &&
             (link->unpinged_ticks += links->stride) >= TICKS_BETWEEN_PINGS)
        link_post(links, link, NOTE_PING, (struct span){0});
}

static void set_stride(struct links *links, unsigned ticks)
{
    links->stride = ticks;
    timer_start(&links->tick, ticks * TICK);
}

void quicken_ticks(struct links *links)
{
    if (links->stride > 1)
        set_stride(links, 1);
}

static void tick(void *context)
{
    struct links *links = context;

    for (struct link *link = TAILQ_FIRST(&links->all), *next; link; link = next) {
        next = TAILQ_NEXT(link, entry);
        watch_link(links, link);
    }
    for (struct attempt *attempt = LIST_FIRST(&links->attempts), *next; attempt; attempt = next) {
        next = LIST_NEXT(attempt, entry);
        attempt_tick(attempt);
    }
    set_stride(links, LIST_EMPTY(&links->attempts) ? TICKS_PER_IDLE_STRIDE : 1);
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
    timer_init(&links->turn, loop, take_turn, links);
    timer_init(&links->tick, loop, tick, links);
    throttle_init(links, loop);
    set_stride(links, TICKS_PER_IDLE_STRIDE);

    bool ok = true;
    for (size_t kind = 0; ok && kind < TRANSPORT_KINDS; kind++)
        ok = !config->network->transports[kind] ||
             watch_start(&links->watches[kind], loop, config->network->transports[kind]->descriptor,
                         EPOLLIN, take_turn, links, error);
    if (ok)
        return links;
    links_destroy(links);
    return NULL;
}

void links_destroy(struct links *links)
{
    if (!links)
        return;
    for (struct link *link = TAILQ_FIRST(&links->all), *next; link; link = next) {
        next = TAILQ_NEXT(link, entry);
        link_close(links, link);
    }
    for (struct peer *peer = LIST_FIRST(&links->known), *next; peer; peer = next) {
        next = LIST_NEXT(peer, entry);
        for (size_t role = 0; role < LINK_ROLES; role++)
            attempt_end(peer->attempts[role]);
        free(peer);
    }
    for (size_t kind = 0; kind < TRANSPORT_KINDS; kind++)
        watch_stop(&links->watches[kind]);
    timer_stop(&links->turn);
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
    struct peer *peer = peer_for(links, host, error);

    if (peer)
        peer->addresses = *addresses;
    return peer != NULL;
}
