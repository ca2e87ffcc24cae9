/*
 * Whatever hellos and packets a caller sends over RDMA, a pair reports each posted receive at most
 * once and within its size, and nothing after it has broken. The input plays the device.
 */
#include "tests/fuzz/fuzz.h"
#include "transport/rdma.h"

enum {
    RECEIVES = 4,
    RECEIVE_SIZE = 300,
};

enum move {
    MOVE_HELLO,
    MOVE_PACKET,
    MOVE_COMPLETE,
    MOVE_RECEIVE,
    MOVE_SEND,
    MOVE_POST,
    MOVES,
};

struct game {
    struct rdma rdma;
    struct transport side;
    struct pair side_pair;
    struct pair_event side_event; /* It is due unless its `pair` is NULL. */
    struct rdma_pair *pair;
    struct region region;
    bool posted[RECEIVES];
    bool broken;
};

static bool poll_side(struct transport *side, struct pair_event *event)
{
    struct game *game = CONTAINER_OF(side, struct game, side);

    *event = game->side_event;
    game->side_event.pair = NULL;
    return event->pair != NULL;
}

static void post_on_side(struct pair *side_pair, struct span hello)
{
    require(hello.length <= HELLO_SIZE_MAX);
}

static void close_side(struct pair *side_pair)
{
    side_pair->owner = NULL;
}

static struct region *add_region(struct transport *transport, void *base, size_t length,
                                 enum region_access access, struct error *error)
{
    struct region *region = memory_allocate(1, sizeof *region, error);

    if (region)
        *region = (struct region){.base = base, .length = length};
    return region;
}

static bool remove_region(struct transport *transport, struct region *region)
{
    free(region);
    return true;
}

static bool open_end(struct rdma_pair *pair, struct buffer *hello, struct error *error)
{
    return true;
}

static bool connect_end(struct rdma_pair *pair, struct reader *hello, struct error *error)
{
    return reader_finished(hello) || FAIL(error, "the hello is malformed");
}

static enum start_result start_work(struct work *work, struct error *error)
{
    require(work->buffer.offset + work->buffer.length <= work->buffer.region->length);
    return START_DONE;
}

static bool close_end(struct rdma_pair *pair)
{
    return true;
}

static bool make_no_progress(struct rdma *rdma)
{
    return false;
}

static bool sleep_at_once(struct rdma *rdma)
{
    return true;
}

static void check_events(struct game *game)
{
    for (struct pair_event event; rdma_poll(&game->rdma.transport, &event);) {
        require(!game->broken);
        game->pair = CONTAINER_OF(event.pair, struct rdma_pair, pair);
        game->broken = event.kind == PAIR_BROKEN;
        if (event.kind == PAIR_MESSAGE)
            require(event.message.length <= PAIR_MESSAGE_MAX);
        if (event.kind != PAIR_RECEIVED)
            continue;
        require(event.cookie < RECEIVES && game->posted[event.cookie]);
        require(event.length <= RECEIVE_SIZE);
        game->posted[event.cookie] = false;
    }
}

/*
 * Completes the oldest receive of a packet with `bytes`, or else the oldest work of another kind.
 */
static void complete(struct game *game, bool packet, struct span bytes)
{
    struct work *work;

    TAILQ_FOREACH (work, &game->pair->started, link)
        if ((work->kind == WORK_PACKET_IN) == packet)
            break;
    if (!work)
        return;

    size_t arrived = work_is_receive(work) ? MIN(bytes.length, work->buffer.length) : 0;
    if (arrived > 0)
        memcpy(work_data(work), bytes.data, arrived);
    work_complete(work, arrived, NULL);
}

static void play(struct game *game, enum move move, struct span bytes)
{
    struct pair *pair = &game->pair->pair;
    struct pair_buffer buffer = {&game->region, .length = RECEIVE_SIZE};
    uint64_t tag = bytes.length % RECEIVES;

    if (move == MOVE_HELLO) {
        game->side_event =
            (struct pair_event){.kind = PAIR_MESSAGE, .pair = &game->side_pair, .message = bytes};
    } else if (move == MOVE_PACKET || move == MOVE_COMPLETE) {
        complete(game, move == MOVE_PACKET, bytes);
    } else if (move == MOVE_RECEIVE && !game->posted[tag]) {
        game->posted[tag] = true;
        rdma_receive(pair, tag, buffer);
    } else if (move == MOVE_SEND) {
        rdma_send(pair, tag, buffer, 0);
    } else if (move == MOVE_POST) {
        rdma_post(pair, bytes);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct transport_ops side_ops = {
        .poll = poll_side, .post = post_on_side, .close = close_side};
    static const struct transport_ops ops = {.register_memory = add_region,
                                             .deregister_memory = remove_region};
    static uint8_t memory[RECEIVE_SIZE];
    struct reader input = reader_over((struct span){data, size});
    const struct rdma_backend backend = {.pair_size = sizeof(struct rdma_pair),
                                         .matches_tags = wire_get_u8(&input) % 2,
                                         .open = open_end,
                                         .connect = connect_end,
                                         .start = start_work,
                                         .close = close_end,
                                         .progress = make_no_progress,
                                         .prepare_sleep = sleep_at_once};
    struct game game = {
        .rdma = {.transport.ops = &ops, .backend = &backend, .side = &game.side, .piece_max = MIB},
        .side.ops = &side_ops,
        .side_pair.transport = &game.side,
        .side_event = {.kind = PAIR_ACCEPTED, .pair = &game.side_pair},
        .region = {.base = memory, .length = sizeof memory}};

    TAILQ_INIT(&game.rdma.busy);
    check_events(&game);
    require(game.pair);
    while (input.left > 0) {
        enum move move = wire_get_u8(&input) % MOVES;
        size_t length = wire_get_u8(&input);

        play(&game, move, wire_get_span(&input, MIN(length, input.left)));
        check_events(&game);
    }
    rdma_close_pair(&game.pair->pair);
    require(LIST_EMPTY(&game.rdma.pairs) && TAILQ_EMPTY(&game.rdma.busy));
    return 0;
}
