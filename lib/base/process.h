/* Child processes that cannot outlive their parent. */
#pragma once

#include <sys/types.h>

#include "base/format.h"
#include "base/wire.h"

enum process_group {
    GROUP_SHARED,  /* The child stays in the parent's group, and may use the terminal. */
    GROUP_SESSION, /* The child leads a new session, which has no terminal. */
};

struct spawn {
    const char *const *arguments; /* They end with NULL. The first is looked up in PATH. */
    /*
     * NAME=VALUE sets a variable, and NAME unsets it. Of several settings for one name, the first
     * counts. It may be NULL.
     */
    const char *const *settings;
    int streams[3]; /* Standard input, output and error. -1 keeps the parent's. */
    enum process_group group;
    int orphan_signal;   /* What the child gets when the calling thread ends, or 0. */
    const char *program; /* The file to run, or NULL for the first argument. */
};

/* Returns the child's id, or -1 if the program cannot be run. The child has no signal blocked. */
pid_t process_spawn(const struct spawn *spawn, struct error *error);

/* Returns the value that a child with these settings would have for a variable, or NULL. */
const char *process_read_setting(const char *const *settings, const char *name);

/* Looks for a program in `folders`, a value of PATH, as the shell would. Overwrites `path`. */
bool process_find_program(const char *name, const char *folders, struct buffer *path);

/* Returns the effective user id, without a system call each time. */
uid_t process_user(void);

/* Gives "exited with status 3" or "was killed by signal 9 (Killed)". */
struct phrase process_describe_status(int status);

/* Returns the status as a shell would give it, which is 128+N after signal N. */
int process_shell_status(int wait_status);

/*
 * A child and its whole session, which are killed when this process ends, even by SIGKILL. A second
 * child, the guard (guard.sh), does that when its socket to this process closes.
 */
struct guard {
    pid_t leader; /* The session's first process, or 0 if none was started. */
    pid_t shell;  /* The process that runs guard.sh. */
    int socket;
};

/*
 * Spawns the leader and its guard. Unless `held` is -1, the guard keeps that descriptor open until
 * guard_release. If it is the writing end of the leader's input, the leader is then killed before
 * it can take this process's death for the end of its input.
 */
bool guard_start(struct guard *guard, struct spawn spawn, int held, struct error *error);
bool guard_release(struct guard *guard, struct error *error);

/* Gives the leader's wait status. Returns false if it still runs or, with `wait`, on an error. */
bool guard_status(const struct guard *guard, bool wait, int *status);

/* Sends SIGKILL to every process of the session. */
void guard_kill(const struct guard *guard);

/* Kills and reaps what is left. It may be called twice, and on a guard that is all zeros. */
void guard_end(struct guard *guard);
