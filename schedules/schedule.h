/*
 * Broadcast schedules, as pure functions. Positions run from 0, the source, to `members - 1`.
 * In a round a position sends at most one block and receives at most one.
 *
 * Transfers follow the open-ended form of a schedule, in which nothing depends on the number of
 * blocks, so that files and streams travel alike. Knowing the number can save one round.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"
#include "base/number.h"

enum {
    SCHEDULE_MEMBERS_MAX = 65537,
    SCHEDULE_SUPPLIERS_MAX = 34, /* a position's suppliers: below 2 * ceil(log2 members) */
};

/* The values are fixed: they travel in plans. */
enum schedule_kind {
    SCHEDULE_CHAIN,
    SCHEDULE_TREE,
    SCHEDULE_BINOMIAL,
    SCHEDULE_SEQUENTIAL,
    SCHEDULE_KINDS,
};

struct hop {
    uint64_t round;
    uint32_t sender;
    uint32_t receiver;
    uint32_t block;
};

struct timetable {
    uint32_t members;
    uint32_t blocks;
    bool open_ended;
    struct hop *hops; /* one for each receiver and block */
    size_t hop_count;
};

struct schedule {
    const char *name;

    /* Which position supplies `block` to `position`, which is not 0. */
    uint32_t (*supplier)(uint32_t members, uint32_t position, uint64_t block);

    /* After how many blocks the suppliers repeat. */
    uint32_t (*period)(uint32_t members);

    /* Completes the hops, of which `receiver` and `block` are filled in. */
    bool (*time_hops)(struct timetable *timetable, struct error *error);
};

extern const struct schedule chain_schedule, tree_schedule, binomial_schedule, sequential_schedule;

const struct schedule *schedule_get(enum schedule_kind kind);
bool schedule_parse(const char *name, enum schedule_kind *kind, struct error *error);

/* Lists the distinct suppliers of `position`, that of block 0 first. Returns how many. */
size_t schedule_suppliers(const struct schedule *schedule, uint32_t members, uint32_t position,
                          uint32_t suppliers[static SCHEDULE_SUPPLIERS_MAX]);

/* Fills in `hops`, for the caller to free, ordered by round and then by sender. */
bool schedule_timetable(const struct schedule *schedule, struct timetable *timetable,
                        struct error *error);
