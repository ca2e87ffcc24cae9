/* The transfers that share the links between suppliers and consumers. */
#include "links/links_state.h"

static void tell_of_end(struct peers *peers, host_id host, enum link_role role, const char *cause,
                        bool fell_silent, const struct subscriber *except)
{
    struct subscriber *subscriber;

    LIST_FOREACH (subscriber, &peers->subscribers, link) {
        if (subscriber == except)
            continue;
        if (role == ROLE_CONSUMER)
            subscriber->supplier_down(subscriber, host, cause, fell_silent);
        else
            subscriber->consumer_down(subscriber, host);
    }
}

void announce_down(struct peers *peers, host_id host, enum link_role role, const char *cause,
                   bool fell_silent)
{
    if (is_line(role))
        peers->config.lines->down(peers->config.context, host, cause);
    else
        tell_of_end(peers, host, role, cause, fell_silent, NULL);
}

void announce_up(struct peers *peers, host_id supplier)
{
    struct subscriber *subscriber;

    LIST_FOREACH (subscriber, &peers->subscribers, link)
        subscriber->supplier_up(subscriber, supplier);
}

static struct subscriber *find_subscriber(struct peers *peers, uint64_t transfer)
{
    struct subscriber *subscriber;

    LIST_FOREACH (subscriber, &peers->subscribers, link)
        if (subscriber->transfer == transfer)
            break;
    return subscriber;
}

/* A request may be under way when its transfer ends here. */
bool subscribers_take_request(struct peers *peers, const struct link *link, struct reader *message)
{
    struct subscriber *subscriber = find_subscriber(peers, get_u32(message));

    return link->session.role == ROLE_SUPPLIER &&
           (!subscriber || subscriber->asked(subscriber, link->session.peer, message));
}

void subscribers_give_notices(struct peers *peers)
{
    struct peer *peer;

    peers->notices_due = false;
    LIST_FOREACH (peer, &peers->known, entry) {
        if (peer->hung_up)
            tell_of_end(peers, peer->id, ROLE_CONSUMER, "hung up", false, peer->hung_up_by);
        if (peer->wanted_again && peer->links[ROLE_CONSUMER])
            announce_up(peers, peer->id);
        peer->hung_up = peer->wanted_again = false;
    }
}

void peers_subscribe(struct peers *peers, struct subscriber *subscriber)
{
    LIST_INSERT_HEAD(&peers->subscribers, subscriber, link);
}

void peers_unsubscribe(struct peers *peers, struct subscriber *subscriber, bool idle)
{
    LIST_REMOVE(subscriber, link);
    for (struct link *link = TAILQ_FIRST(&peers->links), *next; link && !idle; link = next) {
        next = TAILQ_NEXT(link, entry);
        if (link->state == LINK_UP && !is_line(link->session.role))
            link_drop(peers, link, "a transfer ended");
    }
}

void peers_connect(struct peers *peers, host_id supplier)
{
    struct peer *peer = peers->by_id[supplier];

    if (peer->links[ROLE_CONSUMER]) {
        peer->wanted_again = peers->notices_due = true;
        timer_soon(&peers->turn);
    } else {
        attempt_begin(peers, peer, ROLE_CONSUMER);
    }
}

void peers_call_back(struct peers *peers, host_id consumer)
{
    attempt_begin(peers, peers->by_id[consumer], ROLE_SUPPLIER);
}

void peers_hang_up(struct peers *peers, const struct subscriber *caller, host_id supplier)
{
    struct peer *peer = peers->by_id[supplier];

    if (peer->links[ROLE_CONSUMER])
        link_close(peers, peer->links[ROLE_CONSUMER]);
    attempt_end(peer->attempts[ROLE_CONSUMER]);
    peer->hung_up_by = peer->hung_up ? NULL : caller;
    peer->hung_up = true;
    peers->notices_due = true;
    timer_soon(&peers->turn);
}

static uint64_t tag_for(const struct subscriber *caller, uint32_t ticket)
{
    return (uint64_t)caller->transfer << 32 | ticket;
}

void subscribers_take_completion(struct peers *peers, const struct link *link,
                                 const struct pair_event *event)
{
    struct subscriber *subscriber = find_subscriber(peers, event->cookie >> 32);
    uint32_t ticket = (uint32_t)event->cookie;

    if (event->kind == PAIR_SENT)
        subscriber->sent(subscriber, link->session.peer, ticket);
    else
        subscriber->received(subscriber, link->session.peer, ticket, event->length);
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
        link_post(peers, link, NOTE_REQUEST, buffer_span(&named));
}

void peers_receive(struct peers *peers, const struct subscriber *caller, host_id supplier,
                   uint32_t ticket, struct slice slice)
{
    struct link *link = peers->by_id[supplier]->links[ROLE_CONSUMER];

    if (link)
        pair_receive(link->pair, tag_for(caller, ticket), buffer_for(link->pair, slice));
}

void peers_send(struct peers *peers, const struct subscriber *caller, host_id consumer,
                uint32_t ticket, struct slice slice)
{
    struct link *link = peers->by_id[consumer]->links[ROLE_SUPPLIER];

    throttle_send(peers, (struct held_send){link, tag_for(caller, ticket), slice});
}
