/*
 * One Slurm job step for all nodes, which gives each node a socket on which its bootstrap runs.
 *
 * srun's standard input goes to every task, and one stalled node blocks it, so the channels cannot
 * pass through srun. Each task (slurm_task.sh, slurm_dial.sh) dials the launcher instead, at the
 * address by which its node reaches srun. It prints these lines, to which srun adds its number:
 *
 *     relaycp-task:started NODE
 *     relaycp-task:dialled OWN THEIRS   THEIRS is the challenge that it has read from its socket.
 *     relaycp-task:ended
 *
 * THEIRS tells the launcher which socket is that task's. The launcher sends OWN, which is random
 * too, on that socket, and only then does the task run the bootstrap. So each end of the socket is
 * vouched for by srun's own stream.
 *
 * If srun cannot start one task, it kills all. So no socket is given out until every task has
 * dialled. Otherwise the step is cancelled, and another starts without the nodes that held it up.
 */
#pragma once

#include "base/loop.h"
#include "launch/launch.h"
#include "launch/slurm_job.h"

/* `host` is an index into the list. The calls come from the loop. */
struct slurm_step_events {
    /* Each host gets one of these three calls. */
    void (*connected)(void *context, size_t host, int socket); /* The callee owns `socket`. */
    void (*left_out)(void *context, size_t host);              /* It needs a step of its own. */
    void (*failed)(void *context, size_t host, const struct error *cause);

    /* A host that has connected then gets the lines of its standard error, and NULL at the end. */
    void (*said)(void *context, size_t host, const char *line);

    void (*warned)(void *context, const char *text);
    void *context;
};

/* What these point to must outlive the step. */
struct slurm_step_config {
    struct loop *loop;
    const struct slurm_job *job;
    const struct host *hosts;
    size_t count;
    const char *command; /* The bootstrap's command. */
    const struct launch_options *options;
    struct slurm_step_events events;
};

struct slurm_step;

/* The step starts when the loop runs. */
struct slurm_step *slurm_step_create(const struct slurm_step_config *config, struct error *error);

/* Close the sockets first. Gives the step a moment to end, and then cancels it. Accepts NULL. */
void slurm_step_destroy(struct slurm_step *step);
