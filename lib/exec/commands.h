/* The commands that a sink runs, with their output passed on in whole lines, a batch at a time. */
#pragma once

#include "base/process.h"
#include "payload/sink.h"

struct command_output {
    struct commands *owner;
    int stream; /* as in struct sink_config */
    int fd;     /* -1 after its end */
    struct watch watch;
    struct buffer pending; /* an unfinished line */
};

struct command_process {
    struct guard session;
    struct command_output outputs[2];
    bool killed;
    micros exited_at;
};

/* All zeros may be killed and freed. */
struct commands {
    const struct sink_config *config;
    const char **arguments;
    struct command_process *children;
    size_t count; /* that have been started, or tried */
    size_t resumptions;
    bool paused;
};

/* Each of up to `capacity` commands gets the request's words. */
bool commands_init(struct commands *commands, const struct sink_config *config, size_t capacity,
                   struct error *error);

/* Starts the next. It sets the arguments and outputs in `spawn`; `held` is for guard_start. */
bool commands_start(struct commands *commands, struct spawn spawn, int held, struct error *error);

/* Reads output: after the commands have been started, and after each batch. */
void commands_resume(struct commands *commands);

/* Whether one has exited, and all its output has been passed on. */
bool commands_ended(struct commands *commands, size_t index, int *wait_status);

void commands_kill(struct commands *commands);
void commands_free(struct commands *commands);
