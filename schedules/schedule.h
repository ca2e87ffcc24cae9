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
    SCHEDULE_SUPPLIERS_MAX = 34, /* A position has fewer than 2 * ceil(log2 members) suppliers. */
};

/* The values are fixed: they travel in plans. */
enum schedule_kind {
    SCHEDULE_CHAIN,
    SCHEDULE_TREE,
    SCHEDULE_BINOMIAL,
    SCHEDULE_SEQUENTIAL,
    SCHEDULE_KINDS,
};

/* Positions that are grouped by rack. The first rack is the source's, and may have no other. */
struct rack_layout {
    uint32_t count;
    const uint32_t *starts; /* The first position of each rack, and then the number of members. */
};

/* One block going from one position to another. */
struct hop {
    uint64_t round;
    uint32_t sender;
    uint32_t receiver;
    uint32_t block;
};

/* Every hop of a whole broadcast. The caller sets the fields before `hops`. */
struct timetable {
    uint32_t members;
    uint32_t blocks;
    bool open_ended;
    const struct rack_layout *racks; /* It may be NULL. */
    struct hop *hops;                /* There is one hop for each receiver and block. */
    size_t hop_count;
};

struct schedule {
    const char *name;

    /* Returns the position that supplies `block` to `position`, which is not 0. */
    uint32_t (*supplier)(uint32_t members, uint32_t position, uint64_t block);

    /*
     * Takes the place of `supplier` so that each block enters each rack once, with the same period.
     * Blocks that `supplier` takes from one position must still come from one. It is NULL if the
     * schedule has no such form. A chain needs none.
     */
    uint32_t (*supplier_in_racks)(const struct rack_layout *racks, uint32_t position,
                                  uint64_t block);

    /* Returns the number of blocks after which the suppliers repeat. */
    uint32_t (*period)(uint32_t members);

    /* Sets `round` and `sender` in each hop, whose `receiver` and `block` are set already. */
    bool (*time_hops)(struct timetable *timetable, struct error *error);
};

extern const struct schedule chain_schedule, tree_schedule, binomial_schedule, sequential_schedule;

const struct schedule *schedule_get(enum schedule_kind kind);
bool schedule_parse(const char *name, enum schedule_kind *kind, struct error *error);

/* Lists the distinct suppliers of `position`, that of block 0 first. Returns how many. */
size_t schedule_suppliers(const struct schedule *schedule, uint32_t members, uint32_t position,
                          uint32_t suppliers[static SCHEDULE_SUPPLIERS_MAX]);

/* Fills in `hops`, ordered by round and then by sender. The caller frees it, also on failure. */
bool schedule_timetable(const struct schedule *schedule, struct timetable *timetable,
                        struct error *error);
