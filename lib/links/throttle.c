#include <string.h>

#include "links/link.h"

/* Time that was lost, for example to a late timer, is made up for only this far. */
#define CATCH_UP_MAX (20 * MILLISECOND)

static void send_now(struct links *links, const struct throttled_send *send)
{
    struct pair *pair = send->link->pair;

    pair_send(pair, send->tag, slice_for_pair(pair, send->slice), send->tag);
    send->link->unpinged_ticks = 0;
    timer_soon(&links->poll);
}

static void release(void *context)
{
    struct links *links = context;
    struct throttle *throttle = &links->throttle;
    struct throttled_send *held = throttle->held.items;
    micros now = clock_now();
    size_t sent = 0;

    for (; sent < throttle->held.count && throttle->free_at <= now; sent++) {
        throttle->free_at = MAX(throttle->free_at, now - CATCH_UP_MAX) +
                            (micros)(held[sent].slice.length * SECOND / links->config.send_limit);
        send_now(links, &held[sent]);
    }
    throttle->held.count -= sent;
    if (throttle->held.count == 0)
        return;
    memmove(held, held + sent, throttle->held.count * sizeof *held);
    timer_start(&throttle->timer, throttle->free_at - now);
}

void throttle_init(struct links *links, struct loop *loop)
{
    timer_init(&links->throttle.timer, loop, release, links);
}

void throttle_send(struct links *links, struct throttled_send send)
{
    struct error error;

    if (links->config.send_limit == 0)
        send_now(links, &send);
    else if (ARRAY_PUSH(&links->throttle.held, send, &error))
        release(links);
    else
        loop_abort(links->poll.loop, &error);
}

void throttle_forget(struct links *links, const struct link *link)
{
    struct throttle *throttle = &links->throttle;
    size_t kept = 0;

    for (size_t i = 0; i < throttle->held.count; i++)
        if (throttle->held.items[i].link != link)
            throttle->held.items[kept++] = throttle->held.items[i];
    throttle->held.count = kept;
}
