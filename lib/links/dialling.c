#include "links/dialling.h"

#include "links/lanes.h"
#include "links/users.h"

/* Paths that finish the trial this close together are ranked by their nominal speed. */
#define TRIAL_TIE (2 * MILLISECOND)

enum {
    TICKS_UNTIL_CALL_BACK = 4,
    TICKS_UNTIL_TUNNEL = 6,
    TICKS_UNTIL_UNREACHABLE = 16,
    TICKS_FOR_BETTER_TRANSPORT = 16,
    /* A connected dial is probably waiting for a busy host, so it gets this many times as long. */
    PATIENCE_WHEN_CONNECTED = 3,

    FILLER_SIZE = LINK_MESSAGE_MAX,
    FILLERS_PER_TRIAL = 128,
    FILLERS_IN_FLIGHT = 32,
};

_Static_assert(PAIR_ADDRESSES_MAX < 64, "each address has a bit");

struct attempt {
    struct links *links;
    struct peer *peer;
    enum link_role role;
    LIST_HEAD(, link) contenders; /* The links of which one may come up. */
    uint64_t dialled; /* Each of the peer's addresses has a bit, set once it has been dialled. */
    unsigned ticks;
    bool tried_fallback;
    struct timer timer; /* It calls `reconsider`. */
    struct error cause; /* The latest failure, which is reported if the attempt fails. */
    LIST_ENTRY(attempt) entry;
};

static void record_failure(struct attempt *attempt, const struct transport *transport,
                           const struct pair_address *address, const char *cause)
{
    STACK_BUFFER(text, 128);

    transport->ops->describe(address, &text);
    error_set(&attempt->cause, "%s: %s", buffer_text(&text), cause);
    if (*transport->trouble.text)
        error_advise(&attempt->cause, "%s", transport->trouble.text);
}

static void join_attempt(struct attempt *attempt, struct link *link)
{
    link->attempt = attempt;
    LIST_INSERT_HEAD(&attempt->contenders, link, attempt_entry);
}

/* Closes the attempt's links and frees it. `attempt` may be NULL. */
static void end_attempt(struct attempt *attempt)
{
    if (!attempt)
        return;
    FOR_EACH_SAFE (LIST, link, &attempt->contenders, attempt_entry)
        link_close(attempt->links, link);
    timer_stop(&attempt->timer);
    LIST_REMOVE(attempt, entry);
    attempt->peer->attempts[attempt->role] = NULL;
    free(attempt);
}

static void dial_from(struct attempt *attempt, struct transport *rail,
                      const struct pair_address *address, size_t address_index)
{
    struct error error;
    struct link *link =
        link_dial_from(attempt->links, rail, address, attempt->peer->id, attempt->role, 0, &error);

    if (!link) {
        record_failure(attempt, rail, address, error.text);
        return;
    }
    link->address_index = address_index;
    join_attempt(attempt, link);
}

static size_t count_paths(const struct pair_addresses *addresses, enum transport_kind kind)
{
    size_t count = 1;

    for (size_t i = 0; i < addresses->count; i++)
        if (addresses->items[i].transport == kind)
            count = MAX(count, addresses->items[i].path + (size_t)1);
    return count;
}

/*
 * A duplex link joins the first rails, since its users' memory is registered only there. For other
 * links, the rails that this host has more than the peer dial too, in case the others are dead.
 */
static void dial(struct attempt *attempt, const struct pair_address *address, size_t address_index)
{
    struct transport *first = attempt->links->config.network->transports[address->transport];

    if (!first)
        return;
    if (link_role_is_duplex(attempt->role)) {
        if (address->transport >= TRANSPORT_TCP || address->path == 0)
            dial_from(attempt, first, address, address_index);
        return;
    }

    const struct transport *suited = transport_rail_towards(first, address);
    size_t theirs = count_paths(&attempt->peer->addresses, address->transport);
    for (struct transport *rail = first; rail; rail = rail->next_rail)
        if (rail == suited || (rail->rail >= theirs && rail->rail % theirs == address->path))
            dial_from(attempt, rail, address, address_index);
}

static bool is_same_path(const struct pair_address *left, const struct pair_address *right)
{
    return left->transport == right->transport && left->path == right->path;
}

/* Dials one more address of each path on which nothing has connected. */
static void dial_next_addresses(struct attempt *attempt)
{
    const struct pair_addresses *addresses = &attempt->peer->addresses;
    uint64_t skipped = attempt->dialled;
    const struct link *link;

    for (size_t i = 0; i < addresses->count; i++) {
        bool wanted = !(skipped >> i & 1);

        LIST_FOREACH (link, &attempt->contenders, attempt_entry)
            wanted &= link->accepted || !link->connected ||
                      !is_same_path(&link->address, &addresses->items[i]);
        if (!wanted)
            continue;
        for (size_t j = i; j < addresses->count; j++)
            skipped |= (uint64_t)is_same_path(&addresses->items[i], &addresses->items[j]) << j;
        attempt->dialled |= UINT64_C(1) << i;
        dial(attempt, &addresses->items[i], i);
    }
}

static bool has_waited(const struct attempt *attempt, unsigned ticks, bool connected)
{
    return attempt->ticks >= (connected ? PATIENCE_WHEN_CONNECTED * ticks : ticks);
}

/*
 * When dialling does not work, a consumer or an end of a duplex link asks to be called back. A
 * supplier, which is calling back already, tries the tunnel or else reports the consumer
 * unreachable.
 */
static void consider_fallback(struct attempt *attempt)
{
    const struct links_config *config = &attempt->links->config;
    bool may_tunnel = config->tunnels && config->network->transports[TRANSPORT_TUNNEL];
    unsigned ticks = attempt->role != ROLE_SUPPLIER ? TICKS_UNTIL_CALL_BACK
                     : may_tunnel                   ? TICKS_UNTIL_TUNNEL
                                                    : TICKS_UNTIL_UNREACHABLE;
    bool connected = false, proven = false;
    const struct link *link;

    LIST_FOREACH (link, &attempt->contenders, attempt_entry) {
        connected |= link->connected;
        proven |= link->state >= LINK_KEYED;
    }
    bool exhausted = LIST_EMPTY(&attempt->contenders) &&
                     attempt->dialled == (UINT64_C(1) << attempt->peer->addresses.count) - 1;
    /* With nobody to ask for a call, the attempt fails at the next tick after its last address. */
    if (link_role_is_duplex(attempt->role) && !config->duplex->unreachable) {
        attempt->ticks = exhausted ? TICKS_UNTIL_SILENT : attempt->ticks;
        return;
    }
    if (attempt->tried_fallback || proven || attempt->peer->links[attempt->role] ||
        !(exhausted || has_waited(attempt, ticks, connected)))
        return;
    attempt->tried_fallback = true;
    if (attempt->role == ROLE_SUPPLIER && may_tunnel) {
        struct pair_address address = tunnel_address(attempt->peer->id);

        dial(attempt, &address, PAIR_ADDRESSES_MAX);
    } else if (attempt->role != ROLE_SUPPLIER || !connected) {
        users_cannot_reach(attempt->links, attempt->peer->id, attempt->role);
    }
}

/* Makes this the one link of its peer and role, and closes the others of the attempt. */
static void bring_up(struct links *links, struct peer *peer, struct link *link)
{
    const struct transport_ops *ops = link->pair->transport->ops;
    enum link_role role = link->session.role;

    if (peer->links[role])
        users_drop_link(links, peer->links[role], "replaced");
    link_set_up(links, peer, link);
    end_attempt(peer->attempts[role]);
    if (role == ROLE_SUPPLIER)
        return;
    /* The ping tells the other end of the choice, or on a duplex link confirms the choice. */
    link_ping(links, link);
    if (ops->round_trip)
        link->round_trip = ops->round_trip(link->pair);
    users_link_up(links, link, true);
}

static bool has_finished_trial(const struct link *link)
{
    return link->trials_answered == FILLERS_PER_TRIAL;
}

static bool is_better(const struct link *left, const struct link *right)
{
    if (link_transport_kind(left) != link_transport_kind(right))
        return link_transport_kind(left) < link_transport_kind(right);
    if (has_finished_trial(left) != has_finished_trial(right))
        return has_finished_trial(left);
    return left->address_index < right->address_index;
}

static void keep_trial_going(struct links *links, struct link *link)
{
    for (; link->trials_sent < MIN(link->trials_answered + FILLERS_IN_FLIGHT, FILLERS_PER_TRIAL);
         link->trials_sent++)
        link_post(links, link, MESSAGE_TRIAL, (struct span){0}, (struct span){0});
}

/*
 * A trial is needed if TCP has another path to the peer. When the best link is an incoming call,
 * more calls may follow, so the peer's addresses decide instead of the links so far.
 */
static bool needs_trial(const struct attempt *attempt, const struct link *best)
{
    const struct pair_addresses *addresses = &attempt->peer->addresses;
    const struct link *link;
    bool has_other_path = false;

    if (!attempt->links->config.compare_paths || link_transport_kind(best) != TRANSPORT_TCP ||
        has_finished_trial(best))
        return false;
    for (size_t i = 0; best->accepted && i < addresses->count; i++)
        has_other_path |=
            addresses->items[i].transport == TRANSPORT_TCP && addresses->items[i].path > 0;
    LIST_FOREACH (link, &attempt->contenders, attempt_entry)
        has_other_path |= !best->accepted && link != best &&
                          link_transport_kind(link) == TRANSPORT_TCP &&
                          (link->accepted || link->address.path != best->address.path);
    return has_other_path;
}

/* Brings the best candidate up, unless an RDMA link may yet come or a trial has to end first. */
static void choose(struct attempt *attempt)
{
    struct link *link, *best = NULL;

    LIST_FOREACH (link, &attempt->contenders, attempt_entry)
        if (link->state == LINK_CANDIDATE && (!best || is_better(link, best)))
            best = link;
    if (!best)
        return;
    LIST_FOREACH (link, &attempt->contenders, attempt_entry)
        if (link_transport_kind(link) < MIN(link_transport_kind(best), TRANSPORT_TCP) &&
            !has_waited(attempt, TICKS_FOR_BETTER_TRANSPORT, link->connected))
            return;
    /* On paths so slow that the trial would never end, any will do. */
    if (!needs_trial(attempt, best) || attempt->ticks >= TICKS_UNTIL_SILENT / 2) {
        bring_up(attempt->links, attempt->peer, best);
        return;
    }
    LIST_FOREACH (link, &attempt->contenders, attempt_entry)
        if (link->state == LINK_CANDIDATE && link_transport_kind(link) == TRANSPORT_TCP)
            keep_trial_going(attempt->links, link);
}

static void reconsider(void *context)
{
    struct attempt *attempt = context;

    if (LIST_EMPTY(&attempt->contenders))
        dial_next_addresses(attempt);
    consider_fallback(attempt);
    choose(attempt);
}

void dialling_start(struct links *links, struct peer *peer, enum link_role role)
{
    struct error error;

    if (peer->attempts[role])
        return;
    struct attempt *attempt = peer->attempts[role] = memory_allocate(1, sizeof *attempt, &error);
    if (!attempt) {
        loop_abort(links->poll.loop, &error);
        return;
    }
    *attempt = (struct attempt){.links = links, .peer = peer, .role = role};
    LIST_INSERT_HEAD(&links->attempts, attempt, entry);
    error_set(&attempt->cause, LINK_SILENT);
    timer_init(&attempt->timer, links->poll.loop, reconsider, attempt);
    if (links->tick_step > 1)
        links_set_tick_step(links, 1);
    timer_soon(&attempt->timer);
}

void dialling_disconnect(struct links *links, struct peer *peer, enum link_role role)
{
    if (peer->links[role])
        link_close(links, peer->links[role]);
    end_attempt(peer->attempts[role]);
}

static void tick_attempt(struct attempt *attempt)
{
    if (++attempt->ticks < TICKS_UNTIL_SILENT) {
        dial_next_addresses(attempt);
        if (!attempt->timer.armed)
            timer_soon(&attempt->timer);
        return;
    }

    struct attempt failed = *attempt;
    end_attempt(attempt);
    if (failed.role != ROLE_SUPPLIER)
        users_link_down(failed.links, failed.peer->id, failed.role, failed.cause.text, false);
}

void dialling_tick(struct links *links)
{
    FOR_EACH_SAFE (LIST, attempt, &links->attempts, entry)
        tick_attempt(attempt);
}

void dialling_drop_link(struct links *links, struct link *link, const char *cause)
{
    struct attempt *attempt = link->attempt;

    if (attempt) {
        if (!link->accepted)
            record_failure(attempt, link->pair->transport, &link->address, cause);
        /* The end that chooses closes the other links, which is no reason for a fallback. */
        attempt->tried_fallback |=
            link->state >= LINK_KEYED && !link_role_chooses(link->session.role);
        timer_soon(&attempt->timer);
    }
    link_close(links, link);
}

/* The other end may begin a duplex link. Any other link must be one that this end is seeking. */
static bool make_candidate(struct links *links, struct link *link, struct error *error)
{
    struct peer *peer = peer_get(links, link->session.peer, error);

    if (!peer)
        return false;
    if (link_role_is_duplex(link->session.role) && !peer->links[link->session.role])
        dialling_start(links, peer, link->session.role);
    if (!peer->attempts[link->session.role])
        return FAIL(error, "the link is no longer wanted");
    if (link->accepted) {
        links->unproven_count--;
        join_attempt(peer->attempts[link->session.role], link);
    }
    link->state = LINK_CANDIDATE;
    if (!link->attempt->timer.armed)
        timer_soon(&link->attempt->timer);
    return true;
}

/*
 * Only the supplier sees that an ask is damaged, and all it can do is drop the link. So it gives
 * the cause on the next link, before another ask can end that one too.
 */
static void tell_last_break(struct links *links, struct link *link)
{
    host_id id = link->session.peer;
    const struct peer *peer = id < links->config.host_count ? links->by_id[id] : NULL;

    if (link->session.role == ROLE_SUPPLIER && link->session.lane == 0 && peer && *peer->last_break)
        link_post(links, link, MESSAGE_LAST_BREAK, span_of(peer->last_break), (struct span){0});
}

bool dialling_take_handshake(struct links *links, struct link *link, struct span message,
                             struct error *error)
{
    STACK_BUFFER(answer, HANDSHAKE_MESSAGE_MAX);

    if (link->accepted ? !session_answer(&link->session, message, &answer, error)
                       : !session_conclude(&link->session, message, error))
        return false;
    if (link_role_is_duplex(link->session.role) &&
        (!links->config.duplex || link->session.lane != 0 || link->pair->transport->rail != 0 ||
         link_role_chooses(link->session.role) != (links->config.self < link->session.peer)))
        return FAIL(error, "no such duplex link is wanted");
    link->state = LINK_KEYED;
    if (link->accepted)
        pair_post(link->pair, buffer_span(&answer));
    else if (link_role_chooses(link->session.role))
        return link->session.lane == 0 ? make_candidate(links, link, error)
                                       : lanes_join(links, link, error);
    else
        link_ping(links, link);
    tell_last_break(links, link);
    return true;
}

bool dialling_take_message(struct links *links, struct link *link, enum message_kind kind,
                           struct error *error)
{
    static const uint8_t filler[FILLER_SIZE];

    if (link->session.lane != 0)
        return lanes_join(links, link, error);
    if (link_role_chooses(link->session.role) && link->state == LINK_KEYED)
        return make_candidate(links, link, error);
    if (link_role_chooses(link->session.role)) {
        link->trials_answered += link->trials_answered < link->trials_sent;
        keep_trial_going(links, link);
        if (has_finished_trial(link) && !link->attempt->timer.armed)
            timer_start(&link->attempt->timer, TRIAL_TIE);
        return true;
    }
    if (kind == MESSAGE_TRIAL) {
        link_post(links, link, MESSAGE_FILLER, (struct span){filler, sizeof filler},
                  (struct span){0});
        return true;
    }

    /* Any other message means that the other end has chosen this link. */
    struct peer *peer = peer_get(links, link->session.peer, error);
    if (peer)
        bring_up(links, peer, link);
    return peer != NULL;
}
