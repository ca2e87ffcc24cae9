#include "links/links_state.h"

static enum link_role role_towards(const struct peers *peers, host_id host)
{
    return peers->config.self < host ? ROLE_LOWER : ROLE_HIGHER;
}

/* The end that chose waits to hear from the other, which may have given up at that moment. */
bool line_take_note(struct peers *peers, struct link *link, enum note_kind kind,
                    struct reader *message)
{
    const struct peers_config *config = &peers->config;

    if (!link->announced) {
        link->announced = true;
        config->lines->up(config->context, link->session.peer);
    }
    return kind != NOTE_REQUEST ||
           config->lines->heard(config->context, link->session.peer, message);
}

void peers_open_line(struct peers *peers, host_id host)
{
    struct peer *peer = peers->by_id[host];

    if (!peer->links[role_towards(peers, host)])
        attempt_begin(peers, peer, role_towards(peers, host));
}

void peers_close_line(struct peers *peers, host_id host)
{
    struct peer *peer = peers->by_id[host];
    enum link_role role = role_towards(peers, host);

    if (!peer)
        return;
    if (peer->links[role])
        link_close(peers, peer->links[role]);
    attempt_end(peer->attempts[role]);
}

void peers_say(struct peers *peers, host_id host, struct span head, struct span body)
{
    const struct span parts[] = {{&(uint8_t){NOTE_REQUEST}, 1}, head, body};

    link_post_parts(peers, peers->by_id[host]->links[role_towards(peers, host)], parts,
                    COUNT_OF(parts));
}

struct pair *peers_line(struct peers *peers, host_id host)
{
    timer_soon(&peers->turn);
    return peers->by_id[host]->links[role_towards(peers, host)]->pair;
}
