/*
 * The binomial pipeline of Ganesan and Seshadri, with RDMC's twins for sizes other than 2^d.
 *
 * The first 2^d positions are the corners of a cube, and exchange blocks along one dimension a
 * round. Each further position shares a corner with one of those, as its twin. One twin receives
 * from the cube while the other sends to it, and they swap parts after every round whose dimension
 * is set in the corner's number.
 */
#include "schedules/schedule.h"

#define OPEN_ENDED UINT64_MAX

struct cube {
    uint32_t dimensions;
    uint32_t shared_corners; /* The corners from 1 to this number have twins. */
    uint64_t last_block;
};

static struct cube cube_for(uint32_t members, uint64_t last_block)
{
    uint32_t dimensions = number_floor_log2(members);

    return (struct cube){dimensions, members - (1U << dimensions), last_block};
}

static uint32_t twin_offset(const struct cube *cube)
{
    return (1U << cube->dimensions) - 1;
}

static uint32_t dimension_bit(const struct cube *cube, uint64_t round)
{
    return 1U << (round % cube->dimensions);
}

/* Says whether the corner sends that block in that round. The source is corner 0. */
static bool sends(const struct cube *cube, uint32_t corner, uint64_t round, uint64_t block)
{
    uint64_t sent = round;

    if (corner > 0) {
        while (!(corner & dimension_bit(cube, sent)))
            sent++;
        if (sent < cube->dimensions)
            return false;
        sent -= cube->dimensions;
    }
    return sent == block || (block == cube->last_block && sent > block);
}

/* Returns the position that receives for the corner in that round, or else the one that sends. */
static uint32_t active_twin(const struct cube *cube, uint32_t corner, uint64_t round,
                            bool receiving)
{
    if (corner == 0 || corner > cube->shared_corners)
        return corner;

    uint64_t swaps = (uint64_t)__builtin_popcount(corner) * (round / cube->dimensions) +
                     (uint64_t)__builtin_popcount(corner & (dimension_bit(cube, round) - 1));
    return (swaps % 2 == 0) == receiving ? corner : corner + twin_offset(cube);
}

/* Returns the hop by which `block` reaches `position`. */
static struct hop arrival(const struct cube *cube, uint32_t position, uint64_t block)
{
    uint32_t corner = position > twin_offset(cube) ? position - twin_offset(cube) : position;
    uint64_t round = block;

    while (!sends(cube, corner ^ dimension_bit(cube, round), round, block))
        round++;

    uint32_t receiver = active_twin(cube, corner, round, true);
    if (receiver == position)
        return (struct hop){round,
                            active_twin(cube, corner ^ dimension_bit(cube, round), round, false),
                            position, (uint32_t)block};
    /* Its twin has received the block, and hands it over later. */
    round = block + cube->dimensions + (block != cube->last_block);
    return (struct hop){round, receiver, position, (uint32_t)block};
}

static uint32_t supplier(uint32_t members, uint32_t position, uint64_t block)
{
    struct cube cube = cube_for(members, OPEN_ENDED);

    return arrival(&cube, position, block).sender;
}

static uint32_t period(uint32_t members)
{
    return 2 * number_floor_log2(members);
}

static bool time_hops(struct timetable *timetable, struct error *error)
{
    struct cube cube =
        cube_for(timetable->members, timetable->open_ended ? OPEN_ENDED : timetable->blocks - 1);

    for (size_t i = 0; i < timetable->hop_count; i++)
        timetable->hops[i] = arrival(&cube, timetable->hops[i].receiver, timetable->hops[i].block);
    return true;
}

const struct schedule binomial_schedule = {"binomial", supplier, NULL, period, time_hops};
