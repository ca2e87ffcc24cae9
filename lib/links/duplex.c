#include "links/links_state.h"

static enum link_role role_towards(const struct links *links, host_id host)
{
    return links->config.self < host ? ROLE_LOWER : ROLE_HIGHER;
}

/* The end that chose waits to hear from the other, which may have given up at that moment. */
bool line_take_note(struct links *links, struct link *link, enum note_kind kind,
                    struct reader *message)
{
    const struct links_config *config = &links->config;

    if (!link->announced) {
        link->announced = true;
        config->lines->up(config->context, link->session.peer);
    }
    return kind != NOTE_REQUEST ||
           config->lines->heard(config->context, link->session.peer, message);
}

void links_open_line(struct links *links, host_id host)
{
    struct peer *peer = links->by_id[host];

    if (!peer->links[role_towards(links, host)])
        attempt_begin(links, peer, role_towards(links, host));
}

void links_close_line(struct links *links, host_id host)
{
    struct peer *peer = links->by_id[host];
    enum link_role role = role_towards(links, host);

    if (!peer)
        return;
    if (peer->links[role])
        link_close(links, peer->links[role]);
    attempt_end(peer->attempts[role]);
}

void links_say(struct links *links, host_id host, struct span head, struct span body)
{
    const struct span parts[] = {{&(uint8_t){NOTE_REQUEST}, 1}, head, body};

    link_post_parts(links, links->by_id[host]->links[role_towards(links, host)], parts,
                    COUNT_OF(parts));
}

struct pair *links_line(struct links *links, host_id host)
{
    timer_soon(&links->turn);
    return links->by_id[host]->links[role_towards(links, host)]->pair;
}
