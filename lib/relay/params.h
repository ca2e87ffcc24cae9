/* The settings that all hosts of a transfer share, and how `auto` chooses them. */
#pragma once

#include "base/clock.h"
#include "base/memory.h"
#include "relay/plan.h"

#define BLOCK_SIZE_MIN (4 * KIB)
#define BLOCK_SIZE_MAX (16 * MIB)
#define SIZE_UNKNOWN UINT64_MAX

/* Shorter ones count as this, for the time that waking a thread takes. */
#define ROUND_TRIP_ASSUMED ((micros)50)

struct transfer_params {
    uint32_t block_size;
    uint32_t window;
    uint32_t slots;
    uint32_t lead; /* 0 if the transfer is not paced */
    bool encrypt;
    bool compress;
    bool sums_only; /* answers carry no data, but for the preamble */
};

struct workload {
    uint32_t hosts; /* receivers */
    uint64_t bytes; /* or SIZE_UNKNOWN */
    bool paced;
    uint64_t send_limit; /* bytes a second, or 0 */
    uint64_t link_rate;  /* likewise */
    micros round_trip;   /* 0 until it has been measured */
};

/*
 * Completes `params`, whose flags are set and whose block size is set or 0. Returns `schedule`, or
 * the best one if that is SCHEDULE_KINDS. A `small_pool` is enough if blocks are in memory anyway.
 */
enum schedule_kind params_choose(const struct workload *workload, enum schedule_kind schedule,
                                 bool small_pool, struct transfer_params *params);

/* `block_size` is 0 if it is still to be chosen. */
enum schedule_kind params_choose_schedule(const struct workload *workload, uint32_t block_size);
uint32_t params_choose_block_size(const struct workload *workload, enum schedule_kind schedule);

/* Sets the window, the slots and the lead to suit `block_size`. */
void params_choose_buffers(const struct workload *workload, struct transfer_params *params);

/* A plan can widen the window, for links that hold more than it does. */
uint32_t params_choose_window(const struct workload *workload, enum schedule_kind schedule,
                              const struct transfer_params *params);
uint32_t params_widest_window(const struct transfer_params *params);

void params_put(struct buffer *buffer, const struct transfer_params *params);
void params_get(struct reader *reader, struct transfer_params *params);
