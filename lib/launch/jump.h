/*
 * The jump hosts that a job's logins pass through, as ssh's own settings name them.
 *
 * From OpenSSH 9.8 on, sshd shuts out an address after a few failed logins. So only one login, the
 * pilot, goes through a jump host at first. If the jump host refuses it, no other is tried.
 */
#pragma once

#include "base/format.h"
#include "launch/ssh.h"

enum jump_state {
    JUMP_UNTRIED,
    JUMP_ON_TRIAL, /* The pilot is under way, and other logins wait. */
    JUMP_OPEN,
    JUMP_REFUSED,
};

struct jump {
    char *route; /* The ProxyJump or ProxyCommand, which tells one jump from another. */
    struct phrase name;
    enum jump_state state;
    struct error refusal; /* Why the state is JUMP_REFUSED. */
};

enum {
    JUMPS_SAMPLES_MAX = 16
};

/* All zeros is an empty set. */
struct jumps {
    ARRAY(struct jump *) known;
    struct phrase samples[JUMPS_SAMPLES_MAX]; /* The kinds of name that ssh was asked about. */
    size_t sample_count;
    bool is_blind; /* ssh has failed to tell its settings, and is asked no more. */
};

/*
 * Sets `jump` to the host's jump, which the set owns, or to NULL if none is known. Asking ssh takes
 * some milliseconds. So until a jump has been found, one host stands for all whose names differ
 * only in their digits. This fails only if memory runs out.
 */
bool jumps_find(struct jumps *jumps, struct ssh_client *client, const struct host *host,
                struct jump **jump, struct error *error);

void jumps_free(struct jumps *jumps);
