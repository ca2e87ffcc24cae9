/* The transfers that share the links between suppliers and consumers. */
#include "links/links_state.h"

static void tell_of_end(struct links *links, host_id host, enum link_role role, const char *cause,
                        bool fell_silent, const struct subscriber *except)
{
    struct subscriber *subscriber;

    LIST_FOREACH (subscriber, &links->subscribers, link) {
        if (subscriber == except)
            continue;
        if (role == ROLE_CONSUMER)
            subscriber->supplier_down(subscriber, host, cause, fell_silent);
        else
            subscriber->consumer_down(subscriber, host);
    }
}

void announce_down(struct links *links, host_id host, enum link_role role, const char *cause,
                   bool fell_silent)
{
    if (is_line(role))
        links->config.lines->down(links->config.context, host, cause);
    else
        tell_of_end(links, host, role, cause, fell_silent, NULL);
}

void announce_up(struct links *links, const struct link *link)
{
    char storage[ROUTE_TEXT_MAX];
    struct buffer text = buffer_over(storage, sizeof storage);
    struct route route = link_route(link, &text);
    struct subscriber *subscriber;

    LIST_FOREACH (subscriber, &links->subscribers, link)
        subscriber->supplier_up(subscriber, link->session.peer, &route);
}

static struct subscriber *find_subscriber(struct links *links, uint64_t transfer)
{
    struct subscriber *subscriber;

    LIST_FOREACH (subscriber, &links->subscribers, link)
        if (subscriber->transfer == transfer)
            break;
    return subscriber;
}

/* A request may be under way when its transfer ends here. */
bool subscribers_take_request(struct links *links, const struct link *link, struct reader *message)
{
    struct subscriber *subscriber = find_subscriber(links, wire_get_u32(message));

    return link->session.role == ROLE_SUPPLIER &&
           (!subscriber || subscriber->asked(subscriber, link->session.peer, message));
}

void subscribers_give_notices(struct links *links)
{
    struct peer *peer;

    links->notices_due = false;
    LIST_FOREACH (peer, &links->known, entry) {
        if (peer->hung_up)
            tell_of_end(links, peer->id, ROLE_CONSUMER, "hung up", false, peer->hung_up_by);
        if (peer->wanted_again && peer->links[ROLE_CONSUMER])
            announce_up(links, peer->links[ROLE_CONSUMER]);
        peer->hung_up = peer->wanted_again = false;
    }
}

void links_subscribe(struct links *links, struct subscriber *subscriber)
{
    LIST_INSERT_HEAD(&links->subscribers, subscriber, link);
}

void links_unsubscribe(struct links *links, struct subscriber *subscriber, bool idle)
{
    LIST_REMOVE(subscriber, link);
    for (struct link *link = TAILQ_FIRST(&links->all), *next; link && !idle; link = next) {
        next = TAILQ_NEXT(link, entry);
        if (link->state == LINK_UP && !is_line(link->session.role))
            link_drop(links, link, "a transfer ended");
    }
}

void links_connect(struct links *links, host_id supplier)
{
    struct peer *peer = links->by_id[supplier];

    if (peer->links[ROLE_CONSUMER]) {
        peer->wanted_again = links->notices_due = true;
        timer_soon(&links->turn);
    } else {
        attempt_begin(links, peer, ROLE_CONSUMER);
    }
}

void links_call_back(struct links *links, host_id consumer)
{
    attempt_begin(links, links->by_id[consumer], ROLE_SUPPLIER);
}

void links_hang_up(struct links *links, const struct subscriber *caller, host_id supplier)
{
    struct peer *peer = links->by_id[supplier];

    if (peer->links[ROLE_CONSUMER])
        link_close(links, peer->links[ROLE_CONSUMER]);
    attempt_end(peer->attempts[ROLE_CONSUMER]);
    peer->hung_up_by = peer->hung_up ? NULL : caller;
    peer->hung_up = true;
    links->notices_due = true;
    timer_soon(&links->turn);
}

static uint64_t tag_for(const struct subscriber *caller, uint32_t ticket)
{
    return (uint64_t)caller->transfer << 32 | ticket;
}

void subscribers_take_completion(struct links *links, const struct link *link,
                                 const struct pair_event *event)
{
    struct subscriber *subscriber = find_subscriber(links, event->cookie >> 32);
    uint32_t ticket = (uint32_t)event->cookie;

    if (event->kind == PAIR_SENT)
        subscriber->sent(subscriber, link->session.peer, ticket);
    else
        subscriber->received(subscriber, link->session.peer, ticket, event->length);
}

void links_ask(struct links *links, const struct subscriber *caller, host_id supplier,
               struct span message)
{
    uint8_t storage[PAIR_MESSAGE_MAX];
    struct buffer named = buffer_over(storage, sizeof storage);
    struct link *link = links->by_id[supplier]->links[ROLE_CONSUMER];

    wire_put_u32(&named, caller->transfer);
    buffer_append(&named, message.data, message.length);
    if (link)
        link_post(links, link, NOTE_REQUEST, buffer_span(&named));
}

void links_receive(struct links *links, const struct subscriber *caller, host_id supplier,
                   uint32_t ticket, struct slice slice)
{
    struct link *link = links->by_id[supplier]->links[ROLE_CONSUMER];

    if (link)
        pair_receive(link->pair, tag_for(caller, ticket), buffer_for(link->pair, slice));
}

void links_send(struct links *links, const struct subscriber *caller, host_id consumer,
                uint32_t ticket, struct slice slice)
{
    struct link *link = links->by_id[consumer]->links[ROLE_SUPPLIER];

    throttle_send(links, (struct held_send){link, tag_for(caller, ticket), slice});
}
