/* One process that starts one agent, and the talk with it until the agent is ready. */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "launch/loader.h"
#include "launch/login_queue.h"
#include "launch/ssh.h"

/* What all logins of a job share. */
struct login_context {
    struct loop *loop;
    struct launch_options options;
    struct remote_shell shell;
    struct agent_image image;
    char agent_path[PATH_MAX];
    char *local_folder;  /* absolute */
    char *socket_folder; /* with CONTROL_FORWARD */
    bool may_prompt;
    size_t loader_size;                     /* 0 if each host gets the agent from here */
    size_t unsettled;                       /* logins that may yet come to need a loader */
    char last_contact[LOADER_LINE_MAX - 8]; /* of the last loader in the chain */

    /* `channel` is -1 if there is a `cause`. */
    void (*ended)(struct login_context *context, size_t index, int channel,
                  const struct error *cause);
};

struct login {
    struct login_context *context;
    const struct host *host;
    size_t index;
    pid_t process; /* 0 once it has been reaped */
    int wait_status;
    struct watch talk;       /* its standard input and output */
    struct watch complaint;  /* its standard error */
    struct watch listener;   /* with CONTROL_FORWARD */
    struct timer exit_check; /* armed while an end waits to be explained */
    micros exit_deadline;
    struct buffer heard;
    struct buffer complaints; /* the last few */
    struct span upload;       /* what is left to send */
    micros active_at;
    bool logged_in;
    bool settled;
    bool running_agent; /* the bootstrap has handed over */
    bool agent_spoke;
    bool handed_over; /* the channel is the caller's */
};

/* Set `context`, `host` and `index` first. Leads to one `ended`, unless it fails or is stopped. */
bool login_start(struct login *login, struct error *error);

/* Kills the process, and closes all. */
void login_stop(struct login *login);

/* Reaps the process if it has ended. False if it still runs. */
bool login_reap(struct login *login);

/*
 * Call it when the process's output has ended, or later its channel. Leads to an `ended` with the
 * cause, unless it is stopped. The process first gets some time to complain and to exit.
 */
void login_explain_end(struct login *login);

void login_free(struct login *login);
