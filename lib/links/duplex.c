/* The calls of links.h that open, close and use a duplex link. */
#include "links/dialling.h"

static enum link_role role_towards(const struct links *links, host_id host)
{
    return links->config.self < host ? ROLE_LOWER : ROLE_HIGHER;
}

void duplex_open(struct links *links, host_id host)
{
    struct peer *peer = links->by_id[host];

    if (!peer->links[role_towards(links, host)])
        dialling_start(links, peer, role_towards(links, host));
}

void duplex_close(struct links *links, host_id host)
{
    if (links->by_id[host])
        dialling_disconnect(links, links->by_id[host], role_towards(links, host));
}

void duplex_send(struct links *links, host_id host, struct span head, struct span body)
{
    link_post(links, links->by_id[host]->links[role_towards(links, host)], MESSAGE_USER, head,
              body);
}

struct pair *duplex_pair(struct links *links, host_id host)
{
    /* The caller is about to give the pair work. */
    timer_soon(&links->poll);
    return links->by_id[host]->links[role_towards(links, host)]->pair;
}
