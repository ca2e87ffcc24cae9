/* Child processes that cannot outlive their parent. */
#pragma once

#include <sys/types.h>

#include "base/format.h"

enum process_group {
    GROUP_SHARED,  /* stays with the parent, and so may use the terminal */
    GROUP_SESSION, /* leads a session with no terminal */
};

struct spawn {
    const char *const *arguments; /* the first is looked up in PATH */
    const char *const *settings;  /* NAME=VALUE sets and NAME unsets a variable; may be NULL */
    int streams[3];               /* standard input, output and error; -1 keeps the parent's */
    enum process_group group;
    int orphan_signal;   /* what the child gets when the calling thread ends */
    const char *program; /* the file to run, if not the first argument */
};

/* Returns the child's id, or -1. It starts with default signal handling. */
pid_t process_spawn(const struct spawn *spawn, struct error *error);

/* The effective user id, without a system call each time. */
uid_t process_user(void);

/* "exited with status 3", "was killed by signal 9 (Killed)" */
struct phrase process_describe_status(int status);

/* The status as a shell would give it: 128+N after signal N. */
int process_shell_status(int wait_status);

/*
 * A session that is killed as a whole when this process ends, even by SIGKILL. A small shell does
 * that when its line to this process closes.
 */
struct guard {
    pid_t leader; /* 0 if there is none */
    pid_t guard;
    int line;
};

/*
 * Spawns the leader. The guard keeps `held` open, if it is not -1, so that a reader at its other
 * end is killed before it can see the end of its input.
 */
bool guard_start(struct guard *session, struct spawn spawn, int held, struct error *error);
bool guard_release(struct guard *session, struct error *error);

/* Gives the leader's wait status. False if it still runs, which with `wait` means an error. */
bool guard_status(const struct guard *session, bool wait, int *status);

void guard_kill(const struct guard *session);

/* Kills and reaps what is left. */
void guard_end(struct guard *session);
