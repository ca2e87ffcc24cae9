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
    char *verbose_proxy; /* For a ProxyCommand: the same with a verbose ssh. Otherwise NULL. */
    enum jump_state state;
    const struct host *pilot;
    struct error refusal; /* Why the state is JUMP_REFUSED. */
};

enum {
    JUMPS_SAMPLES_MAX = 16
};

/* All zeros is an empty set. */
struct jumps {
    ARRAY(struct jump *) known;
    struct {
        struct phrase kind; /* The name of a host that ssh was asked about, without its digits. */
        struct jump *jump;
    } samples[JUMPS_SAMPLES_MAX];
    size_t sample_count;
    bool is_blind; /* ssh has hung when it was asked, and is asked no more. */
};

/*
 * Asks ssh for the host's jump. Sets `jump` to it, which the set owns, or to NULL if none is known.
 * It blocks, mostly for some milliseconds, and fails only if memory runs out.
 */
bool jumps_look_up(struct jumps *jumps, const struct ssh_client *client, const struct host *host,
                   struct jump **jump, struct error *error);

/* Does the same, but lets one host stand for all whose names differ only in their digits. */
bool jumps_guess(struct jumps *jumps, const struct ssh_client *client, const struct host *host,
                 struct jump **jump, struct error *error);

void jumps_free(struct jumps *jumps);

/* The rest accept NULL for `jump`, which lets every host through. */

/* Returns whether the host must wait for the pilot. The first host to ask becomes the pilot. */
bool jump_holds_back(struct jump *jump, const struct host *host);

bool jump_has_pilot(const struct jump *jump, const struct host *host);

/* Returns why the jump host has refused the pilot, or NULL if it has not. */
const struct error *jump_refusal(const struct jump *jump);

/* Each records how the trial has ended, if `host` is the pilot. */
void jump_open(struct jump *jump, const struct host *host);
void jump_close(struct jump *jump, const struct host *host, const struct error *refusal);
