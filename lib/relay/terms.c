/*
 * The cost model counts in bytes of link time. A broadcast costs its size, plus a fixed overhead
 * for each block, plus one block and one latency for each hop that the last block must make.
 */
#include "relay/terms.h"

#include "relay/engine.h"

#define POOL_BYTES (24 * MIB)
#define WINDOW_BYTES (4 * MIB)
#define AUTO_BLOCK_MIN (32 * KIB)
#define AUTO_BLOCK_MAX (512 * KIB)
#define BLOCK_OVERHEAD (2.0 * KIB)
#define HOP_LATENCY (32.0 * KIB)
#define ASSUMED_STREAM_BYTES (256.0 * MIB)

/* Where links are shared by two flows, they are not kept quite full. */
#define BRANCHING_PENALTY 1.07

enum {
    WINDOW_MIN = 4,
    WINDOW_MAX = 64,
    SLOTS_MIN = 3 * WINDOW_MIN,
    SLOTS_MAX = 768,
    LIMITED_BLOCKS_PER_SECOND = 50, /* a limit on sending is kept a whole block at a time */
};

static double cost(const struct workload *workload, enum schedule_kind schedule, size_t block_size)
{
    double bytes = workload->bytes == SIZE_UNKNOWN ? ASSUMED_STREAM_BYTES : (double)workload->bytes;
    double hops =
        schedule == SCHEDULE_CHAIN ? workload->hosts : 2 * floor_log2(workload->hosts) + 2;
    double flow = bytes * (1 + BLOCK_OVERHEAD / (double)block_size);
    double fill = hops * (MIN((double)block_size, bytes) + HOP_LATENCY);
    double lead = POOL_BYTES - WINDOW_BYTES;

    if (schedule != SCHEDULE_CHAIN)
        flow *= BRANCHING_PENALTY;
    /* A paced source waits for the floor, which comes back only after the whole path. */
    if (workload->paced)
        flow *= MAX(1, (fill + hops * HOP_LATENCY + WINDOW_BYTES) / lead);
    return flow + fill;
}

uint32_t choose_block_size(const struct workload *workload, enum schedule_kind schedule)
{
    size_t best = AUTO_BLOCK_MIN;
    /* Blocks that come by several paths arrive out of order, so the window must hold more. */
    size_t largest = schedule == SCHEDULE_CHAIN ? AUTO_BLOCK_MAX : WINDOW_BYTES / WINDOW_MAX;

    if (workload->send_limit > 0)
        largest = MIN(largest, workload->send_limit / LIMITED_BLOCKS_PER_SECOND);
    for (size_t size = 2 * best; size <= largest; size *= 2)
        if (cost(workload, schedule, size) < cost(workload, schedule, best))
            best = size;
    return (uint32_t)best;
}

enum schedule_kind choose_schedule(const struct workload *workload)
{
    double chain = cost(workload, SCHEDULE_CHAIN, choose_block_size(workload, SCHEDULE_CHAIN));
    double tree = cost(workload, SCHEDULE_TREE, choose_block_size(workload, SCHEDULE_TREE));

    return chain <= tree ? SCHEDULE_CHAIN : SCHEDULE_TREE;
}

void choose_buffers(const struct workload *workload, struct terms *terms)
{
    terms->window = (uint32_t)MIN(MAX(WINDOW_BYTES / terms->block_size, WINDOW_MIN), WINDOW_MAX);
    terms->slots = (uint32_t)MIN(MAX(POOL_BYTES / terms->block_size, SLOTS_MIN), SLOTS_MAX);
    terms->lead = workload->paced ? terms->slots - terms->window : 0;
}

void put_terms(struct buffer *buffer, const struct terms *terms)
{
    put_u32(buffer, terms->block_size);
    put_u32(buffer, terms->window);
    put_u32(buffer, terms->slots);
    put_u32(buffer, terms->lead);
    put_u8(buffer, terms->encrypt);
    put_u8(buffer, terms->compress);
    put_u8(buffer, terms->sums_only);
}

void get_terms(struct reader *reader, struct terms *terms)
{
    terms->block_size = get_bounded(reader, BLOCK_SIZE_MIN, BLOCK_SIZE_MAX);
    terms->window = get_bounded(reader, 1, WINDOW_MAX);
    terms->slots = get_bounded(reader, terms->window + 1, SLOTS_MAX);
    terms->lead = get_bounded(reader, 0, terms->slots);
    terms->encrypt = get_u8(reader);
    terms->compress = get_u8(reader);
    terms->sums_only = get_u8(reader);
}
