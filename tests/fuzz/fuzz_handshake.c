/*
 * Without the job's key nothing is accepted. With it, only a call to this host in a known role is.
 */
#include "links/handshake.h"
#include "tests/fuzz/fuzz.h"

enum {
    ACCEPTOR = 1
};

static const struct key job_key = {{1}};

static void try_without_key(struct span message)
{
    struct session acceptor = {.job_key = &job_key, .self = ACCEPTOR};
    struct session dialer = {.job_key = &job_key, .peer = ACCEPTOR};
    struct buffer reply = {0};
    struct error error;

    require(!session_answer(&acceptor, message, &reply, &error) && reply.length == 0);
    require(session_greet(&dialer, &reply, &error));
    require(!session_conclude(&dialer, message, &error));
    require(!acceptor.incoming && !dialer.incoming);
    buffer_free(&reply);
}

/* The input is the greeting's three numbers, and then what follows the handshake. */
static void try_with_key(struct reader input)
{
    struct session acceptor = {.job_key = &job_key, .self = ACCEPTOR};
    struct session dialer = {.job_key = &job_key};
    struct buffer greeting = {0}, answer = {0}, plain = {0};
    struct error error;

    dialer.self = wire_get_u32(&input);
    dialer.peer = wire_get_u32(&input);
    dialer.role = wire_get_u32(&input);
    require(session_greet(&dialer, &greeting, &error));

    bool answered = session_answer(&acceptor, buffer_span(&greeting), &answer, &error);
    require(answered == (dialer.peer == ACCEPTOR && dialer.role < LINK_ROLES));
    if (answered) {
        require(acceptor.peer == dialer.self && acceptor.role == link_role_opposite(dialer.role));
        require(!session_open(&acceptor, wire_get_span(&input, input.left), &plain, &error));
    }
    session_free(&acceptor);
    buffer_free(&greeting);
    buffer_free(&answer);
    buffer_free(&plain);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    try_without_key((struct span){data, size});
    try_with_key(reader_over((struct span){data, size}));
    return 0;
}
