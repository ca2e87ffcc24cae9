#include "peers/peers.h"

#include <string.h>

#include "base/memory.h"

/* Time is counted in ticks, so that a pause of this process does not look like others' silence. */
#define TICK (50 * MILLISECOND)

enum {
    TICKS_UNTIL_CALL_BACK = 4,
    TICKS_BETWEEN_PINGS = 16,
    TICKS_UNTIL_SILENT = 64,
    STRANGERS_MAX = 256,
    EVENTS_PER_TURN = 256,
};

enum link_state {
    LINK_DIALLING, /* greeted; the answer is due */
    LINK_STRANGER, /* accepted; the greeting is due */
    LINK_KEYED,    /* the first sealed message is due */
    LINK_UP,
};

struct link {
    struct pair *pair;
    enum link_state state;
    bool accepted;
    struct session session;
    struct pair_address address; /* if dialled */
    uint64_t activity;
    unsigned silent_ticks;
    unsigned unpinged_ticks;
    TAILQ_ENTRY(link) entry;
};

/* The attempt to reach one host in one role. */
struct attempt {
    bool active;
    unsigned ticks;
    size_t next_address;
    struct error cause;
};

struct peer {
    host_id id;
    struct pair_addresses addresses;
    struct link *links[2]; /* by this end's role */
    struct attempt attempts[2];
    const struct subscriber *hung_up_by; /* the others have yet to hear of it */
    bool wanted_again;                   /* a subscriber asked for a link that was already up */
    LIST_ENTRY(peer) entry;
};

struct peers {
    struct peers_config config;
    struct watch watch;
    struct timer turn;
    struct timer tick;
    struct peer **by_id;
    LIST_HEAD(, peer) known;
    TAILQ_HEAD(, link) links; /* oldest first */
    LIST_HEAD(, subscriber) subscribers;
    size_t strangers;
    bool notices_due;
};

static struct peer *peer_for(struct peers *peers, host_id id, struct error *error)
{
    if (id >= peers->config.host_count) {
        error_set(error, "there is no host number %u", id);
        return NULL;
    }
    if (!peers->by_id[id] && (peers->by_id[id] = allocate(1, sizeof(struct peer), error))) {
        peers->by_id[id]->id = id;
        LIST_INSERT_HEAD(&peers->known, peers->by_id[id], entry);
    }
    return peers->by_id[id];
}

static bool is_stranger(const struct link *link)
{
    return link->accepted && link->state != LINK_UP;
}

static struct link *add_link(struct peers *peers, struct pair *pair, enum link_state state,
                             struct error *error)
{
    struct link *link = allocate(1, sizeof *link, error);

    if (!link) {
        pair_close(pair);
        return NULL;
    }
    link->pair = pair;
    link->state = state;
    link->accepted = state == LINK_STRANGER;
    link->session = (struct session){.job_key = &peers->config.key, .self = peers->config.self};
    pair->owner = link;
    TAILQ_INSERT_TAIL(&peers->links, link, entry);
    peers->strangers += is_stranger(link);
    return link;
}

static void close_link(struct peers *peers, struct link *link)
{
    if (link->state == LINK_UP)
        peers->by_id[link->session.peer]->links[link->session.role] = NULL;
    peers->strangers -= is_stranger(link);
    TAILQ_REMOVE(&peers->links, link, entry);
    pair_close(link->pair);
    session_free(&link->session);
    free(link);
}

static void announce_down(struct peers *peers, host_id host, enum link_role role, const char *cause,
                          const struct subscriber *except)
{
    struct subscriber *subscriber;

    LIST_FOREACH (subscriber, &peers->subscribers, link) {
        if (subscriber == except)
            continue;
        if (role == ROLE_CONSUMER)
            subscriber->supplier_down(subscriber, host, cause);
        else
            subscriber->consumer_down(subscriber, host);
    }
}

static void announce_up(struct peers *peers, host_id supplier)
{
    struct subscriber *subscriber;

    LIST_FOREACH (subscriber, &peers->subscribers, link)
        subscriber->supplier_up(subscriber, supplier);
}

static void record_failed_dial(struct peers *peers, struct attempt *attempt,
                               const struct pair_address *address, const char *cause)
{
    char storage[128];
    struct buffer text = buffer_over(storage, sizeof storage);

    peers->config.transport->ops->describe(address, &text);
    error_set(&attempt->cause, "%s: %s", buffer_text(&text), cause);
}

static void drop_link(struct peers *peers, struct link *link, const char *cause)
{
    host_id host = link->session.peer;
    enum link_role role = link->session.role;
    bool was_up = link->state == LINK_UP;
    struct error kept;

    error_set(&kept, "%s", cause);
    if (!was_up && !link->accepted)
        record_failed_dial(peers, &peers->by_id[host]->attempts[role], &link->address, cause);
    close_link(peers, link);
    if (was_up)
        announce_down(peers, host, role, kept.text, NULL);
}

static void post_sealed(struct peers *peers, struct link *link, struct span message)
{
    uint8_t storage[PAIR_MESSAGE_MAX];
    struct buffer sealed = buffer_over(storage, sizeof storage);
    struct error error;

    if (session_seal(&link->session, message, &sealed, &error))
        pair_post(link->pair, buffer_span(&sealed));
    else
        loop_abort(peers->turn.loop, &error);
    link->unpinged_ticks = 0;
    timer_soon(&peers->turn);
}

static void ping(struct peers *peers, struct link *link)
{
    post_sealed(peers, link, (struct span){0});
}

static void dial_next_address(struct peers *peers, struct peer *peer, enum link_role role)
{
    struct attempt *attempt = &peer->attempts[role];
    uint8_t storage[HANDSHAKE_MESSAGE_MAX];
    struct buffer greeting = buffer_over(storage, sizeof storage);
    struct error error;

    if (attempt->next_address >= peer->addresses.count)
        return;
    const struct pair_address *address = &peer->addresses.items[attempt->next_address++];
    struct pair *pair = transport_connect(peers->config.transport, address, &error);
    struct link *link = pair ? add_link(peers, pair, LINK_DIALLING, &error) : NULL;
    if (!link) {
        record_failed_dial(peers, attempt, address, error.text);
        return;
    }
    link->address = *address;
    link->session.peer = peer->id;
    link->session.role = role;
    if (session_greet(&link->session, &greeting, &error))
        pair_post(pair, buffer_span(&greeting));
    else
        drop_link(peers, link, error.text);
    timer_soon(&peers->turn);
}

static void begin_attempt(struct peers *peers, struct peer *peer, enum link_role role)
{
    if (peer->attempts[role].active)
        return;
    peer->attempts[role] = (struct attempt){.active = true};
    error_set(&peer->attempts[role].cause, "no answer");
    dial_next_address(peers, peer, role);
}

static void end_attempt(struct peers *peers, struct peer *peer, enum link_role role)
{
    peer->attempts[role].active = false;
    for (struct link *link = TAILQ_FIRST(&peers->links), *next; link; link = next) {
        next = TAILQ_NEXT(link, entry);
        if (!link->accepted && link->state != LINK_UP && link->session.peer == peer->id &&
            link->session.role == role)
            close_link(peers, link);
    }
}

static void report_route(struct peers *peers, const struct link *link)
{
    char storage[160];
    struct buffer route = buffer_over(storage, sizeof storage);
    const struct transport_ops *ops = link->pair->transport->ops;

    buffer_printf(&route, "%s ", ops->name);
    if (link->accepted)
        buffer_printf(&route, "(called back)");
    else
        ops->describe(&link->address, &route);
    peers->config.linked(peers->config.context, link->session.peer, buffer_text(&route));
}

/* The consumer picks among racing links, and the supplier follows its first sealed message. */
static bool adopt_link(struct peers *peers, struct link *link, struct error *error)
{
    struct peer *peer = peer_for(peers, link->session.peer, error);
    enum link_role role = link->session.role;

    if (!peer)
        return false;
    if (role == ROLE_CONSUMER && !peer->attempts[role].active)
        return FAIL(error, "the link is no longer wanted");
    if (peer->links[role])
        drop_link(peers, peer->links[role], "replaced");
    peers->strangers -= is_stranger(link);
    link->state = LINK_UP;
    peer->links[role] = link;
    end_attempt(peers, peer, role);
    if (role == ROLE_CONSUMER) {
        ping(peers, link);
        report_route(peers, link);
        announce_up(peers, peer->id);
    }
    return true;
}

static struct subscriber *find_subscriber(struct peers *peers, uint64_t transfer)
{
    struct subscriber *subscriber;

    LIST_FOREACH (subscriber, &peers->subscribers, link)
        if (subscriber->transfer == transfer)
            break;
    return subscriber;
}

static bool take_sealed(struct peers *peers, struct link *link, struct span sealed,
                        struct error *error)
{
    uint8_t storage[PAIR_MESSAGE_MAX];
    struct buffer plain = buffer_over(storage, sizeof storage);

    if (!session_open(&link->session, sealed, &plain, error) ||
        (link->state == LINK_KEYED && !adopt_link(peers, link, error)))
        return false;
    if (plain.length == 0)
        return true;

    struct reader message = reader_over(buffer_span(&plain));
    struct subscriber *subscriber = find_subscriber(peers, get_u32(&message));
    if (!subscriber || link->session.role != ROLE_SUPPLIER ||
        !subscriber->asked(subscriber, link->session.peer, &message))
        return FAIL(error, "a message was malformed");
    return true;
}

static bool take_message(struct peers *peers, struct link *link, struct span message,
                         struct error *error)
{
    uint8_t storage[HANDSHAKE_MESSAGE_MAX];
    struct buffer answer = buffer_over(storage, sizeof storage);

    switch (link->state) {
    case LINK_STRANGER:
        if (!session_answer(&link->session, message, &answer, error))
            return false;
        link->state = LINK_KEYED;
        pair_post(link->pair, buffer_span(&answer));
        return true;
    case LINK_DIALLING:
        if (!session_conclude(&link->session, message, error))
            return false;
        link->state = LINK_KEYED;
        if (link->session.role == ROLE_CONSUMER)
            return adopt_link(peers, link, error);
        ping(peers, link);
        return true;
    default:
        return take_sealed(peers, link, message, error);
    }
}

/* The oldest makes room: a real peer proves itself within one round trip. */
static void admit_stranger(struct peers *peers, struct pair *pair)
{
    struct error ignored;
    struct link *oldest;

    if (peers->strangers == STRANGERS_MAX) {
        TAILQ_FOREACH (oldest, &peers->links, entry)
            if (is_stranger(oldest))
                break;
        if (oldest)
            close_link(peers, oldest);
    }
    add_link(peers, pair, LINK_STRANGER, &ignored);
}

static void take_event(struct peers *peers, const struct pair_event *event)
{
    struct link *link = event->pair->owner;
    struct subscriber *subscriber = find_subscriber(peers, event->cookie >> 32);
    struct error error;

    switch (event->kind) {
    case PAIR_CONNECTED:
        break;
    case PAIR_ACCEPTED:
        admit_stranger(peers, event->pair);
        break;
    case PAIR_MESSAGE:
        if (!take_message(peers, link, event->message, &error))
            drop_link(peers, link, error.text);
        break;
    case PAIR_SENT:
        subscriber->sent(subscriber, link->session.peer, (uint32_t)event->cookie);
        break;
    case PAIR_RECEIVED:
        subscriber->received(subscriber, link->session.peer, (uint32_t)event->cookie,
                             event->length);
        break;
    case PAIR_BROKEN:
        drop_link(peers, link, event->cause);
        break;
    }
}

static void give_notices(struct peers *peers)
{
    struct peer *peer;

    peers->notices_due = false;
    LIST_FOREACH (peer, &peers->known, entry) {
        if (peer->hung_up_by)
            announce_down(peers, peer->id, ROLE_CONSUMER, "hung up", peer->hung_up_by);
        if (peer->wanted_again && peer->links[ROLE_CONSUMER])
            announce_up(peers, peer->id);
        peer->hung_up_by = NULL;
        peer->wanted_again = false;
    }
}

static void take_turn(void *context)
{
    struct peers *peers = context;
    struct pair_event event;

    if (peers->notices_due)
        give_notices(peers);
    for (int i = 0; i < EVENTS_PER_TURN; i++) {
        if (!transport_poll(peers->config.transport, &event)) {
            timer_stop(&peers->turn);
            return;
        }
        take_event(peers, &event);
    }
    timer_start(&peers->turn, 1);
}

static void advance_attempt(struct peers *peers, struct peer *peer, enum link_role role)
{
    struct attempt *attempt = &peer->attempts[role];

    if (!attempt->active)
        return;
    dial_next_address(peers, peer, role);
    if (++attempt->ticks == TICKS_UNTIL_CALL_BACK && role == ROLE_CONSUMER)
        peers->config.request_call(peers->config.context, peer->id);
    if (attempt->ticks < TICKS_UNTIL_SILENT)
        return;
    end_attempt(peers, peer, role);
    if (role == ROLE_CONSUMER)
        announce_down(peers, peer->id, role, attempt->cause.text, NULL);
}

static void tick(void *context)
{
    struct peers *peers = context;
    struct peer *peer;

    for (struct link *link = TAILQ_FIRST(&peers->links), *next; link; link = next) {
        uint64_t activity = link->pair->transport->ops->activity(link->pair);
        bool heard = link->state == LINK_UP && activity != link->activity;

        next = TAILQ_NEXT(link, entry);
        link->activity = activity;
        link->silent_ticks = heard ? 0 : link->silent_ticks + 1;
        if (link->silent_ticks >= TICKS_UNTIL_SILENT)
            drop_link(peers, link, LINK_SILENT);
        else if (link->state == LINK_UP && ++link->unpinged_ticks >= TICKS_BETWEEN_PINGS)
            ping(peers, link);
    }
    LIST_FOREACH (peer, &peers->known, entry) {
        advance_attempt(peers, peer, ROLE_CONSUMER);
        advance_attempt(peers, peer, ROLE_SUPPLIER);
    }
    timer_start(&peers->tick, TICK);
}

struct peers *peers_create(struct loop *loop, const struct peers_config *config,
                           struct error *error)
{
    struct peers *peers = allocate(1, sizeof *peers, error);

    if (!peers)
        return NULL;
    peers->config = *config;
    TAILQ_INIT(&peers->links);
    timer_init(&peers->turn, loop, take_turn, peers);
    timer_init(&peers->tick, loop, tick, peers);
    peers->by_id = allocate(config->host_count, sizeof(struct peer *), error);
    if (!peers->by_id || !watch_start(&peers->watch, loop, config->transport->descriptor, EPOLLIN,
                                      take_turn, peers, error)) {
        free(peers->by_id);
        free(peers);
        return NULL;
    }
    timer_start(&peers->tick, TICK);
    return peers;
}

void peers_destroy(struct peers *peers)
{
    if (!peers)
        return;
    for (struct link *link = TAILQ_FIRST(&peers->links), *next; link; link = next) {
        next = TAILQ_NEXT(link, entry);
        close_link(peers, link);
    }
    for (struct peer *peer = LIST_FIRST(&peers->known), *next; peer; peer = next) {
        next = LIST_NEXT(peer, entry);
        free(peer);
    }
    watch_stop(&peers->watch);
    timer_stop(&peers->turn);
    timer_stop(&peers->tick);
    free(peers->by_id);
    free(peers);
}

void peers_subscribe(struct peers *peers, struct subscriber *subscriber)
{
    LIST_INSERT_HEAD(&peers->subscribers, subscriber, link);
}

void peers_unsubscribe(struct peers *peers, struct subscriber *subscriber)
{
    LIST_REMOVE(subscriber, link);
    for (struct link *link = TAILQ_FIRST(&peers->links), *next; link; link = next) {
        next = TAILQ_NEXT(link, entry);
        drop_link(peers, link, "a transfer ended");
    }
}

struct region *peers_register(struct peers *peers, void *base, size_t length, struct error *error)
{
    struct transport *transport = peers->config.transport;

    return transport->ops->register_memory(transport, base, length, REGION_LOCAL, error);
}

void peers_deregister(struct peers *peers, struct region *region)
{
    if (region)
        peers->config.transport->ops->deregister_memory(peers->config.transport, region);
}

bool peers_set_addresses(struct peers *peers, host_id host, const struct pair_addresses *addresses,
                         struct error *error)
{
    struct peer *peer = peer_for(peers, host, error);

    if (peer)
        peer->addresses = *addresses;
    return peer != NULL;
}

void peers_connect(struct peers *peers, host_id supplier)
{
    struct peer *peer = peers->by_id[supplier];

    if (peer->links[ROLE_CONSUMER]) {
        peer->wanted_again = peers->notices_due = true;
        timer_soon(&peers->turn);
    } else {
        begin_attempt(peers, peer, ROLE_CONSUMER);
    }
}

void peers_call_back(struct peers *peers, host_id consumer)
{
    begin_attempt(peers, peers->by_id[consumer], ROLE_SUPPLIER);
}

void peers_hang_up(struct peers *peers, const struct subscriber *caller, host_id supplier)
{
    struct peer *peer = peers->by_id[supplier];

    if (peer->links[ROLE_CONSUMER])
        close_link(peers, peer->links[ROLE_CONSUMER]);
    end_attempt(peers, peer, ROLE_CONSUMER);
    peer->hung_up_by = caller;
    peers->notices_due = true;
    timer_soon(&peers->turn);
}

static uint64_t tag_for(const struct subscriber *caller, uint32_t ticket)
{
    return (uint64_t)caller->transfer << 32 | ticket;
}

void peers_ask(struct peers *peers, const struct subscriber *caller, host_id supplier,
               struct span message)
{
    uint8_t storage[PAIR_MESSAGE_MAX];
    struct buffer named = buffer_over(storage, sizeof storage);
    struct link *link = peers->by_id[supplier]->links[ROLE_CONSUMER];

    put_u32(&named, caller->transfer);
    put_raw(&named, message.data, message.length);
    if (link)
        post_sealed(peers, link, buffer_span(&named));
}

void peers_receive(struct peers *peers, const struct subscriber *caller, host_id supplier,
                   uint32_t ticket, struct pair_buffer buffer)
{
    struct link *link = peers->by_id[supplier]->links[ROLE_CONSUMER];

    if (link)
        pair_receive(link->pair, tag_for(caller, ticket), buffer);
}

void peers_send(struct peers *peers, const struct subscriber *caller, host_id consumer,
                uint32_t ticket, struct pair_buffer buffer)
{
    struct link *link = peers->by_id[consumer]->links[ROLE_SUPPLIER];

    pair_send(link->pair, tag_for(caller, ticket), buffer, tag_for(caller, ticket));
    link->unpinged_ticks = 0;
    timer_soon(&peers->turn);
}
