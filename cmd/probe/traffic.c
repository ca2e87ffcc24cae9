#include "cmd/probe/traffic.h"

#include <string.h>

#include "base/clock.h"
#include "base/memory.h"

enum {
    PINGS = 21,
    NOBODY = -1,
};

enum purpose {
    PURPOSE_PING,
    PURPOSE_PONG,
    PURPOSE_DATA,
};

/* Messages in one direction between this rank and another. */
struct flow {
    int rank;
    bool sends;
    relaycp_slot *binding; /* NULL unless the method is rma. */
    uint32_t started;      /* The number of messages begun so far. */
    micros ended_at;
    double latency;
};

/*
 * One step of a pattern. A place is the room in `memory` for one message under way. Each flow has a
 * window of places: place i belongs to flow i % flow_count.
 */
struct round {
    relaycp_context *context;
    const struct traffic *traffic;
    void (*report)(const struct measurement *measurement);
    uint32_t number;
    struct flow *flows;
    size_t flow_count;
    uint8_t *memory;
    relaycp_region *region;
    relaycp_request **requests; /* For each place, the request under way. */
    uint32_t *iterations;       /* For each place, the number of its message. */
    size_t *ended;              /* Room for the places that relaycp_wait_some gives. */
};

const char *pattern_name(enum pattern pattern)
{
    static const char *const names[PATTERNS] = {"", "mesh", "ring", "gather", "broadcast"};

    return names[pattern];
}

static bool check(relaycp_status status, struct error *error)
{
    return status == RELAYCP_OK || FAIL(error, "%s", relaycp_error());
}

/* Returns 8 bytes of a message. They differ by sender, iteration and offset. */
static uint64_t word_for(int from, uint32_t iteration, size_t offset)
{
    return (relaycp_tag((uint32_t)from + 1, iteration) ^ offset << 12) *
           UINT64_C(0x9e3779b97f4a7c15);
}

static void fill(uint8_t *data, size_t size, int from, uint32_t iteration)
{
    size_t at = 0;

    for (; size - at >= sizeof(uint64_t); at += sizeof(uint64_t))
        memcpy(data + at, &(uint64_t){word_for(from, iteration, at)}, sizeof(uint64_t));
    memcpy(data + at, &(uint64_t){word_for(from, iteration, at)}, size - at);
}

static bool check_contents(const uint8_t *data, size_t size, int from, uint32_t iteration,
                           struct error *error)
{
    size_t at = 0;

    while (size - at >= sizeof(uint64_t) &&
           memcmp(data + at, &(uint64_t){word_for(from, iteration, at)}, sizeof(uint64_t)) == 0)
        at += sizeof(uint64_t);
    return (size - at < sizeof(uint64_t) &&
            memcmp(data + at, &(uint64_t){word_for(from, iteration, at)}, size - at) == 0) ||
           FAIL(error, "a message from rank %d is wrong near byte %zu", from, at);
}

static int compare_times(const void *left, const void *right)
{
    return number_compare(*(const uint64_t *)left, *(const uint64_t *)right);
}

static bool send_word(const struct round *round, int rank, enum purpose purpose,
                      struct error *error)
{
    static const uint64_t word;
    relaycp_request *request;

    return check(relaycp_send(round->context, rank, relaycp_tag(round->number, purpose), &word, 0,
                              sizeof word, &request),
                 error) &&
           check(relaycp_wait(&request, 0, NULL), error);
}

static bool expect_word(const struct round *round, int rank, enum purpose purpose,
                        relaycp_request **request, struct error *error)
{
    static uint64_t ignored;

    return check(relaycp_receive(round->context, rank, relaycp_tag(round->number, purpose),
                                 &ignored, 0, sizeof ignored, request),
                 error);
}

/*
 * Pings the sender of `inflow`, unless that is NULL, and answers the pings of `receiver`, unless
 * that is NOBODY. It does both at once, or a ring would wait on itself.
 */
static bool ping(const struct round *round, struct flow *inflow, int receiver, struct error *error)
{
    relaycp_request *requests[2] = {NULL, NULL}; /* The index is a purpose. */
    size_t left[2] = {receiver == NOBODY ? 0 : PINGS, inflow ? PINGS : 0}, ended[2];
    micros trips[PINGS], began = 0;

    while (left[PURPOSE_PING] + left[PURPOSE_PONG] > 0) {
        if (left[PURPOSE_PING] > 0 && !requests[PURPOSE_PING] &&
            !expect_word(round, receiver, PURPOSE_PING, &requests[PURPOSE_PING], error))
            return false;
        if (inflow && left[PURPOSE_PONG] > 0 && !requests[PURPOSE_PONG]) {
            began = clock_now();
            if (!expect_word(round, inflow->rank, PURPOSE_PONG, &requests[PURPOSE_PONG], error) ||
                !send_word(round, inflow->rank, PURPOSE_PING, error))
                return false;
        }

        size_t purpose = ended[relaycp_wait_some(requests, 2, 0, ended) - 1];
        left[purpose]--;
        if (purpose == PURPOSE_PONG)
            trips[left[purpose]] = clock_now() - began;
        if (!check(relaycp_test(&requests[purpose], NULL), error) ||
            (purpose == PURPOSE_PING && !send_word(round, receiver, PURPOSE_PONG, error)))
            return false;
    }
    if (inflow) {
        qsort(trips, PINGS, sizeof *trips, compare_times);
        inflow->latency = clock_seconds(trips[PINGS / 2]) / 2;
    }
    return true;
}

/* To measure latency, the receiver of a flow pings, and its sender answers. */
static bool measure_latencies(struct round *round, struct error *error)
{
    int receiver = round->flows[0].sends ? round->flows[0].rank : NOBODY;

    if (round->flow_count == 1 && receiver != NOBODY)
        return ping(round, NULL, receiver, error);
    for (size_t i = receiver != NOBODY; i < round->flow_count; i++)
        if (!ping(round, &round->flows[i], receiver, error))
            return false;
    return true;
}

/* Starts the next message of the place's flow, if any is left. */
static bool start_message(struct round *round, size_t place, struct error *error)
{
    struct flow *flow = &round->flows[place % round->flow_count];
    size_t size = round->traffic->size, offset = place * size;
    uint64_t tag = relaycp_tag(round->number, PURPOSE_DATA);
    relaycp_request **request = &round->requests[place];

    if (flow->started == round->traffic->iterations)
        return true;
    round->iterations[place] = flow->started++;
    if (!flow->sends)
        return check(flow->binding ? relaycp_slot_receive(flow->binding, offset, size, request)
                                   : relaycp_receive(round->context, flow->rank, tag, round->memory,
                                                     offset, size, request),
                     error);
    fill(round->memory + offset, size, relaycp_rank(round->context), round->iterations[place]);
    return check(flow->binding ? relaycp_slot_send(flow->binding, offset, size, request)
                               : relaycp_send(round->context, flow->rank, tag, round->memory,
                                              offset, size, request),
                 error);
}

static bool finish_message(struct round *round, size_t place, struct error *error)
{
    struct flow *flow = &round->flows[place % round->flow_count];
    relaycp_message message;

    flow->ended_at = clock_now();
    return check(relaycp_test(&round->requests[place], &message), error) &&
           (flow->sends || check_contents(message.data, round->traffic->size, flow->rank,
                                          round->iterations[place], error));
}

static bool exchange(struct round *round, struct error *error)
{
    size_t places = round->flow_count * round->traffic->window;

    for (size_t place = 0; place < places; place++)
        if (!start_message(round, place, error))
            return false;
    for (size_t count; (count = relaycp_wait_some(round->requests, places, 0, round->ended)) > 0;)
        for (size_t i = 0; i < count; i++)
            if (!finish_message(round, round->ended[i], error) ||
                !start_message(round, round->ended[i], error))
                return false;
    return true;
}

static double rate_of(const struct traffic *traffic, micros time)
{
    return (double)traffic->size * traffic->iterations / clock_seconds(MAX(time, 1));
}

/* A rank sends to one other at most, and that flow comes first. */
static void set_up_flows(struct round *round)
{
    int rank = relaycp_rank(round->context), size = relaycp_size(round->context),
        step = (int)round->number;

    if (round->traffic->pattern != PATTERN_GATHER) {
        round->flows[0] = (struct flow){.rank = (rank + step) % size, .sends = true};
        round->flows[1] = (struct flow){.rank = (rank + size - step) % size};
        return;
    }
    for (int i = 0; i < (int)round->flow_count; i++)
        round->flows[i] = (struct flow){.rank = rank == 0 ? i + 1 : 0, .sends = rank != 0};
}

static bool run_round(struct round *round, struct error *error)
{
    set_up_flows(round);
    for (struct flow *flow = round->flows; round->region && flow < round->flows + round->flow_count;
         flow++)
        if (!check(relaycp_bind(round->region, flow->rank, round->number, &flow->binding), error))
            return false;
    if (!check(relaycp_barrier(round->context), error) || !measure_latencies(round, error) ||
        !check(relaycp_barrier(round->context), error))
        return false;

    micros began = clock_now();
    if (!exchange(round, error))
        return false;
    for (const struct flow *flow = round->flows; flow < round->flows + round->flow_count; flow++)
        if (!flow->sends)
            round->report(&(struct measurement){
                flow->rank, rate_of(round->traffic, flow->ended_at - began), flow->latency});
    return true;
}

static bool run_rounds(struct round *round, struct error *error)
{
    const struct traffic *traffic = round->traffic;
    size_t places = round->flow_count * traffic->window;
    uint32_t last =
        traffic->pattern == PATTERN_MESH ? (uint32_t)relaycp_size(round->context) - 1 : 1;

    if (!(round->flows = memory_allocate(round->flow_count, sizeof *round->flows, error)) ||
        !(round->requests = memory_allocate(places, sizeof(relaycp_request *), error)) ||
        !(round->iterations = memory_allocate(places, sizeof *round->iterations, error)) ||
        !(round->ended = memory_allocate(places, sizeof *round->ended, error)) ||
        (traffic->rma && !check(relaycp_register(round->context, round->memory,
                                                 places * traffic->size, &round->region),
                                error)))
        return false;
    for (round->number = 1; round->number <= last; round->number++)
        if (!run_round(round, error))
            return false;
    return check(relaycp_barrier(round->context), error);
}

static bool broadcast(struct round *round, struct error *error)
{
    const struct traffic *traffic = round->traffic;
    bool is_root = relaycp_rank(round->context) == 0;

    if (!check(relaycp_barrier(round->context), error))
        return false;

    micros began = clock_now();
    for (uint32_t i = 0; i < traffic->iterations; i++) {
        if (is_root)
            fill(round->memory, traffic->size, 0, i);
        if (!check(relaycp_broadcast(round->context, 0, round->memory, traffic->size), error) ||
            !check_contents(round->memory, traffic->size, 0, i, error))
            return false;
    }
    if (!is_root)
        round->report(&(struct measurement){0, rate_of(traffic, clock_now() - began), 0});
    return true;
}

static size_t count_flows(const struct traffic *traffic, int rank, int size)
{
    if (traffic->pattern != PATTERN_GATHER)
        return 2;
    return rank == 0 ? (size_t)size - 1 : 1;
}

size_t traffic_memory(const struct traffic *traffic, int rank, int size)
{
    return traffic->size * (traffic->pattern == PATTERN_BROADCAST
                                ? 1
                                : count_flows(traffic, rank, size) * traffic->window);
}

bool traffic_run(relaycp_context *context, const struct traffic *traffic, uint8_t *memory,
                 void (*report)(const struct measurement *), struct error *error)
{
    struct round round = {.context = context,
                          .traffic = traffic,
                          .report = report,
                          .memory = memory,
                          .flow_count =
                              count_flows(traffic, relaycp_rank(context), relaycp_size(context))};
    bool ok = relaycp_size(context) == 1 ||
              (traffic->pattern == PATTERN_BROADCAST ? broadcast : run_rounds)(&round, error);

    free(round.flows);
    free(round.requests);
    free(round.iterations);
    free(round.ended);
    return ok;
}
