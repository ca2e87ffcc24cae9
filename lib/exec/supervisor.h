/*
 * Starts and watches the processes that a sink runs, and passes their output on in whole lines.
 * After each batch of lines it reads no more until supervisor_resume, so a slow launcher holds the
 * processes back.
 */
#pragma once

#include "base/process.h"
#include "payload/sink.h"

struct supervised_output {
    struct supervisor *owner;
    int stream; /* The number that the `output` of struct sink_config gets. */
    int fd;     /* It is -1 once the output has ended. */
    struct watch watch;
    struct buffer pending; /* The start of a line whose end has yet to come. */
};

struct supervised_process {
    struct guard session;
    struct supervised_output outputs[2]; /* Standard output and standard error. */
    bool killed;                         /* What it left running has been killed. */
    micros exited_at;                    /* When its exit was first seen, or 0. */
};

/* A supervisor that is all zeros may be killed and freed. */
struct supervisor {
    const struct sink_config *config;
    const char **arguments;
    struct supervised_process *children;
    size_t count;       /* The number of children that have been started, or tried. */
    size_t resumptions; /* It rotates the output that is read first. */
    bool paused;        /* A batch has been passed on, and no output is being read. */
};

/*
 * Makes room for `capacity` children, each of which will run the request's words. Free the
 * supervisor even if this fails.
 */
bool supervisor_init(struct supervisor *self, const struct sink_config *config, size_t capacity,
                     struct error *error);

/*
 * Starts the next child, supplying the arguments and outputs of `spawn`. `held` goes to
 * guard_start.
 */
bool supervisor_start(struct supervisor *self, struct spawn spawn, int held, struct error *error);

/* Goes on reading output. Call it after starting the children, and after each batch. */
void supervisor_resume(struct supervisor *self);

/*
 * Returns whether the child has exited and all its output has been passed on. Call it repeatedly,
 * since it also kills what the child left running if that keeps the output open.
 */
bool supervisor_has_ended(struct supervisor *self, size_t index, int *wait_status);

void supervisor_kill(struct supervisor *self);
void supervisor_free(struct supervisor *self);
