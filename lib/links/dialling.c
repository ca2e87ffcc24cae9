/*
 * Makes a link. The consumer dials the supplier's paths side by side, and if none answers, asks to
 * be called back. Of the links that prove themselves, whoever dialled, the consumer chooses one:
 * by the best transport, and then by which delivers a trial load first. The supplier follows.
 * A line is made likewise, but either end may begin, and the lower chooses.
 */
#include <string.h>

#include "links/links_state.h"

/* Paths that finish the trial this close together are ranked by their nominal speed. */
#define TRIAL_TIE (2 * MILLISECOND)

enum {
    TICKS_UNTIL_CALL_BACK = 4,
    TICKS_UNTIL_TUNNEL = 6,
    TICKS_UNTIL_WALLED = 16,
    TICKS_FOR_BETTER_TRANSPORT = 16,
    /* A dial that has connected is probably just waiting for a busy host. */
    PATIENCE_WHEN_CONNECTED = 3,

    FILLER_SIZE = LINK_MESSAGE_MAX,
    FILLERS_PER_TRIAL = 128,
    FILLERS_IN_FLIGHT = 32,
};

static enum transport_kind kind_of(const struct link *link)
{
    return link->pair->transport->ops->kind;
}

static void record_failure(struct attempt *attempt, const struct transport *transport,
                           const struct pair_address *address, const char *cause)
{
    char storage[128];
    struct buffer text = buffer_over(storage, sizeof storage);

    transport->ops->describe(address, &text);
    error_set(&attempt->cause, "%s: %s", buffer_text(&text), cause);
}

static void enter(struct attempt *attempt, struct link *link)
{
    link->attempt = attempt;
    LIST_INSERT_HEAD(&attempt->rivals, link, rival);
}

static void dial(struct attempt *attempt, const struct pair_address *address, size_t rank)
{
    struct links *links = attempt->links;
    struct transport *transport = links->config.network->transports[address->transport];
    uint8_t storage[HANDSHAKE_MESSAGE_MAX];
    struct buffer greeting = buffer_over(storage, sizeof storage);
    struct error error;

    if (!transport)
        return;
    struct pair *pair = transport_connect(transport, address, &error);
    struct link *link = pair ? link_add(links, pair, LINK_DIALLING, &error) : NULL;
    if (!link) {
        record_failure(attempt, transport, address, error.text);
        return;
    }
    link->address = *address;
    link->rank = rank;
    link->session.peer = attempt->peer->id;
    link->session.role = attempt->role;
    enter(attempt, link);
    if (session_greet(&link->session, &greeting, &error))
        pair_post(pair, buffer_span(&greeting));
    else
        link_drop(links, link, error.text);
    timer_soon(&links->turn);
}

static bool is_same_path(const struct pair_address *left, const struct pair_address *right)
{
    return left->transport == right->transport && left->path == right->path;
}

/* One more address of each path, unless the path has answered. */
static void dial_next_addresses(struct attempt *attempt)
{
    const struct pair_addresses *addresses = &attempt->peer->addresses;
    uint32_t passed = attempt->dialled;
    const struct link *link;

    for (size_t i = 0; i < addresses->count; i++) {
        bool wanted = !(passed >> i & 1);

        LIST_FOREACH (link, &attempt->rivals, rival)
            wanted &= link->accepted || !link->connected ||
                      !is_same_path(&link->address, &addresses->items[i]);
        if (!wanted)
            continue;
        for (size_t j = i; j < addresses->count; j++)
            passed |= (uint32_t)is_same_path(&addresses->items[i], &addresses->items[j]) << j;
        attempt->dialled |= UINT32_C(1) << i;
        dial(attempt, &addresses->items[i], i);
    }
}

static bool has_waited(const struct attempt *attempt, unsigned ticks, bool connected)
{
    return attempt->ticks >= (connected ? PATIENCE_WHEN_CONNECTED * ticks : ticks);
}

/* The consumer asks to be called. A supplier that cannot call either has the tunnel, or says so. */
static void consider_help(struct attempt *attempt)
{
    const struct links_config *config = &attempt->links->config;
    bool may_tunnel = config->tunnels && config->network->transports[TRANSPORT_TUNNEL];
    unsigned ticks = attempt->role != ROLE_SUPPLIER ? TICKS_UNTIL_CALL_BACK
                     : may_tunnel                   ? TICKS_UNTIL_TUNNEL
                                                    : TICKS_UNTIL_WALLED;
    bool connected = false, proven = false;
    struct subscriber *subscriber;
    const struct link *link;

    LIST_FOREACH (link, &attempt->rivals, rival) {
        connected |= link->connected;
        proven |= link->state >= LINK_KEYED;
    }
    bool exhausted = LIST_EMPTY(&attempt->rivals) &&
                     attempt->dialled == (UINT32_C(1) << attempt->peer->addresses.count) - 1;
    if (is_line(attempt->role) && !config->lines->unreachable) {
        attempt->ticks = exhausted ? TICKS_UNTIL_SILENT : attempt->ticks;
        return;
    }
    if (attempt->sought_help || proven || attempt->peer->links[attempt->role] ||
        !(exhausted || has_waited(attempt, ticks, connected)))
        return;
    attempt->sought_help = true;
    if (is_line(attempt->role)) {
        config->lines->unreachable(config->context, attempt->peer->id);
    } else if (attempt->role == ROLE_CONSUMER) {
        LIST_FOREACH (subscriber, &attempt->links->subscribers, link)
            subscriber->needs_call(subscriber, attempt->peer->id);
    } else if (may_tunnel) {
        struct pair_address address = tunnel_address(attempt->peer->id);

        dial(attempt, &address, PAIR_ADDRESSES_MAX);
    } else if (!connected) {
        LIST_FOREACH (subscriber, &attempt->links->subscribers, link)
            subscriber->unreachable(subscriber, attempt->peer->id);
    }
}

static bool has_finished_trial(const struct link *link)
{
    return link->trials_answered == FILLERS_PER_TRIAL;
}

static bool is_better(const struct link *left, const struct link *right)
{
    if (kind_of(left) != kind_of(right))
        return kind_of(left) < kind_of(right);
    if (has_finished_trial(left) != has_finished_trial(right))
        return has_finished_trial(left);
    return left->rank < right->rank;
}

static void keep_trial_going(struct links *links, struct link *link)
{
    for (; link->trials_sent < MIN(link->trials_answered + FILLERS_IN_FLIGHT, FILLERS_PER_TRIAL);
         link->trials_sent++)
        link_post(links, link, NOTE_TRIAL, (struct span){0});
}

/* Of a call that came in, one cannot know whether others follow. */
static bool needs_trial(const struct attempt *attempt, const struct link *best)
{
    const struct pair_addresses *addresses = &attempt->peer->addresses;
    const struct link *link;
    bool rivalled = false;

    if (!attempt->links->config.compare_paths || kind_of(best) != TRANSPORT_TCP ||
        has_finished_trial(best))
        return false;
    for (size_t i = 0; best->accepted && i < addresses->count; i++)
        rivalled |= addresses->items[i].transport == TRANSPORT_TCP && addresses->items[i].path > 0;
    LIST_FOREACH (link, &attempt->rivals, rival)
        rivalled |= !best->accepted && link != best && kind_of(link) == TRANSPORT_TCP &&
                    (link->accepted || link->address.path != best->address.path);
    return rivalled;
}

static void choose(struct attempt *attempt)
{
    struct link *link, *best = NULL;

    LIST_FOREACH (link, &attempt->rivals, rival)
        if (link->state == LINK_CANDIDATE && (!best || is_better(link, best)))
            best = link;
    if (!best)
        return;
    LIST_FOREACH (link, &attempt->rivals, rival)
        if (kind_of(link) < MIN(kind_of(best), TRANSPORT_TCP) &&
            !has_waited(attempt, TICKS_FOR_BETTER_TRANSPORT, link->connected))
            return;
    /* On paths so slow that the trial would never end, any will do. */
    if (!needs_trial(attempt, best) || attempt->ticks >= TICKS_UNTIL_SILENT / 2) {
        link_adopt(attempt->links, attempt->peer, best);
        return;
    }
    LIST_FOREACH (link, &attempt->rivals, rival)
        if (link->state == LINK_CANDIDATE && kind_of(link) == TRANSPORT_TCP)
            keep_trial_going(attempt->links, link);
}

static void reconsider(void *context)
{
    struct attempt *attempt = context;

    if (LIST_EMPTY(&attempt->rivals))
        dial_next_addresses(attempt);
    consider_help(attempt);
    choose(attempt);
}

void attempt_begin(struct links *links, struct peer *peer, enum link_role role)
{
    struct error error;

    if (peer->attempts[role])
        return;
    struct attempt *attempt = peer->attempts[role] = memory_allocate(1, sizeof *attempt, &error);
    if (!attempt) {
        loop_abort(links->turn.loop, &error);
        return;
    }
    *attempt = (struct attempt){.links = links, .peer = peer, .role = role};
    LIST_INSERT_HEAD(&links->attempts, attempt, entry);
    error_set(&attempt->cause, LINK_SILENT);
    timer_init(&attempt->choice, links->turn.loop, reconsider, attempt);
    quicken_ticks(links);
    timer_soon(&attempt->choice);
}

void attempt_end(struct attempt *attempt)
{
    if (!attempt)
        return;
    for (struct link *link = LIST_FIRST(&attempt->rivals), *next; link; link = next) {
        next = LIST_NEXT(link, rival);
        link_close(attempt->links, link);
    }
    timer_stop(&attempt->choice);
    LIST_REMOVE(attempt, entry);
    attempt->peer->attempts[attempt->role] = NULL;
    free(attempt);
}

void attempt_tick(struct attempt *attempt)
{
    if (++attempt->ticks < TICKS_UNTIL_SILENT) {
        dial_next_addresses(attempt);
        if (!attempt->choice.armed)
            timer_soon(&attempt->choice);
        return;
    }

    struct attempt failed = *attempt;
    attempt_end(attempt);
    if (failed.role != ROLE_SUPPLIER)
        announce_down(failed.links, failed.peer->id, failed.role, failed.cause.text, false);
}

void attempt_note_failure(struct link *link, const char *cause)
{
    if (!link->accepted)
        record_failure(link->attempt, link->pair->transport, &link->address, cause);
    /* The consumer closes the links that it has not chosen, which is no reason to seek help. */
    link->attempt->sought_help |= link->state >= LINK_KEYED && !chooses(link->session.role);
    timer_soon(&link->attempt->choice);
}

static bool nominate(struct links *links, struct link *link, struct error *error)
{
    struct peer *peer = peer_for(links, link->session.peer, error);

    if (!peer)
        return false;
    if (is_line(link->session.role))
        links_open_line(links, peer->id);
    if (!peer->attempts[link->session.role])
        return FAIL(error, "the link is no longer wanted");
    if (link->accepted) {
        links->strangers--;
        enter(peer->attempts[link->session.role], link);
    }
    link->state = LINK_CANDIDATE;
    if (!link->attempt->choice.armed)
        timer_soon(&link->attempt->choice);
    return true;
}

/*
 * Only the supplier sees that a request is damaged, and it can then only drop the link. It says so
 * on the next one, before a request can end that too.
 */
static void tell_last_break(struct links *links, struct link *link)
{
    host_id id = link->session.peer;
    const struct peer *peer = id < links->config.host_count ? links->by_id[id] : NULL;

    if (link->session.role == ROLE_SUPPLIER && peer && *peer->last_break)
        link_post(links, link, NOTE_LAST_BREAK,
                  (struct span){(const uint8_t *)peer->last_break, strlen(peer->last_break)});
}

bool dialling_take_greeting(struct links *links, struct link *link, struct span message,
                            struct error *error)
{
    uint8_t storage[HANDSHAKE_MESSAGE_MAX];
    struct buffer answer = buffer_over(storage, sizeof storage);

    if (link->accepted ? !session_answer(&link->session, message, &answer, error)
                       : !session_conclude(&link->session, message, error))
        return false;
    if (is_line(link->session.role) &&
        (!links->config.lines ||
         chooses(link->session.role) != (links->config.self < link->session.peer)))
        return FAIL(error, "no such line is wanted");
    link->state = LINK_KEYED;
    if (link->accepted)
        pair_post(link->pair, buffer_span(&answer));
    else if (chooses(link->session.role))
        return nominate(links, link, error);
    else
        link_post(links, link, NOTE_PING, (struct span){0});
    tell_last_break(links, link);
    return true;
}

bool dialling_take_note(struct links *links, struct link *link, enum note_kind kind,
                        struct error *error)
{
    static const uint8_t filler[FILLER_SIZE];

    if (chooses(link->session.role) && link->state == LINK_KEYED)
        return nominate(links, link, error);
    if (chooses(link->session.role)) {
        link->trials_answered += link->trials_answered < link->trials_sent;
        keep_trial_going(links, link);
        if (has_finished_trial(link) && !link->attempt->choice.armed)
            timer_start(&link->attempt->choice, TRIAL_TIE);
        return true;
    }
    if (kind == NOTE_TRIAL) {
        link_post(links, link, NOTE_FILLER, (struct span){filler, sizeof filler});
        return true;
    }

    struct peer *peer = peer_for(links, link->session.peer, error);
    if (peer)
        link_adopt(links, peer, link);
    return peer != NULL;
}
