/* The calls of links.h that a transfer makes, on links between a consumer and a supplier. */
#include "links/dialling.h"
#include "links/users.h"

void links_subscribe(struct links *links, struct subscriber *subscriber)
{
    LIST_INSERT_HEAD(&links->subscribers, subscriber, link);
}

void links_unsubscribe(struct links *links, struct subscriber *subscriber, bool idle)
{
    LIST_REMOVE(subscriber, link);
    FOR_EACH_SAFE (TAILQ, link, &links->all, entry)
        if (!idle && link->state == LINK_UP && !link_role_is_duplex(link->session.role))
            users_drop_link(links, link, "a transfer ended");
}

void links_connect(struct links *links, host_id supplier)
{
    struct peer *peer = links->by_id[supplier];

    if (peer->links[ROLE_CONSUMER]) {
        peer->wanted_again = links->events_deferred = true;
        timer_soon(&links->poll);
    } else {
        dialling_start(links, peer, ROLE_CONSUMER);
    }
}

void links_call_back(struct links *links, host_id consumer)
{
    dialling_start(links, links->by_id[consumer], ROLE_SUPPLIER);
}

void links_disconnect(struct links *links, const struct subscriber *caller, host_id supplier)
{
    struct peer *peer = links->by_id[supplier];

    dialling_disconnect(links, peer, ROLE_CONSUMER);
    /* If two subscribers end the link before anybody is told, each must hear of the other. */
    peer->disconnected_by = peer->disconnected ? NULL : caller;
    peer->disconnected = true;
    links->events_deferred = true;
    timer_soon(&links->poll);
}

void links_ask(struct links *links, const struct subscriber *caller, host_id supplier,
               struct span message)
{
    STACK_BUFFER(head, sizeof caller->transfer);
    struct link *link = links->by_id[supplier]->links[ROLE_CONSUMER];

    wire_put_u32(&head, caller->transfer);
    if (link)
        link_post(links, link, MESSAGE_USER, buffer_span(&head), message);
}

/* A link may be up before there are any workers, so this waits for the first block. */
static void offload(struct links *links, const struct subscriber *caller, struct link *link,
                    enum pair_direction direction)
{
    const struct transport_ops *ops = link->pair->transport->ops;

    if (!link->offloaded && ops->offload)
        ops->offload(link->pair, direction, caller->workers, &links->poll);
    link->offloaded = true;
}

void links_receive(struct links *links, const struct subscriber *caller, host_id supplier,
                   uint32_t ticket, struct slice slice)
{
    struct link *link = links->by_id[supplier]->links[ROLE_CONSUMER];

    if (!link)
        return;
    offload(links, caller, link, PAIR_RECEIVING);
    pair_receive(link->pair, users_tag(caller, ticket), slice_for_pair(link->pair, slice));
}

void links_send(struct links *links, const struct subscriber *caller, host_id consumer,
                uint32_t ticket, struct slice slice)
{
    struct link *link = links->by_id[consumer]->links[ROLE_SUPPLIER];

    offload(links, caller, link, PAIR_SENDING);
    throttle_send(links, (struct throttled_send){link, users_tag(caller, ticket), slice});
}
