/* docs/architecture.md states the cost model. Times are in seconds, and rates in bytes a second. */
#include "relay/params.h"

#include "base/cpu.h"
#include "base/format.h"
#include "base/parse.h"
#include "base/workers.h"

#define MEMORY_DEFAULT (256 * MIB)
#define MEMORY_MIN MIB
#define POOL_BYTES (24 * MIB)
#define WINDOW_BYTES (4 * MIB)
#define AUTO_BLOCK_MIN (32 * KIB)
#define AUTO_BLOCK_MAX (512 * KIB)
#define ASSUMED_STREAM_BYTES (256.0 * MIB)
#define ASSUMED_RATE 1.25e9
#define BLOCK_OVERHEAD (4.0 * KIB)
#define BLOCK_TIME_MIN 2e-6
#define CHECKING_RATE 2e9
#define HANDSHAKE_TIME 3e-4
#define SETUP_TIME 5e-4
#define COST_TOLERANCE 1.02

/* Comparing the paths to a supplier costs a MiB on each, and pays from this size of payload on. */
#define BULK_BYTES_MIN (16 * MIB)

/* A slot is larger than a block by at most this. */
#define SLOT_OVERHEAD (12 * KIB)

/* One worker relays at least this much, even if it compresses or its processor is old. */
#define RATE_PER_THREAD ((uint64_t)400 * 1000 * 1000)

/* With no files to read and write, the system calls for each block are a larger part of the work.
 */
#define AUTO_BLOCK_MAX_IN_MEMORY MIB

/* With no data to move, larger blocks cost nothing, and suit reads that bypass the cache. */
#define LARGE_CHECK_BYTES (256 * MIB)
#define LARGE_CHECK_BLOCK MIB

enum {
    WINDOWS_IN_SMALL_POOL = 3,
    WINDOW_MIN = 4,
    WINDOW_PER_ORIGIN = 4,
    WINDOW_MAX = 64,
    SLOTS_MIN = 3 * WINDOW_MIN,
    BLOCKS_HELD_MIN = SLOTS_MIN + 2 * WINDOW_MIN, /* This counts those that wait for a reader. */
    FIRST_SLOTS_MAX = 768,
    SLOTS_MAX = 2048,
    WINDOWS_IN_MEMORY_MIN = 8,

    THREADS_MIN = 4, /* A disk needs several requests at once, however few cores there are. */
    THREADS_FOR_MEMORY_MIN = 2,
    THREADS_ON_SLOW_LINKS = 8,
    THREADS_ON_UNKNOWN_LINKS = 32,

    /* --bwlimit is applied to whole blocks, so it is smooth only with this many a second. */
    LIMITED_BLOCKS_PER_SECOND = 50,
};

/* What the cost model knows of a schedule. */
struct shape {
    double links;   /* The number of a host's suppliers. */
    double hops;    /* The length of the longest path. */
    double turns;   /* How often a block on the longest path waits while another host is served. */
    double skew;    /* For how many hops' time a block holds its place in the window. */
    double penalty; /* The factor by which a link is slower when several flows share it. */
};

bool params_moves_bulk(const struct transfer_params *params, enum schedule_kind schedule,
                       uint64_t bytes)
{
    return !params->sums_only && schedule != SCHEDULE_SEQUENTIAL && bytes >= BULK_BYTES_MIN;
}

double params_expected_rate(const struct workload *workload)
{
    double rate = workload->link_rate > 0 ? (double)workload->link_rate : ASSUMED_RATE;

    return workload->send_limit > 0 ? MIN(rate, (double)workload->send_limit) : rate;
}

static uint64_t memory_of(const struct workload *workload)
{
    return workload->memory > 0 ? workload->memory : MEMORY_DEFAULT;
}

static double latency_of(const struct workload *workload)
{
    return clock_seconds(MAX(workload->round_trip, ROUND_TRIP_ASSUMED)) / 2;
}

/* `penalty` is fitted to real links, and the other figures to the simulator. */
static struct shape shape_of(const struct workload *workload, enum schedule_kind schedule)
{
    double depth = number_floor_log2(workload->hosts) + 1;

    /* A path through a tree crosses several racks, and goes down a tree in each. */
    if (schedule == SCHEDULE_TREE && workload->racks > 1)
        depth = (number_floor_log2(workload->racks) + 1) *
                (number_floor_log2(workload->hosts / workload->racks) + 1);
    if (schedule == SCHEDULE_TREE)
        return (struct shape){
            .links = 2, .hops = depth, .turns = depth, .skew = depth + 1, .penalty = 1.04};
    if (schedule == SCHEDULE_BINOMIAL)
        return (struct shape){.links = depth, .hops = depth + 1, .skew = 5, .penalty = 1.15};
    return (struct shape){.links = 1, .hops = workload->hosts, .skew = 2, .penalty = 1};
}

/* A block is passed on once it has arrived and been checked. */
static double hop_time(const struct workload *workload, double block_size)
{
    return block_size / params_expected_rate(workload) + block_size / CHECKING_RATE +
           latency_of(workload);
}

/* Returns for how long a block holds its place in the window. */
static double turnaround(const struct workload *workload, enum schedule_kind schedule,
                         double block_size)
{
    return shape_of(workload, schedule).skew * hop_time(workload, block_size);
}

/*
 * Half of a pool is for receiving. A paced transfer keeps its proportions, for the sake of its
 * lead.
 */
static uint32_t widest_window_in(const struct transfer_params *params, uint32_t slots)
{
    return MAX(params->window,
               params->lead > 0 ? params->window * slots / params->slots : slots / 2);
}

uint32_t params_widest_first_window(const struct transfer_params *params)
{
    return widest_window_in(params, params->slots);
}

uint32_t params_widest_window(const struct transfer_params *params)
{
    return widest_window_in(params, params->slots_max);
}

uint32_t params_origins_at_once(const struct transfer_params *params)
{
    return MIN(MAX(params_widest_first_window(params) / WINDOW_PER_ORIGIN, 1), ORIGINS_AT_ONCE_MAX);
}

uint32_t params_window_for_origins(const struct transfer_params *params)
{
    return WINDOW_PER_ORIGIN * params_origins_at_once(params);
}

struct transfer_params params_widen(const struct transfer_params *params, uint32_t window)
{
    struct transfer_params wider = *params;

    wider.window = MIN(MAX(window, params->window), params_widest_window(params));
    if (params->lead > 0) {
        wider.slots = params->slots * wider.window / params->window;
        wider.lead = params->lead * wider.window / params->window;
    } else if (wider.window > params->window) {
        wider.slots = MAX(params->slots, 2 * wider.window);
    }
    return wider;
}

uint32_t params_choose_window(const struct workload *workload, enum schedule_kind schedule,
                              const struct transfer_params *params, micros delay)
{
    double held = turnaround(workload, schedule, params->block_size) + clock_seconds(delay);
    double in_flight = params_expected_rate(workload) * held / params->block_size;

    return (uint32_t)MIN(MAX(1.5 * in_flight, params->window), SLOTS_MAX);
}

static double cost(const struct workload *workload, enum schedule_kind schedule,
                   uint32_t block_size)
{
    double bytes = workload->bytes == SIZE_UNKNOWN ? ASSUMED_STREAM_BYTES : (double)workload->bytes;
    struct shape shape = shape_of(workload, schedule);
    double last = MIN(block_size, bytes), rate = params_expected_rate(workload);
    double fill = shape.hops * hop_time(workload, last) + shape.turns * last / rate;
    double each = MAX((block_size + BLOCK_OVERHEAD) / rate * shape.penalty, BLOCK_TIME_MIN);
    struct transfer_params params = {.block_size = block_size};

    params_choose_buffers(workload, &params);
    each =
        MAX(each, turnaround(workload, schedule, block_size) / params_widest_first_window(&params));
    /* A paced source waits for the floor, which comes back only after the whole path. */
    if (workload->paced)
        each =
            MAX(each, (fill + shape.hops * latency_of(workload)) / (params.lead - params.window));
    return shape.links * HANDSHAKE_TIME + bytes / block_size * each + fill;
}

uint32_t params_choose_block_size(const struct workload *workload, enum schedule_kind schedule)
{
    uint32_t best = AUTO_BLOCK_MIN;
    uint64_t largest = workload->is_in_memory ? AUTO_BLOCK_MAX_IN_MEMORY : AUTO_BLOCK_MAX;

    largest = MIN(largest, memory_of(workload) / BLOCKS_HELD_MIN - SLOT_OVERHEAD);
    if (workload->send_limit > 0)
        largest = MIN(largest, workload->send_limit / LIMITED_BLOCKS_PER_SECOND);
    for (uint32_t size = 2 * best; size <= largest; size *= 2)
        if (cost(workload, schedule, size) < cost(workload, schedule, best))
            best = size;
    return best;
}

enum schedule_kind params_choose_schedule(const struct workload *workload, uint32_t block_size)
{
    enum schedule_kind best = SCHEDULE_CHAIN;
    /* The binomial schedule would take each block across an uplink many times. */
    enum schedule_kind last = workload->racks > 1 ? SCHEDULE_TREE : SCHEDULE_BINOMIAL;
    double costs[SCHEDULE_KINDS];

    for (enum schedule_kind kind = SCHEDULE_CHAIN; kind <= last; kind++) {
        costs[kind] = cost(workload, kind,
                           block_size ? block_size : params_choose_block_size(workload, kind));
        best = costs[kind] < costs[best] ? kind : best;
    }
    return best;
}

bool params_suit(const struct workload *workload, enum schedule_kind schedule, uint32_t block_size)
{
    enum schedule_kind best = params_choose_schedule(workload, 0);
    double least = cost(workload, best, params_choose_block_size(workload, best));

    return cost(workload, schedule, block_size) <= COST_TOLERANCE * least + SETUP_TIME;
}

void params_choose_buffers(const struct workload *workload, struct transfer_params *params)
{
    uint64_t in_all =
        MAX(memory_of(workload) / (params->block_size + SLOT_OVERHEAD), BLOCKS_HELD_MIN);
    uint64_t window = MIN(WINDOW_BYTES / params->block_size, in_all / WINDOWS_IN_MEMORY_MIN);

    params->window = (uint32_t)MIN(MAX(window, WINDOW_MIN), WINDOW_MAX);

    /* Beside its pool, a host may keep two windows of a paced transfer for a reader. */
    uint64_t for_reader = workload->paced ? 2 * params->window : 0;
    uint64_t slots = MIN(MAX(POOL_BYTES / params->block_size, SLOTS_MIN), in_all - for_reader);

    params->slots = (uint32_t)MIN(slots, FIRST_SLOTS_MAX);
    params->slots_max =
        (uint32_t)MIN(in_all * params->slots / (params->slots + for_reader), SLOTS_MAX);
    params->lead = workload->paced ? params->slots - params->window : 0;
}

/* A large job that moves only checksums takes large blocks, if there is memory for enough of them.
 */
static bool is_large_check(const struct workload *workload, const struct transfer_params *params)
{
    return params->sums_only && workload->bytes >= LARGE_CHECK_BYTES &&
           memory_of(workload) / BLOCKS_HELD_MIN >= LARGE_CHECK_BLOCK + SLOT_OVERHEAD;
}

enum schedule_kind params_choose(const struct workload *workload, enum schedule_kind schedule,
                                 bool small_pool, struct transfer_params *params)
{
    if (schedule == SCHEDULE_KINDS)
        schedule = params_choose_schedule(workload, params->block_size);
    if (params->block_size == 0)
        params->block_size = is_large_check(workload, params)
                                 ? LARGE_CHECK_BLOCK
                                 : params_choose_block_size(workload, schedule);
    params_choose_buffers(workload, params);
    if (small_pool)
        params->slots = MIN(params->slots, WINDOWS_IN_SMALL_POOL * params->window);
    return schedule;
}

bool params_parse_memory(const char *text, uint64_t *memory, struct error *error)
{
    return parse_size(text, memory, error) &&
           (*memory >= MEMORY_MIN || FAIL(error, "%s is below 1M", text));
}

bool params_check_memory(uint64_t memory, uint32_t block_size, struct error *error)
{
    uint64_t needed = number_divide_up(BLOCKS_HELD_MIN * (block_size + SLOT_OVERHEAD), MIB) * MIB;

    return memory == 0 || memory >= needed ||
           FAIL(error, "blocks of %s need at least %s", format_size(block_size).text,
                format_size(needed).text);
}

unsigned params_choose_threads_for_memory(uint64_t link_rate)
{
    uint64_t useful = link_rate > 0 ? MAX(link_rate / RATE_PER_THREAD, THREADS_ON_SLOW_LINKS)
                                    : THREADS_ON_UNKNOWN_LINKS;
    unsigned cores = cpu_count();

    return (unsigned)MAX(MIN(MIN(useful, cores), WORKERS_MAX), THREADS_FOR_MEMORY_MIN);
}

unsigned params_choose_threads(uint64_t link_rate)
{
    unsigned for_memory = params_choose_threads_for_memory(link_rate);

    return MAX(for_memory, THREADS_MIN);
}

void params_put(struct buffer *buffer, const struct transfer_params *params)
{
    wire_put_u32(buffer, params->block_size);
    wire_put_u32(buffer, params->window);
    wire_put_u32(buffer, params->slots);
    wire_put_u32(buffer, params->lead);
    wire_put_u32(buffer, params->slots_max);
    wire_put_u8(buffer, params->encrypt);
    wire_put_u8(buffer, params->compress);
    wire_put_u8(buffer, params->has_differences);
    wire_put_u8(buffer, params->takes_proofs);
    wire_put_u8(buffer, params->sums_only);
}

void params_get(struct reader *reader, struct transfer_params *params)
{
    params->block_size = wire_get_bounded(reader, BLOCK_SIZE_MIN, BLOCK_SIZE_MAX);
    params->window = wire_get_bounded(reader, 1, WINDOW_MAX);
    params->slots = wire_get_bounded(reader, params->window + 1, FIRST_SLOTS_MAX);
    params->lead = wire_get_bounded(reader, 0, params->slots);
    params->slots_max = wire_get_bounded(reader, params->slots, SLOTS_MAX);
    params->encrypt = wire_get_u8(reader);
    params->compress = wire_get_u8(reader);
    params->has_differences = wire_get_u8(reader);
    params->takes_proofs = wire_get_u8(reader);
    params->sums_only = wire_get_u8(reader);
}
