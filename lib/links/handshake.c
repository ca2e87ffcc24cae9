#include "links/handshake.h"

static struct span transcript_so_far(const struct session *session, size_t length)
{
    return (struct span){session->transcript, length};
}

static bool put_proof(const struct session *session, size_t length, struct buffer *message,
                      struct error *error)
{
    struct key proof;

    if (!key_derive(session->job_key, transcript_so_far(session, length), "relaycp proof", &proof,
                    error))
        return false;
    buffer_append(message, proof.bytes, KEY_SIZE);
    return true;
}

/* Adds the body of `message` to the transcript at `start`, and checks the proof after it. */
static bool take_proven(struct session *session, size_t start, size_t length, struct span message,
                        struct error *error)
{
    struct reader reader = reader_over(message);
    struct key given, expected;
    struct buffer writer = buffer_over(expected.bytes, KEY_SIZE);

    wire_get_raw(&reader, session->transcript + start, length);
    wire_get_raw(&reader, given.bytes, KEY_SIZE);
    if (!reader_finished(&reader))
        return FAIL(error, "the other end is not relaycp");
    if (!put_proof(session, start + length, &writer, error))
        return false;
    return key_equal(&given, &expected) || FAIL(error, "the other end is not of this job");
}

static bool derive_ciphers(struct session *session, struct error *error)
{
    static const char *const purposes[LINK_ROLES] = {"relaycp consumer", "relaycp supplier",
                                                     "relaycp lower", "relaycp higher"};
    struct span transcript = transcript_so_far(session, sizeof session->transcript);

    session->outgoing = cipher_create(session->job_key, transcript, purposes[session->role], error);
    if (session->outgoing)
        session->incoming = cipher_create(session->job_key, transcript,
                                          purposes[link_role_opposite(session->role)], error);
    return session->incoming != NULL;
}

bool session_greet(struct session *session, struct buffer *greeting, struct error *error)
{
    struct buffer body = buffer_over(session->transcript, GREETING_BODY_SIZE);

    wire_put_u32(&body, session->self);
    wire_put_u32(&body, session->peer);
    wire_put_u32(&body, session->role);
    wire_put_u32(&body, session->lane);
    if (!seal_random(body.data + body.length, CHALLENGE_SIZE, error))
        return false;
    buffer_append(greeting, session->transcript, GREETING_BODY_SIZE);
    return put_proof(session, GREETING_BODY_SIZE, greeting, error);
}

bool session_answer(struct session *session, struct span greeting, struct buffer *answer,
                    struct error *error)
{
    uint8_t *challenge = session->transcript + GREETING_BODY_SIZE;

    if (!take_proven(session, 0, GREETING_BODY_SIZE, greeting, error))
        return false;

    struct reader body = reader_over(transcript_so_far(session, GREETING_BODY_SIZE));
    session->peer = wire_get_u32(&body);
    if (wire_get_u32(&body) != session->self)
        return FAIL(error, "the call was meant for another host");
    session->role = link_role_opposite(wire_get_bounded(&body, 0, LINK_ROLES - 1));
    session->lane = wire_get_u32(&body);
    if (body.failed)
        return FAIL(error, "the caller has an unknown role");
    if (!seal_random(challenge, CHALLENGE_SIZE, error))
        return false;
    buffer_append(answer, challenge, CHALLENGE_SIZE);
    return put_proof(session, sizeof session->transcript, answer, error) &&
           derive_ciphers(session, error);
}

bool session_conclude(struct session *session, struct span answer, struct error *error)
{
    return take_proven(session, GREETING_BODY_SIZE, CHALLENGE_SIZE, answer, error) &&
           derive_ciphers(session, error);
}

bool session_seal(struct session *session, const struct span *parts, size_t part_count,
                  struct buffer *sealed, struct error *error)
{
    if (!session->is_private || session->sent == 0)
        return cipher_seal(session->outgoing, session->sent++, (struct span){0}, parts, part_count,
                           sealed, error);
    for (size_t i = 0; i < part_count; i++)
        buffer_append(sealed, parts[i].data, parts[i].length);
    return !sealed->failed || FAIL(error, "a message is too long");
}

bool session_open(struct session *session, struct span sealed, struct buffer *message,
                  struct error *error)
{
    if (session->is_private && session->received > 0) {
        buffer_append(message, sealed.data, sealed.length);
        return !message->failed || FAIL(error, "a message is too long");
    }

    uint8_t *plain = buffer_reserve(message, sealed.length);

    if (!plain ||
        !cipher_open(session->incoming, session->received++, (struct span){0}, sealed, plain))
        return FAIL(error, "a message was damaged");
    message->length += sealed.length - SEAL_TAG_SIZE;
    return true;
}

void session_free(struct session *session)
{
    cipher_destroy(session->outgoing);
    cipher_destroy(session->incoming);
}
