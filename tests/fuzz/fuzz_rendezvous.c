/*
 * Whatever is said while the ranks join, a rank gets either a cause, or a record for every rank,
 * and later hears only of ranks that exist. The fuzzer stands in for the links and the loop.
 *
 * The input is a byte that picks rank 0 or rank 1, and then steps. A step is a byte that names the
 * other end and may break its link, and otherwise a packet's length and its bytes. The byte also
 * says whether the step comes so soon after the last that a poll of the links would find it.
 */
#include <unistd.h>

#include "api/join/rendezvous.h"
#include "tests/faults/wrap.h"
#include "tests/fuzz/fuzz.h"

enum {
    RANKS = 3,
    AT_ONCE = 0x40,
    BREAK_LINK = 0x80,
};

static struct links_config library;
static struct reader input;
static bool up[RANKS], quitting;

static void take_down(host_id rank)
{
    up[rank] = false;
    library.duplex->down(library.context, rank, "the link broke");
}

/* A link that is down comes up first, which is a step of its own. */
static void take_step(void)
{
    uint8_t choice = wire_get_u8(&input);
    host_id rank = library.self == 0 ? 1 + choice % (RANKS - 1) : 0;

    if (choice & BREAK_LINK) {
        take_down(rank);
    } else if (!up[rank]) {
        up[rank] = true;
        library.duplex->up(library.context, rank);
    } else {
        struct reader packet = reader_over(wire_get_span(&input, wire_get_u8(&input)));

        if (!library.duplex->heard(library.context, rank, &packet))
            take_down(rank);
    }
}

WRAP(bool, loop_run, struct loop *loop, struct error *error)
{
    while (!quitting && input.left > 0)
        take_step();

    bool quit = quitting;
    quitting = false;
    return quit || FAIL(error, "the input has ended");
}

WRAP(void, loop_quit, struct loop *loop)
{
    quitting = true;
}

WRAP(void, links_poll, struct links *links)
{
    while (input.left > 0 && *input.at & AT_ONCE)
        take_step();
}

WRAP(int, usleep, useconds_t span)
{
    return 0;
}

WRAP(bool, network_open, struct network *network, const struct network_options *options,
     const struct tunnel_carrier *carrier, struct error *error)
{
    return true;
}

WRAP(bool, meeting_point_open, const struct settings *settings, struct network *network,
     struct meeting_point *point, struct error *error)
{
    *point = (struct meeting_point){0};
    return true;
}

WRAP(bool, meeting_point_find, const struct settings *settings, struct meeting_point *point,
     struct error *error)
{
    *point = (struct meeting_point){0};
    return true;
}

WRAP(struct links *, links_create, struct loop *loop, const struct links_config *config,
     struct error *error)
{
    library = *config;
    memset(up, 0, sizeof up);
    return REAL(links_create)(loop, config, error);
}

WRAP(void, duplex_send, struct links *links, host_id host, struct span head, struct span body)
{
    require(host < RANKS && up[host] && head.length + body.length <= LINK_MESSAGE_MAX);
}

static void on_call_wanted(void *context, int rank)
{
    require(rank >= 0 && rank < RANKS);
}

static void on_gone(void *context, int rank, bool left, const char *cause)
{
    require(rank >= 0 && rank < RANKS && rank != (int)library.self);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct loop *loop;
    struct api_error failure = {0};

    require(loop || (loop = loop_create(&failure.error)));
    input = reader_over((struct span){data, size});
    quitting = false;

    const struct settings settings = {
        .rank = wire_get_u8(&input) & 1, .size = RANKS, .timeout = 60 * SECOND};
    struct rendezvous *rendezvous = rendezvous_run(loop, &settings, span_of("record"), &failure);
    if (!rendezvous) {
        require(failure.status > RELAYCP_PARTIAL);
        return 0;
    }
    for (int rank = 0; rank < RANKS; rank++)
        require(rendezvous_record(rendezvous, rank).length > 0);
    rendezvous_subscribe(rendezvous, &(struct rendezvous_events){on_call_wanted, on_gone, NULL});
    while (input.left > 0)
        take_step();
    rendezvous_destroy(rendezvous);
    return 0;
}
