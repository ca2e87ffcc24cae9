/* The settings that all hosts of a broadcast share, and how `auto` chooses them. */
#pragma once

#include "base/clock.h"
#include "base/memory.h"
#include "relay/plan.h"

#define BLOCK_SIZE_MIN (4 * KIB)
#define BLOCK_SIZE_MAX (16 * MIB)
#define SIZE_UNKNOWN UINT64_MAX

/* A shorter or unmeasured round trip counts as this, which is about what waking a thread takes. */
#define ROUND_TRIP_ASSUMED ((micros)50)

struct transfer_params {
    uint32_t block_size;
    uint32_t window; /* How many blocks a host asks ahead, unless a plan widens that. */
    uint32_t slots;  /* The number of buffers in a host's pool, until a wider window needs more. */
    uint32_t lead;   /* How many blocks the source may run ahead of the floor, or 0 if not paced. */
    uint32_t slots_max;
    bool encrypt;
    bool compress;
    bool has_differences; /* The origins have an older version, and may answer with differences. */
    bool takes_proofs;    /* An origin reads no extent that its consumer has proven to be right. */
    bool sums_only;       /* Answers carry checksums and no data, except for the preamble. */
};

/* What is known of a broadcast when its params are chosen. */
struct workload {
    uint32_t hosts; /* The number of hosts, without the source. */
    uint32_t racks; /* The number of racks that they are in. 0 counts as 1. */
    uint64_t bytes; /* The size of the payload, or SIZE_UNKNOWN. */
    bool paced;
    bool has_fixed_origins;
    bool is_in_memory;   /* The payload is in the callers' memory, and not in files or a stream. */
    uint64_t send_limit; /* The most bytes a second that a host may send, or 0 for no limit. */
    uint64_t link_rate;  /* The bytes a second that a link carries, or 0 if that is unknown. */
    uint64_t memory;   /* The most bytes that a process may use for blocks, or 0 for the default. */
    micros round_trip; /* It is 0 until it has been measured. */
};

/*
 * Completes `params`, whose flags are set and whose block size is set or 0. Returns `schedule`, or
 * the best one if that is SCHEDULE_KINDS. A `small_pool` is enough if blocks are in memory anyway.
 */
enum schedule_kind params_choose(const struct workload *workload, enum schedule_kind schedule,
                                 bool small_pool, struct transfer_params *params);

/* Returns the quickest schedule. `block_size` is 0 if it is still to be chosen. */
enum schedule_kind params_choose_schedule(const struct workload *workload, uint32_t block_size);
uint32_t params_choose_block_size(const struct workload *workload, enum schedule_kind schedule);

/* Whether a broadcast that is set up already is as quick as the best one that has yet to be. */
bool params_suit(const struct workload *workload, enum schedule_kind schedule, uint32_t block_size);

/* Sets the window, the slots and the lead to suit `block_size` and the limit on memory. */
void params_choose_buffers(const struct workload *workload, struct transfer_params *params);

/* Whether each link will carry enough that it pays to compare its paths, and to use every rail. */
bool params_moves_bulk(const struct transfer_params *params, enum schedule_kind schedule,
                       uint64_t bytes);

/* Returns the bytes a second that a link is taken to carry. */
double params_expected_rate(const struct workload *workload);

/*
 * Returns the window that keeps a link full if each block also waits for `delay` on its host. It is
 * at least that of `params`, and may exceed the widest.
 */
uint32_t params_choose_window(const struct workload *workload, enum schedule_kind schedule,
                              const struct transfer_params *params, micros delay);

/* These return the widest window that `slots` allows, and that `slots_max` does. */
uint32_t params_widest_first_window(const struct transfer_params *params);
uint32_t params_widest_window(const struct transfer_params *params);

/*
 * These return how many fixed origins can take turns block by block, and the window that they need.
 * A block from the furthest of them has to pass all the others, and its place waits for as long.
 */
uint32_t params_origins_at_once(const struct transfer_params *params);
uint32_t params_window_for_origins(const struct transfer_params *params);

/*
 * Returns the params with a plan's window, as far as that is allowed, and the slots and lead for
 * it.
 */
struct transfer_params params_widen(const struct transfer_params *params, uint32_t window);

/* Reads a limit on memory, such as "1G". */
bool params_parse_memory(const char *text, uint64_t *memory, struct error *error);

/* Fails if a limit is too low for a size of block. Either may be 0, if it was not given. */
bool params_check_memory(uint64_t memory, uint32_t block_size, struct error *error);

/*
 * Returns how many workers suit this host, whose links carry `link_rate` together, or 0 if unknown.
 */
unsigned params_choose_threads(uint64_t link_rate);

/* Does the same for blocks that come from memory and go to memory. */
unsigned params_choose_threads_for_memory(uint64_t link_rate);

void params_put(struct buffer *buffer, const struct transfer_params *params);
void params_get(struct reader *reader, struct transfer_params *params);
