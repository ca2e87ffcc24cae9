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

struct terms {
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

/* `block_size` is 0 if it is still to be chosen. */
enum schedule_kind choose_schedule(const struct workload *workload, uint32_t block_size);
uint32_t choose_block_size(const struct workload *workload, enum schedule_kind schedule);

/* Sets the window, the slots and the lead to suit `block_size`. */
void choose_buffers(const struct workload *workload, struct terms *terms);

/* A plan can widen the window, for links that hold more than it does. */
uint32_t choose_window(const struct workload *workload, enum schedule_kind schedule,
                       const struct terms *terms);
uint32_t widest_window(const struct terms *terms);

void put_terms(struct buffer *buffer, const struct terms *terms);
void get_terms(struct reader *reader, struct terms *terms);
