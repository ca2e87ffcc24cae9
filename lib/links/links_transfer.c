/* The calls of links.h that a transfer makes, on links between a consumer and a supplier. */
#include "links/dialling.h"
#include "links/lanes.h"
#include "links/users.h"

void links_subscribe(struct links *links, struct subscriber *subscriber)
{
    links->workers = subscriber->workers;
    LIST_INSERT_HEAD(&links->subscribers, subscriber, link);
}

void links_unsubscribe(struct links *links, struct subscriber *subscriber, bool idle)
{
    const struct peer *peer;

    LIST_REMOVE(subscriber, link);
    if (idle)
        return;
    LIST_FOREACH (peer, &links->known, entry)
        for (enum link_role role = ROLE_CONSUMER; role <= ROLE_SUPPLIER; role++)
            if (peer->links[role])
                users_drop_link(links, peer->links[role], "a transfer ended");
}

bool links_shares_memory_with(const struct links *links, host_id consumer)
{
    return link_transport_kind(links->by_id[consumer]->links[ROLE_SUPPLIER]) == TRANSPORT_SHM;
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

void links_set_lanes(struct links *links, host_id supplier, uint32_t count)
{
    struct peer *peer = links->by_id[supplier];

    if (peer && peer->links[ROLE_CONSUMER])
        lanes_want(links, peer, count);
}

void links_tell(struct links *links, const struct subscriber *caller, host_id supplier,
                struct span message)
{
    STACK_BUFFER(head, sizeof caller->transfer);
    struct link *link = links->by_id[supplier]->links[ROLE_CONSUMER];

    wire_put_u32(&head, caller->transfer);
    if (link)
        link_post(links, link, MESSAGE_USER, buffer_span(&head), message);
}

void links_ask(struct links *links, const struct subscriber *caller, host_id supplier,
               uint32_t ticket, struct slice slice, struct span message)
{
    STACK_BUFFER(head, sizeof caller->transfer + sizeof ticket);
    struct link *first = links->by_id[supplier]->links[ROLE_CONSUMER];
    uint64_t tag = users_tag(caller, ticket);

    if (!first)
        return;

    struct link *link = lanes_choose(links, first, tag);
    link_offload(links, link);
    pair_receive(link->pair, tag, slice_for_pair(link->pair, slice));
    wire_put_u32(&head, caller->transfer);
    wire_put_u32(&head, ticket);
    link_post(links, link, MESSAGE_ASK, buffer_span(&head), message);
}

void links_send(struct links *links, const struct subscriber *caller, host_id consumer,
                uint32_t ticket, struct slice slice)
{
    lanes_send(links, links->by_id[consumer]->links[ROLE_SUPPLIER], users_tag(caller, ticket),
               slice);
}
