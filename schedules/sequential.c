/* Every position gets every block from the source, as in a loop over scp. */
#include "schedules/schedule.h"

static uint32_t supplier(uint32_t members, uint32_t position, uint64_t block)
{
    return 0;
}

static uint32_t period(uint32_t members)
{
    return 1;
}

static bool time_hops(struct timetable *timetable, struct error *error)
{
    for (size_t i = 0; i < timetable->hop_count; i++) {
        struct hop *hop = &timetable->hops[i];

        hop->sender = 0;
        hop->round = (uint64_t)hop->block * (timetable->members - 1) + hop->receiver - 1;
    }
    return true;
}

const struct schedule sequential_schedule = {"sequential", supplier, NULL, period, time_hops};
