/* Every position gets every block from the one before it. */
#include "schedules/schedule.h"

static uint32_t supplier(uint32_t members, uint32_t position, uint64_t block)
{
    return position - 1;
}

static uint32_t period(uint32_t members)
{
    return 1;
}

static bool time_hops(struct timetable *timetable, struct error *error)
{
    for (size_t i = 0; i < timetable->hop_count; i++) {
        struct hop *hop = &timetable->hops[i];

        hop->sender = hop->receiver - 1;
        hop->round = (uint64_t)hop->block + hop->sender;
    }
    return true;
}

const struct schedule chain_schedule = {"chain", supplier, NULL, period, time_hops};
