/*
 * The port at which the tasks of a step dial the launcher. Anybody may connect to it. Each caller
 * is sent a line with a random challenge, and nothing is ever read from it here. Only a task can
 * repeat its challenge through srun, and so claim its socket.
 */
#pragma once

#include "base/format.h"
#include "base/loop.h"

struct slurm_caller {
    int socket; /* -1 if the place is free. */
    struct phrase challenge;
};

/* All zeros is a closed listener. */
struct slurm_listener {
    struct watch watch;
    uint16_t port;
    struct slurm_caller *callers; /* A ring, in which a new caller pushes out the oldest. */
    size_t capacity;
    size_t next;
};

/*
 * Listens on all addresses, at the first free port from `lowest` to `highest`, or at any if both
 * are 0. If every port is taken, the error's code is EADDRINUSE.
 */
bool slurm_listener_open(struct slurm_listener *listener, struct loop *loop, uint16_t lowest,
                         uint16_t highest, size_t tasks, struct error *error);

/* Returns the socket that was sent `challenge`, which the caller then owns, or -1. */
int slurm_listener_claim(struct slurm_listener *listener, const char *challenge);

/* Also closes the sockets that nobody has claimed. It may be called twice. */
void slurm_listener_close(struct slurm_listener *listener);
