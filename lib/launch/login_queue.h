/*
 * Starts an agent on every host, and hands over a byte stream to each for its control channel. The
 * queue limits how many logins are under way at once, holds back those behind a jump host until one
 * has passed it, retries those that a busy server refused, and ends those that make no progress.
 */
#pragma once

#include "base/loop.h"
#include "hosts/host.h"
#include "launch/launch.h"

/*
 * `host` is an index into the list. Each host that is not dropped gets one call of `ready` or
 * `failed`. All calls come from the loop.
 */
struct launch_events {
    void (*ready)(void *context, size_t host, int channel); /* The callee owns `channel`. */
    void (*failed)(void *context, size_t host, const struct error *cause);
    void (*warned)(void *context, const char *text);
    void *context;
};

struct login_queue;

/*
 * Logins begin when the loop runs. This fails, before any host is contacted, if the options cannot
 * work. `hosts` must outlive the queue, and the caller must have blocked SIGPIPE.
 */
struct login_queue *login_queue_create(struct loop *loop, const struct host *hosts, size_t count,
                                       const struct launch_options *options,
                                       const struct launch_events *events, struct error *error);

/* Kills the host's login, or cancels it if it has not begun. No event follows. */
void login_queue_drop(struct login_queue *queue, size_t host);

/*
 * Call this once, when the channel of a host that was ready has closed. Within a second `failed` is
 * called with the reason that the login's process gives, unless the host is dropped.
 */
void login_queue_explain_loss(struct login_queue *queue, size_t host);

/* Gives the processes a moment to end, and then kills them. Accepts NULL. */
void login_queue_destroy(struct login_queue *queue);
