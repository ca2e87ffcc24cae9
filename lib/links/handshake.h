/*
 * The handshake of a new pair, and the sealing of its messages afterwards. It does no I/O.
 *
 *   greeting, from the dialer   both ids, its role, the lane, a challenge, and a proof over these
 *   answer, from the acceptor   its own challenge, and a proof over everything so far
 *
 * Each direction's key comes from the job's key and both messages, so the first sealed message
 * shows that the dialer is not a recording. A message's nonce is its number in its direction.
 */
#pragma once

#include "base/host_id.h"
#include "base/seal.h"

/*
 * What this end is to the other. The roles come in twos, and the first of each two chooses which
 * connection becomes the link. The values are fixed, because they travel in greetings.
 */
enum link_role {
    ROLE_CONSUMER, /* This end sends asks, and receives blocks. */
    ROLE_SUPPLIER,
    ROLE_LOWER, /* This end of a duplex link has the lower id. */
    ROLE_HIGHER,
    LINK_ROLES,
};

static inline enum link_role link_role_opposite(enum link_role role)
{
    return role ^ 1U;
}

static inline bool link_role_is_duplex(enum link_role role)
{
    return role >= ROLE_LOWER;
}

static inline bool link_role_chooses(enum link_role role)
{
    return role == ROLE_CONSUMER || role == ROLE_LOWER;
}

enum {
    CHALLENGE_SIZE = 16,
    GREETING_BODY_SIZE = 2 * sizeof(host_id) + 2 * sizeof(uint32_t) + CHALLENGE_SIZE,
    HANDSHAKE_MESSAGE_MAX = GREETING_BODY_SIZE + KEY_SIZE,
};

struct session {
    const struct key *job_key;
    host_id self;
    host_id peer;
    enum link_role role;
    uint32_t lane; /* It is 0 for the first link in this role. See lanes.h. */
    /* Nobody else can read or write the pair, so only the first message each way is sealed. */
    bool is_private;
    uint8_t transcript[GREETING_BODY_SIZE + CHALLENGE_SIZE];
    struct cipher *outgoing; /* Both ciphers are NULL until the handshake has succeeded. */
    struct cipher *incoming;
    uint64_t sent;
    uint64_t received;
};

/* The dialer makes the greeting. It must have set `job_key`, `self`, `peer`, `role` and `lane`. */
bool session_greet(struct session *session, struct buffer *greeting, struct error *error);

/*
 * The acceptor checks the greeting, learns `peer`, `role` and `lane`, and makes the answer. It must
 * have set `job_key` and `self`.
 */
bool session_answer(struct session *session, struct span greeting, struct buffer *answer,
                    struct error *error);

/* The dialer checks the answer. */
bool session_conclude(struct session *session, struct span answer, struct error *error);

/* Appends the parts to `sealed` as one message. */
bool session_seal(struct session *session, const struct span *parts, size_t part_count,
                  struct buffer *sealed, struct error *error);

/* Appends the plain text to `message`, which must have room for `sealed.length` bytes. */
bool session_open(struct session *session, struct span sealed, struct buffer *message,
                  struct error *error);

void session_free(struct session *session);
