#include "links/users.h"

#include <stdio.h>

#include "links/lanes.h"

enum {
    ROUTE_TEXT_MAX = 200
};

void users_link_up(struct links *links, const struct link *link, bool is_new)
{
    const struct transport *transport = link->pair->transport;
    STACK_BUFFER(text, ROUTE_TEXT_MAX);
    struct subscriber *subscriber;

    if (link->accepted)
        buffer_printf(&text, "(called back)");
    else
        transport->ops->describe(&link->address, &text);
    if (link->trials_sent > 0)
        buffer_printf(&text, ", the fastest in a trial");

    struct route route = {transport->ops->kind, transport->name, buffer_text(&text),
                          link->round_trip};
    if (is_new && links->config.linked)
        links->config.linked(links->config.context, link->session.peer, &route);
    if (link->session.role == ROLE_CONSUMER)
        LIST_FOREACH (subscriber, &links->subscribers, link)
            subscriber->supplier_up(subscriber, link->session.peer, &route);
}

void users_link_down(struct links *links, host_id host, enum link_role role, const char *cause,
                     bool fell_silent)
{
    struct subscriber *subscriber;

    if (link_role_is_duplex(role)) {
        links->config.duplex->down(links->config.context, host, cause);
        return;
    }
    LIST_FOREACH (subscriber, &links->subscribers, link) {
        if (role == ROLE_CONSUMER)
            subscriber->supplier_down(subscriber, host, cause, fell_silent);
        else
            subscriber->consumer_down(subscriber, host);
    }
}

void users_drop_link(struct links *links, struct link *link, const char *cause)
{
    host_id host = link->session.peer;
    enum link_role role = link->session.role;
    const struct peer *peer = links->by_id[host];
    bool fell_silent = link->silent_ticks >= TICKS_UNTIL_SILENT && !lanes_has_failed(links, link);
    struct error kept; /* `cause` may belong to the pair, which is about to be closed. */

    link = peer->links[role];
    if (*link->last_break && !fell_silent)
        error_set(&kept, "%s; the link before ended over there with: %s", cause, link->last_break);
    else
        error_set(&kept, "%s", cause);
    if (role == ROLE_SUPPLIER)
        snprintf(links->by_id[host]->last_break, BREAK_TEXT_MAX, "%s", cause);
    link_close(links, link);
    users_link_down(links, host, role, kept.text, fell_silent);
}

void users_cannot_reach(struct links *links, host_id host, enum link_role role)
{
    struct subscriber *subscriber;

    if (link_role_is_duplex(role)) {
        links->config.duplex->unreachable(links->config.context, host);
        return;
    }
    LIST_FOREACH (subscriber, &links->subscribers, link) {
        if (role == ROLE_CONSUMER)
            subscriber->needs_call(subscriber, host);
        else
            subscriber->unreachable(subscriber, host);
    }
}

void users_give_deferred_events(struct links *links)
{
    struct subscriber *subscriber;
    struct peer *peer;

    links->events_deferred = false;
    LIST_FOREACH (peer, &links->known, entry) {
        /* A callback may end the link again, which changes the field. */
        const struct subscriber *except = peer->disconnected_by;

        if (peer->disconnected)
            LIST_FOREACH (subscriber, &links->subscribers, link)
                if (subscriber != except)
                    subscriber->supplier_down(subscriber, peer->id, "hung up", false);
        if (peer->wanted_again && peer->links[ROLE_CONSUMER])
            users_link_up(links, peer->links[ROLE_CONSUMER], false);
        peer->disconnected = peer->wanted_again = false;
    }
}

static struct subscriber *find_subscriber(struct links *links, uint64_t transfer)
{
    struct subscriber *subscriber;

    LIST_FOREACH (subscriber, &links->subscribers, link)
        if (subscriber->transfer == transfer)
            break;
    return subscriber;
}

/* A request for an unknown transfer is ignored: it may have been under way when that ended. */
static bool take_request(struct links *links, const struct link *link, enum message_kind kind,
                         struct reader *message)
{
    struct subscriber *subscriber = find_subscriber(links, wire_get_u32(message));

    if (link->session.role != ROLE_SUPPLIER)
        return false;
    if (subscriber && kind == MESSAGE_ASK &&
        !lanes_record_ask(links, link, users_tag(subscriber, wire_get_u32(message))))
        return false;
    return !subscriber || subscriber->asked(subscriber, link->session.peer, message);
}

bool users_take_message(struct links *links, struct link *link, enum message_kind kind,
                        struct reader *message)
{
    const struct links_config *config = &links->config;

    if (!link_role_is_duplex(link->session.role) && kind == MESSAGE_LANES)
        return lanes_take_request(links, link, message);
    if (!link_role_is_duplex(link->session.role))
        return (kind != MESSAGE_USER && kind != MESSAGE_ASK) ||
               take_request(links, link, kind, message);
    /*
     * A duplex link is announced only with its first message, because the other end may have given
     * up just as this one chose the link.
     */
    if (!link->announced) {
        link->announced = true;
        config->duplex->up(config->context, link->session.peer);
    }
    return kind != MESSAGE_USER ||
           config->duplex->heard(config->context, link->session.peer, message);
}

bool users_take_completion(struct links *links, const struct link *link,
                           const struct pair_event *event)
{
    if (link_role_is_duplex(link->session.role))
        return links->config.duplex->moved(links->config.context, link->session.peer, event);

    struct subscriber *subscriber = find_subscriber(links, event->cookie >> 32);
    uint32_t ticket = (uint32_t)event->cookie;
    lanes_finish(links, link, event->cookie);
    if (event->kind == PAIR_SENT)
        subscriber->sent(subscriber, link->session.peer, ticket);
    else
        subscriber->received(subscriber, link->session.peer, ticket, event->length);
    return true;
}
