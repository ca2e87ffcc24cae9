#include "links/link.h"

#define TICK (50 * MILLISECOND)

void links_set_tick_step(struct links *links, unsigned ticks)
{
    links->tick_step = ticks;
    timer_start(&links->tick, ticks * TICK);
}

struct peer *peer_get(struct links *links, host_id id, struct error *error)
{
    if (id >= links->config.host_count) {
        error_set(error, "there is no host number %u", id);
        return NULL;
    }
    if (!links->by_id[id] && (links->by_id[id] = memory_allocate(1, sizeof(struct peer), error))) {
        links->by_id[id]->id = id;
        LIST_INSERT_HEAD(&links->known, links->by_id[id], entry);
    }
    return links->by_id[id];
}

bool link_is_unproven(const struct link *link)
{
    return link->accepted && link->state < LINK_CANDIDATE;
}

struct link *link_add(struct links *links, struct pair *pair, enum link_state state,
                      struct error *error)
{
    struct link *link = memory_allocate(1, sizeof *link, error);

    if (!link) {
        pair_close(pair);
        return NULL;
    }
    link->pair = pair;
    link->state = state;
    link->accepted = link->connected = state == LINK_ACCEPTED;
    link->session = (struct session){.job_key = &links->config.key, .self = links->config.self};
    pair->owner = link;
    TAILQ_INSERT_TAIL(&links->all, link, entry);
    links->unproven_count += link_is_unproven(link);
    return link;
}

static void leave_attempt(struct link *link)
{
    if (link->attempt)
        LIST_REMOVE(link, attempt_entry);
    link->attempt = NULL;
}

void link_set_up(struct links *links, struct peer *peer, struct link *link)
{
    links->unproven_count -= link_is_unproven(link);
    link->state = LINK_UP;
    pair_trust(link->pair);
    peer->links[link->session.role] = link;
    leave_attempt(link);
}

void link_close(struct links *links, struct link *link)
{
    if (link->state == LINK_UP) {
        links->by_id[link->session.peer]->links[link->session.role] = NULL;
        throttle_forget(links, link);
    }
    leave_attempt(link);
    links->unproven_count -= link_is_unproven(link);
    TAILQ_REMOVE(&links->all, link, entry);
    pair_close(link->pair);
    session_free(&link->session);
    free(link);
    timer_soon(&links->poll);
}

void link_post(struct links *links, struct link *link, enum message_kind kind, struct span head,
               struct span body)
{
    const struct span parts[] = {{&(uint8_t){(uint8_t)kind}, 1}, head, body};
    STACK_BUFFER(sealed, PAIR_MESSAGE_MAX);
    struct error error;

    if (session_seal(&link->session, parts, COUNT_OF(parts), &sealed, &error))
        pair_post(link->pair, buffer_span(&sealed));
    else
        loop_abort(links->poll.loop, &error);
    link->unpinged_ticks = 0;
    timer_soon(&links->poll);
}

void link_ping(struct links *links, struct link *link)
{
    link_post(links, link, MESSAGE_PING, (struct span){0}, (struct span){0});
}
