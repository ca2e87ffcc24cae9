/* Holds sends back, so that all links together keep to the limit. */
#include <string.h>

#include "links/links_state.h"

/* Time that was lost, as to a late wake-up, is made up for only this far. */
#define CATCH_UP_MAX (20 * MILLISECOND)

static void send_now(struct peers *peers, const struct held_send *send)
{
    struct pair *pair = send->link->pair;

    pair_send(pair, send->tag, buffer_for(pair, send->slice), send->tag);
    send->link->unpinged_ticks = 0;
    timer_soon(&peers->turn);
}

static void release(void *context)
{
    struct peers *peers = context;
    struct throttle *throttle = &peers->throttle;
    struct held_send *held = throttle->held.items;
    micros now = clock_now();
    size_t sent = 0;

    for (; sent < throttle->held.count && throttle->free_at <= now; sent++) {
        throttle->free_at = MAX(throttle->free_at, now - CATCH_UP_MAX) +
                            (micros)(held[sent].slice.length * SECOND / peers->config.send_limit);
        send_now(peers, &held[sent]);
    }
    throttle->held.count -= sent;
    if (throttle->held.count == 0)
        return;
    memmove(held, held + sent, throttle->held.count * sizeof *held);
    timer_start(&throttle->timer, throttle->free_at - now);
}

void throttle_init(struct peers *peers, struct loop *loop)
{
    timer_init(&peers->throttle.timer, loop, release, peers);
}

void throttle_send(struct peers *peers, struct held_send send)
{
    struct error error;

    if (peers->config.send_limit == 0)
        send_now(peers, &send);
    else if (ARRAY_PUSH(&peers->throttle.held, send, &error))
        release(peers);
    else
        loop_abort(peers->turn.loop, &error);
}

void throttle_forget(struct peers *peers, const struct link *link)
{
    struct throttle *throttle = &peers->throttle;
    size_t kept = 0;

    for (size_t i = 0; i < throttle->held.count; i++)
        if (throttle->held.items[i].link != link)
            throttle->held.items[kept++] = throttle->held.items[i];
    throttle->held.count = kept;
}
