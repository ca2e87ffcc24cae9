/*
 * One login: the process that starts one agent, such as ssh, or one task of a Slurm job step, and
 * the stream of lines from the bootstrap until that agent is ready. Only login_queue.c uses it.
 */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "launch/delivery.h"
#include "launch/jump.h"
#include "launch/login_queue.h"
#include "launch/slurm_job.h"

/* All logins of a job share this. */
struct login_context {
    struct loop *loop;
    struct launch_options options;
    struct remote_shell shell;
    struct ssh_client ssh;
    struct slurm_job slurm;
    struct delivery_context deliveries;
    struct buffer command;     /* What every login runs on its host, unless it is local. */
    char agent_path[PATH_MAX]; /* The program that a local login runs. */
    char *local_folder;        /* The absolute path of --local's folder, or NULL. */
    char *socket_folder;       /* Where the sockets of --control forward are, or NULL. */
    bool may_prompt;           /* Whether ssh may ask for a password at the terminal. */

    /* Gets either the control channel, which the callee then owns, or -1 and a `cause`. */
    void (*ended)(struct login_context *context, size_t index, int channel,
                  const struct error *cause);
};

/* A login in the common step of Slurm (slurm_step.h) has a task in place of a process. */
enum login_task {
    LOGIN_NO_TASK,
    LOGIN_TASK_RUNNING,
    LOGIN_TASK_ENDED,
};

struct login {
    struct login_context *context;
    const struct host *host;
    size_t index;
    pid_t process; /* 0 once the process has been reaped. */
    int wait_status;
    enum login_task task;
    struct watch stdio;      /* A socket to the process's standard input and output. */
    struct watch error_pipe; /* The process's standard error. */
    struct watch listener;   /* Where the agent connects under --control forward. */
    struct timer exit_check; /* Armed while the login waits to learn why it has ended. */
    micros exit_deadline;
    struct buffer line;       /* The line of output that is being read. */
    struct buffer error_text; /* The last few KiB of standard error. */
    struct delivery delivery;
    micros active_at;       /* When the login began, or the bootstrap last reported. */
    unsigned attempts;      /* How often it has been started. */
    struct jump *jump;      /* The jump host that is thought to be on its way, or NULL. */
    struct ssh_trace trace; /* It stays empty unless the login is a pilot or a second attempt. */
    bool handed_over;       /* The control channel belongs to the caller. */
};

/*
 * Starts the process. Set `context`, `host`, `index` and the delivery's `context` first. Unless
 * this fails or the login is stopped, `ended` is called once. A login that has ended with a cause
 * may be started again.
 */
bool login_start(struct login *login, struct error *error);

/* Does the same for a login that has a task. It takes over `socket`, also on failure. */
bool login_start_task(struct login *login, int socket, struct error *error);

/* Takes a line of the task's standard error, or NULL when the task has ended. */
void login_take_task_line(struct login *login, const char *line);

/* For a login that has ended: returns whether a busy server seems to have refused it. */
bool login_was_turned_away(struct login *login);

/* Kills the process, and closes every descriptor that has not been handed over. */
void login_stop(struct login *login);

/* Reaps the process if it has ended. Returns false if it still runs. */
bool login_reap(struct login *login);

/*
 * Call this when the process's output has ended, or later its control channel. The process gets a
 * second to give its reason and to exit. Then `ended` gets the cause, unless the login is stopped.
 */
void login_explain_end(struct login *login);

/* Stops the login, and frees its buffers. */
void login_free(struct login *login);
