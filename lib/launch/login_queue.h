/* Starts an agent on every host, and hands over a byte stream to each. */
#pragma once

#include "base/loop.h"
#include "hosts/host.h"
#include "transport/pair.h"

enum control_form {
    CONTROL_STDIO,
    CONTROL_FORWARD,
};

enum launch_way {
    LAUNCH_AUTO,
    LAUNCH_SSH,
    LAUNCH_SLURM,
    LAUNCH_LOCAL, /* follows from `local_folder` */
};

struct launch_options {
    enum launch_way way;
    const char *remote_shell; /* NULL for ssh */
    const char *user;
    const char *agent_path;   /* NULL for this program */
    const char *local_folder; /* if not NULL, the agents run on this machine */
    enum control_form control;
    micros timeout;
    const struct transport_options *listening; /* where hosts may listen; NULL if nowhere */
};

/* Hosts are known by their index. Each gets one of these calls, from the loop, unless dropped. */
struct launch_events {
    void (*ready)(void *context, size_t host, int channel); /* the callee owns `channel` */
    void (*failed)(void *context, size_t host, const struct error *cause);
    void *context;
};

struct login_queue;

/* Fails, before any host is contacted, if the options cannot work. */
struct login_queue *login_queue_create(struct loop *loop, const struct host *hosts, size_t count,
                                       const struct launch_options *options,
                                       const struct launch_events *events, struct error *error);

/* Ends the host's login by force, or cancels it. */
void login_queue_drop(struct login_queue *queue, size_t host);

/*
 * Call it once, when the channel of a host that was ready has closed. Leads to `failed`, with what
 * the login's process has to say of it, within a second and unless the host is dropped.
 */
void login_queue_explain_loss(struct login_queue *queue, size_t host);

/* Gives the processes a moment to end, then kills them. None is left afterwards. */
void login_queue_destroy(struct login_queue *queue);
