/*
 * Whatever the other ranks say, the library stays within its caller's buffers, ends every request
 * and group, and never calls a group's message complete, since no block arrives here. The fuzzer
 * is the program of rank 1, and stands in for its duplex links to ranks 0 and 2.
 *
 * The input is a byte that turns encryption on or off, and then steps. A step is a byte that names
 * an event and a rank, and for a packet its length and its bytes.
 */
#include "api/core/context.h"
#include "base/workers.h"
#include "relay/params.h"
#include "tests/faults/wrap.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/one_thread.h"

enum {
    SELF = 1,
    RANKS = 3,
    MESSAGE_SIZE = 300000, /* It is too large for an envelope. */
    SMALL_SIZE = 4,
    CALLS_MAX = 16,
    COMPLETIONS_MAX = 256,
    PAUSES_MAX = 1000,
};

enum event {
    EVENT_PACKET,
    EVENT_COMPLETION,
    EVENT_TIME,
    EVENT_LINK_DOWN,
    EVENT_SEND,
    EVENT_RECEIVE,
    EVENT_SLOT_SEND,
    EVENT_SLOT_RECEIVE,
    EVENT_OPEN_AS_MEMBER,
    EVENT_OPEN_AS_SENDER,
    EVENT_BROADCAST, /* The steps after it are taken while it waits. */
    EVENTS = 16,     /* The values without a name are packets too. */
};

struct fake_link {
    struct pair pair;
    bool up;
    struct pair_event completions[COMPLETIONS_MAX];
    size_t completion_count;
};

static struct links_config library;
static struct fake_link duplex_links[RANKS];
static unsigned pauses;
static struct reader *input_of_broadcast; /* It is NULL unless a broadcast is under way. */

/* The program's side. */
static relaycp_context *context;
static relaycp_region *region;
static relaycp_request *requests[CALLS_MAX];
static size_t calls;
static int messages_open; /* The group messages that the library has not given back. */
static uint8_t memory[MESSAGE_SIZE];

/* The rendezvous, at which all ranks turn out to be on one machine and to have no addresses */

WRAP(struct rendezvous *, rendezvous_run, struct loop *loop, const struct settings *settings,
     struct span record, struct api_error *failure)
{
    return (struct rendezvous *)duplex_links;
}

WRAP(struct span, rendezvous_record, const struct rendezvous *rendezvous, int rank)
{
    static const uint8_t record[2 * sizeof(uint64_t) + sizeof(uint32_t)];

    require(rank >= 0 && rank < RANKS);
    return (struct span){record, sizeof record};
}

WRAP(struct key, rendezvous_job_key, const struct rendezvous *rendezvous)
{
    return (struct key){{1}};
}

WRAP(void, rendezvous_subscribe, struct rendezvous *rendezvous,
     const struct rendezvous_events *events)
{
}

WRAP(void, rendezvous_leave, struct rendezvous *rendezvous, const char *cause)
{
}

WRAP(void, rendezvous_destroy, struct rendezvous *rendezvous)
{
}

/* The duplex links */

static void expect_completion(struct pair *pair, struct pair_buffer buffer,
                              enum pair_event_kind kind, uint64_t cookie)
{
    struct fake_link *link = CONTAINER_OF(pair, struct fake_link, pair);

    require(buffer.offset <= buffer.region->length &&
            buffer.length <= buffer.region->length - buffer.offset);
    if (link->completion_count < COMPLETIONS_MAX)
        link->completions[link->completion_count++] =
            (struct pair_event){.kind = kind, .pair = pair, .cookie = cookie};
}

static void fake_send(struct pair *pair, uint64_t tag, struct pair_buffer buffer, uint64_t cookie)
{
    expect_completion(pair, buffer, PAIR_SENT, cookie);
}

static void fake_receive(struct pair *pair, uint64_t tag, struct pair_buffer buffer)
{
    expect_completion(pair, buffer, PAIR_RECEIVED, tag);
}

static void fake_write(struct pair *pair, struct pair_buffer buffer, struct remote_place place,
                       uint64_t cookie)
{
    expect_completion(pair, buffer, PAIR_SENT, cookie);
}

/* A tunnel that leads nowhere still registers memory. */
WRAP(bool, network_open, struct network *network, const struct network_options *options,
     const struct tunnel_carrier *carrier, struct error *error)
{
    network->transports[TRANSPORT_TUNNEL] = tunnel_create(&(struct tunnel_carrier){0}, error);
    return network->transports[TRANSPORT_TUNNEL] != NULL;
}

WRAP(uint64_t, network_link_rate, const struct network_options *options)
{
    return 0;
}

WRAP(struct links *, links_create, struct loop *loop, const struct links_config *config,
     struct error *error)
{
    library = *config;
    return REAL(links_create)(loop, config, error);
}

WRAP(void, duplex_send, struct links *links, host_id host, struct span head, struct span body)
{
    require(host < RANKS && duplex_links[host].up && head.length + body.length <= LINK_MESSAGE_MAX);
}

WRAP(struct pair *, duplex_pair, struct links *links, host_id host)
{
    require(host < RANKS && duplex_links[host].up);
    return &duplex_links[host].pair;
}

WRAP(void, duplex_close, struct links *links, host_id host)
{
    duplex_links[host].up = false;
}

/* The largest blocks are allowed, but would take most of the fuzzer's time. */
WRAP(void, params_get, struct reader *reader, struct transfer_params *params)
{
    REAL(params_get)(reader, params);
    params->block_size = BLOCK_SIZE_MIN;
}

/* The progress thread, whose part the calls play themselves */

WRAP(bool, workers_start_thread, pthread_t *thread, void *(*run)(void *), void *argument,
     struct error *error)
{
    return true;
}

WRAP(int, pthread_join, pthread_t thread, void **result)
{
    return 0;
}

static void feed_broadcast(void);

WRAP(void, progress_wait, struct progress *progress, micros deadline)
{
    if (input_of_broadcast && input_of_broadcast->left > 0)
        pauses = 0;
    require(++pauses < PAUSES_MAX);
    if (input_of_broadcast)
        feed_broadcast();
    run_tasks();
    progress_unlock(progress);
    progress_lock(progress);
}

/* The program */

static void *give_room(void *user, size_t size)
{
    return size <= sizeof memory ? memory : NULL;
}

static void complete_as_member(void *user, void *data, size_t size, relaycp_status status)
{
    require(size == 0 || (status != RELAYCP_OK && status != RELAYCP_PARTIAL));
}

static void complete_as_sender(void *user, void *data, size_t size, relaycp_status status)
{
    require(data == memory && size == sizeof memory && messages_open-- > 0);
}

static void open_group(bool sends, int other)
{
    const int ranks[] = {sends ? SELF : other, sends ? other : SELF};
    const relaycp_group_options options = {.ranks = ranks,
                                           .count = 2,
                                           .block_size = BLOCK_SIZE_MIN,
                                           .incoming = give_room,
                                           .complete =
                                               sends ? complete_as_sender : complete_as_member};
    relaycp_group *group;

    if (relaycp_group_open(context, &options, &group) == RELAYCP_OK && sends)
        messages_open += relaycp_group_send(group, memory, 0, sizeof memory) == RELAYCP_OK;
}

static void make_call(enum event event, int rank, relaycp_request **request)
{
    relaycp_status status = RELAYCP_OK;
    relaycp_slot *slot;

    if (event == EVENT_SEND) {
        status = relaycp_send(context, rank, 0, memory, 0, sizeof memory, request);
    } else if (event == EVENT_RECEIVE) {
        status = relaycp_receive(context, rank, 0, memory, 0, sizeof memory, request);
    } else if (event == EVENT_SLOT_SEND || event == EVENT_SLOT_RECEIVE) {
        require(relaycp_bind(region, rank, 0, &slot) == RELAYCP_OK);
        status = (event == EVENT_SLOT_SEND ? relaycp_slot_send
                                           : relaycp_slot_receive)(slot, 0, sizeof memory, request);
    } else {
        open_group(event == EVENT_OPEN_AS_SENDER, rank);
    }
    require(status == RELAYCP_OK);
}

static void take_down(host_id rank)
{
    if (!duplex_links[rank].up)
        return;
    duplex_links[rank].up = false;
    library.duplex->down(library.context, rank, "the link broke");
}

static void take_event(enum event event, host_id rank, struct reader *input)
{
    struct fake_link *link = &duplex_links[rank];

    if (event == EVENT_TIME) {
        pass_time(SECOND / 2);
    } else if (event == EVENT_LINK_DOWN) {
        take_down(rank);
    } else if (event == EVENT_COMPLETION) {
        if (link->up && link->completion_count > 0 &&
            !library.duplex->moved(library.context, rank,
                                   &link->completions[--link->completion_count]))
            take_down(rank);
    } else {
        struct reader packet = reader_over(wire_get_span(input, wire_get_u8(input)));

        if (link->up && !library.duplex->heard(library.context, rank, &packet))
            take_down(rank);
    }
}

static host_id rank_in(uint8_t choice)
{
    return choice / EVENTS % 2 ? 2 : 0;
}

/* Calls are taken as packets here. Once the input is used up, the other ranks go and time passes.
 */
static void feed_broadcast(void)
{
    if (input_of_broadcast->left > 0) {
        uint8_t choice = wire_get_u8(input_of_broadcast);

        take_event(choice % EVENTS, rank_in(choice), input_of_broadcast);
        return;
    }
    take_down(0);
    take_down(2);
    pass_time(SECOND / 2);
}

/* Rank 0 is the root if the step names it, and otherwise this one. */
static void broadcast(host_id rank, struct reader *input)
{
    size_t size = wire_get_u8(input) & 1 ? sizeof memory : SMALL_SIZE;

    input_of_broadcast = input;
    require(relaycp_broadcast(context, rank == 0 ? 0 : SELF, memory, size) != RELAYCP_PENDING);
    input_of_broadcast = NULL;
}

static void enter(void)
{
    progress_lock(&context->progress);
}

static void work_and_exit(void)
{
    do {
        progress_unlock(&context->progress);
        enter();
    } while (run_tasks());
    progress_unlock(&context->progress);
}

static void take_step(struct reader *input)
{
    uint8_t choice = wire_get_u8(input);
    enum event event = choice % EVENTS;
    host_id rank = rank_in(choice);
    bool is_call = event >= EVENT_SEND && event <= EVENT_OPEN_AS_SENDER;

    if (is_call && calls < CALLS_MAX)
        make_call(event, (int)rank, &requests[calls++]);
    if (event == EVENT_BROADCAST)
        broadcast(rank, input);
    enter();
    if (!is_call && event != EVENT_BROADCAST)
        take_event(event, rank, input);
    work_and_exit();
}

static void join(bool encrypt)
{
    static const struct transport_ops ops = {
        .kind = TRANSPORT_TUNNEL, .send = fake_send, .receive = fake_receive, .write = fake_write};
    static struct transport transport = {.ops = &ops};
    const relaycp_options options = {.rank = SELF,
                                     .size = RANKS,
                                     .folder = "unused",
                                     .timeout_ms = 4000,
                                     .no_encrypt = !encrypt};

    require(setenv("RELAYCP_HOST", "here", 0) == 0);
    require(relaycp_join(&options, &context) == RELAYCP_OK);
    require(relaycp_register(context, memory, sizeof memory, &region) == RELAYCP_OK);
    calls = pauses = 0;
    memset(requests, 0, sizeof requests);
    memset(memory, 0, sizeof memory);
    enter();
    for (host_id rank = 0; rank < RANKS; rank += 2) {
        duplex_links[rank].pair.transport = &transport;
        duplex_links[rank].completion_count = 0;
        duplex_links[rank].up = true;
        library.duplex->up(library.context, rank);
    }
    work_and_exit();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct reader input = reader_over((struct span){data, size});
    relaycp_message message;

    join(wire_get_u8(&input) & 1);
    while (input.left > 0)
        take_step(&input);
    enter();
    take_down(0);
    take_down(2);
    work_and_exit();
    for (size_t i = 0; i < calls; i++) {
        relaycp_status status = requests[i] ? relaycp_test(&requests[i], &message) : RELAYCP_LOST;

        require(status != RELAYCP_PENDING &&
                (status != RELAYCP_OK || message.length <= sizeof memory));
    }
    relaycp_leave(context);
    require(messages_open == 0);
    return 0;
}
