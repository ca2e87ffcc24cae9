/* Shared by agent.c (the launcher's orders) and agent_steps.c (the sink's course). */
#pragma once

#include "base/signals.h"
#include "base/stall.h"
#include "control/control.h"
#include "exec/rendezvous_port.h"
#include "payload/preamble.h"
#include "relay/transfer.h"

/* In those that end in -ING a step runs on a thread, and leads to the next phase. */
enum phase {
    PHASE_NEW,
    PHASE_PREAMBLE,
    PHASE_PREPARING,
    PHASE_BLOCKS,
    PHASE_FINISHING,
    PHASE_STAGED,
    PHASE_COMMITTING,
    PHASE_COMMITTED,
};

struct agent {
    struct loop *loop;
    struct channel channel;
    struct error channel_failure; /* empty unless the channel broke on this side */
    struct signals signals;
    struct timer tick;
    struct wakeup news;

    struct buffer setup_bytes; /* what `setup` points into */
    struct setup setup;
    struct network network;
    struct rendezvous_port rendezvous_port;
    struct links *links;
    struct workers *workers;
    struct sink *sink;
    uint8_t *preamble;
    struct preamble_io io;
    struct transfer *transfer;

    enum phase phase;
    bool shares;          /* another host of the job writes DEST, so this one counts as staged */
    struct buffer mounts; /* below DEST, if it shares that */
    struct buffer shared; /* what came with the order to commit */
    bool end_known;
    struct totals end;
    uint64_t unread;
    micros planned_at;  /* first */
    micros finished_at; /* with the blocks */
    micros step_began_at;
    struct host_stats stats;
    bool outcome_sent;
    bool leaving;
    bool keep_partial;

    struct workers *stepper; /* one thread for the sink's steps, so that relaying goes on */
    struct task step;
    bool step_succeeded;
    struct error step_error;

    micros unheard_for; /* in ticks' time, which a pause of this process is not */
    struct stall_watch disk;
};

/* Makes the sink, in place of one that has not been prepared. */
bool agent_open_sink(struct agent *agent, struct error *error);

/* Has a host that shares DEST write it after all. */
void agent_take_over(struct agent *agent, host_id writer);
void agent_begin_step(struct agent *agent);

/* Call it whenever anything has happened that may let the job go on. */
void agent_advance(void *context);
void agent_watch_disk(struct agent *agent);

/* `failure` is NULL for success. Only the first call counts. */
void agent_send_outcome(struct agent *agent, const struct error *failure);
void agent_fail(void *context, const struct error *cause);

/* A switch that has begun is carried through first. */
void agent_leave(struct agent *agent, bool keep_partial);
