/*
 * Whatever its consumers request, a source reads only blocks that it has, answers only on links
 * that are up, and answers with the right bytes. The fuzzer stands in for the links.
 *
 * The input is a byte that picks the params, and then steps. A step is a byte that names an event
 * and a consumer, and for a request its length and its bytes.
 */
#include "base/workers.h"
#include "relay/codec.h"
#include "relay/engine.h"
#include "relay/transfer.h"
#include "tests/faults/wrap.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/one_thread.h"

enum {
    HOSTS = 3,
    BLOCKS = 12,
    EXTENTS = 2,
    EXTENT_SIZE = 16,
    SENDS_MAX = 1024,
    TRANSFER = 1,
};

enum event {
    EVENT_REQUEST,
    EVENT_WORK,
    EVENT_SENT,
    EVENT_LINK_DOWN,
    EVENTS,
};

struct link_state {
    bool up;
    uint32_t tickets[SENDS_MAX]; /* The tickets of the sends that are under way. */
    size_t sends;
};

static const struct key key;
static struct loop *loop;
static struct links *links;
static struct codec *opener;
static uint8_t disk[BLOCKS][EXTENTS][EXTENT_SIZE];

static struct subscriber *source;
static struct link_state fake_links[HOSTS];
static uint64_t released;

static void shape(struct block_io *io, struct block *block)
{
    require(block->number >= released && block->number < BLOCKS);
    block->first_extent = block->number * EXTENTS;
    block->preamble = false;
    block->count = EXTENTS;
    for (size_t i = 0; i < EXTENTS; i++)
        block->extents[i] = (struct extent){.length = EXTENT_SIZE};
}

static bool read_block(struct block_io *io, unsigned worker, struct block *block, uint8_t *scratch,
                       struct error *error)
{
    for (size_t i = 0; i < EXTENTS; i++)
        block->extents[i].data = disk[block->number][i];
    return true;
}

static void on_failure(void *context, const struct error *cause)
{
    abort();
}

static void on_release(void *context, uint64_t floor)
{
    require(floor > released && floor <= BLOCKS);
    released = floor;
}

static void check_answer(struct span packed)
{
    struct block block;
    uint64_t number = 0;

    while (number < BLOCKS && !codec_unpack(opener, number, (struct packed_block){.bytes = packed},
                                            (struct buffer){0}, &block))
        number++;
    require(number < BLOCKS);
    for (size_t i = 0; i < EXTENTS; i++)
        require(
            block.extents[i].state == EXTENT_TRUSTED ||
            checksum_equal(block.extents[i].sum, checksum_of(disk[block.number][i], EXTENT_SIZE)));
}

WRAP(void, links_subscribe, struct links *all, struct subscriber *subscriber)
{
    source = subscriber;
    REAL(links_subscribe)(all, subscriber);
}

WRAP(void, links_send, struct links *all, const struct subscriber *caller, host_id consumer,
     uint32_t ticket, struct slice slice)
{
    require(consumer < HOSTS && fake_links[consumer].up);
    if (fake_links[consumer].sends < SENDS_MAX)
        fake_links[consumer].tickets[fake_links[consumer].sends++] = ticket;
    if (slice.length > 0)
        check_answer((struct span){slice.memory->base + slice.offset, slice.length});
}

WRAP(bool, links_shares_memory_with, const struct links *all, host_id consumer)
{
    require(consumer < HOSTS && fake_links[consumer].up);
    return false;
}

static void work(void)
{
    struct error error;

    do
        require(loop_turn(loop, true, &error));
    while (run_tasks());
}

static void take_down(host_id consumer)
{
    if (fake_links[consumer].up)
        source->consumer_down(source, consumer);
    fake_links[consumer].up = false;
    fake_links[consumer].sends = 0;
}

static void take_step(struct reader *input)
{
    uint8_t choice = wire_get_u8(input);
    host_id consumer = 1 + (host_id)choice / EVENTS % (HOSTS - 1);
    struct link_state *link = &fake_links[consumer];
    struct reader request;

    switch (choice % EVENTS) {
    case EVENT_REQUEST:
        request = reader_over(wire_get_span(input, wire_get_u8(input)));
        link->up = true;
        if (!source->asked(source, consumer, &request))
            take_down(consumer);
        break;
    case EVENT_WORK:
        work();
        break;
    case EVENT_SENT:
        if (link->sends > 0)
            source->sent(source, consumer, link->tickets[--link->sends]);
        break;
    default:
        take_down(consumer);
    }
}

static void set_up_once(void)
{
    static const struct network no_network;
    struct error error;

    require((loop = loop_create(&error)));
    links = links_create(loop, &(struct links_config){.host_count = HOSTS, .network = &no_network},
                         &error);
    opener = codec_create(&key, TRANSFER, &(struct transfer_params){.block_size = BLOCK_SIZE_MIN},
                          &error);
    require(links && opener);
    for (size_t i = 0; i < sizeof disk; i++)
        ((uint8_t *)disk)[i] = (uint8_t)(i % 251);
}

static struct transfer *start_source(uint8_t choice)
{
    static const struct block_io_ops ops = {.shape = shape, .read = read_block};
    static struct block_io io = {&ops};
    bool paced = choice & 1;
    const struct transfer_params params = {.block_size = BLOCK_SIZE_MIN,
                                           .window = 2,
                                           .slots = 4,
                                           .slots_max = 4,
                                           .lead = paced ? 2 : 0,
                                           .encrypt = choice & 2,
                                           .sums_only = !paced && (choice & 4)};
    struct error error;
    struct transfer *transfer =
        transfer_create(&(struct transfer_config){.id = TRANSFER,
                                                  .params = params,
                                                  .forgets_from = paced ? 0 : NO_BLOCK,
                                                  .ledger_wrap = (uint64_t)BLOCKS * EXTENTS,
                                                  .loop = loop,
                                                  .links = links,
                                                  .origin_io = &io,
                                                  .origin_failed = on_failure,
                                                  .released = on_release},
                        &error);

    require(transfer);
    transfer_on_plan(
        transfer,
        &(struct plan){.number = 1, .members = HOSTS, .window = params.window, .followers = paced});
    transfer_on_offer(transfer, 0, BLOCKS);
    return transfer;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct reader input = reader_over((struct span){data, size});
    struct report report;

    if (!loop)
        set_up_once();
    released = 0;

    struct transfer *transfer = start_source(wire_get_u8(&input));
    while (input.left > 0)
        take_step(&input);
    work();
    transfer_report(transfer, &report);
    require(report.backlog_count < HOSTS);
    for (host_id consumer = 1; consumer < HOSTS; consumer++)
        take_down(consumer);
    transfer_destroy(transfer);
    return 0;
}
