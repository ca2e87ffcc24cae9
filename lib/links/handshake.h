/*
 * The handshake of a new pair, and the sealing of its messages afterwards. No I/O.
 *
 *   dialer   -> acceptor   both ids, the dialer's role, a challenge, and a proof over these
 *   acceptor -> dialer     its own challenge, and a proof over everything so far
 *
 * Each direction's key comes from the job's key and all of the above, so the first sealed message
 * shows that the dialer is not a recording. Messages are numbered by their nonces.
 */
#pragma once

#include "base/host_id.h"
#include "base/seal.h"

/* What this end is to the other. The roles come in couples, whose first chooses among links. */
enum link_role {
    ROLE_CONSUMER, /* asks go one way on such a link, and blocks the other */
    ROLE_SUPPLIER,
    ROLE_LOWER, /* by id, on a line, where both ends are alike */
    ROLE_HIGHER,
    LINK_ROLES,
};

static inline enum link_role opposite_role(enum link_role role)
{
    return role ^ 1U;
}

enum {
    CHALLENGE_SIZE = 16,
    GREETING_BODY_SIZE = 2 * sizeof(host_id) + sizeof(uint32_t) + CHALLENGE_SIZE,
    HANDSHAKE_MESSAGE_MAX = GREETING_BODY_SIZE + KEY_SIZE,
};

struct session {
    const struct key *job_key;
    host_id self;
    host_id peer;
    enum link_role role;
    uint8_t transcript[GREETING_BODY_SIZE + CHALLENGE_SIZE];
    struct cipher *outgoing; /* both NULL until the handshake is through */
    struct cipher *incoming;
    uint64_t sent;
    uint64_t received;
};

/* The dialer begins, with `job_key`, `self`, `peer` and `role` set. */
bool session_greet(struct session *session, struct buffer *greeting, struct error *error);

/* The acceptor, with `job_key` and `self` set, learns `peer` and `role`. */
bool session_answer(struct session *session, struct span greeting, struct buffer *answer,
                    struct error *error);

bool session_conclude(struct session *session, struct span answer, struct error *error);

bool session_seal(struct session *session, const struct span *parts, size_t part_count,
                  struct buffer *sealed, struct error *error);

/* `message` must have room for `sealed.length` bytes. */
bool session_open(struct session *session, struct span sealed, struct buffer *message,
                  struct error *error);

void session_free(struct session *session);
