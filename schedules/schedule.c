#include "schedules/schedule.h"

#include <string.h>

#include "base/memory.h"

static const struct schedule *const schedules[SCHEDULE_KINDS] = {
    [SCHEDULE_CHAIN] = &chain_schedule,
    [SCHEDULE_TREE] = &tree_schedule,
    [SCHEDULE_BINOMIAL] = &binomial_schedule,
    [SCHEDULE_SEQUENTIAL] = &sequential_schedule,
};

const struct schedule *schedule_get(enum schedule_kind kind)
{
    return schedules[kind];
}

bool schedule_parse(const char *name, enum schedule_kind *kind, struct error *error)
{
    for (*kind = 0; *kind < SCHEDULE_KINDS; (*kind)++)
        if (strcmp(name, schedules[*kind]->name) == 0)
            return true;
    return FAIL(error, "'%s' is not auto, chain, tree, binomial or sequential", name);
}

size_t schedule_suppliers(const struct schedule *schedule, uint32_t members, uint32_t position,
                          uint32_t suppliers[static SCHEDULE_SUPPLIERS_MAX])
{
    size_t count = 0;

    for (uint32_t block = 0, period = schedule->period(members); block < period; block++) {
        uint32_t supplier = schedule->supplier(members, position, block);
        size_t known = 0;

        while (known < count && suppliers[known] != supplier)
            known++;
        if (known == count)
            suppliers[count++] = supplier;
    }
    return count;
}

static int compare_hops(const void *left_hop, const void *right_hop)
{
    const struct hop *left = left_hop, *right = right_hop;
    int order = number_compare(left->round, right->round);

    return order ? order : number_compare(left->sender, right->sender);
}

bool schedule_timetable(const struct schedule *schedule, struct timetable *timetable,
                        struct error *error)
{
    size_t count = (size_t)(timetable->members - 1) * timetable->blocks;

    timetable->hop_count = count;
    timetable->hops = memory_allocate(count, sizeof *timetable->hops, error);
    if (!timetable->hops)
        return false;
    for (size_t i = 0; i < count; i++) {
        timetable->hops[i].receiver = (uint32_t)(i / timetable->blocks + 1);
        timetable->hops[i].block = (uint32_t)(i % timetable->blocks);
    }
    if (count > 0 && !schedule->time_hops(timetable, error))
        return false;
    qsort(timetable->hops, count, sizeof *timetable->hops, compare_hops);
    return true;
}
