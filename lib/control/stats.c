#include "control/stats.h"

#include "base/memory.h"

/* A host whose own work took this share of the transfer set its pace, and the others waited. */
#define BUSY_SHARE 0.6

const char *activity_name(enum activity activity)
{
    static const char *const names[ACTIVITIES] = {"login",    "read",  "network",
                                                  "checksum", "write", "flush"};

    return names[activity];
}

static micros work_of(const struct host_stats *stats)
{
    return stats->spent[ACTIVITY_READ] + stats->spent[ACTIVITY_CHECKSUM] +
           stats->spent[ACTIVITY_WRITE];
}

void stats_add_transfer(struct host_stats *stats, struct work_times work_times, unsigned threads,
                        micros duration)
{
    stats->spent[ACTIVITY_READ] += work_times.reading / threads;
    stats->spent[ACTIVITY_CHECKSUM] += work_times.checking / threads;
    stats->spent[ACTIVITY_WRITE] += work_times.writing / threads;
    stats->spent[ACTIVITY_NETWORK] = MAX(duration - work_of(stats), 0);
}

static host_id slowest_at(const struct host_stats *stats, size_t count, enum activity activity)
{
    host_id slowest = LAUNCHER_HOST;

    for (host_id id = 1; id < count; id++)
        slowest = stats[id].spent[activity] > stats[slowest].spent[activity] ? id : slowest;
    return slowest;
}

/* Gives the transfer's duration, and returns its limit: the busiest host's main activity if that
 * host was busy enough, or else the network at the host with the largest backlog. */
static struct limit find_transfer_limit(const struct host_stats *stats, size_t count,
                                        micros *duration)
{
    struct limit busiest = {ACTIVITY_READ, LAUNCHER_HOST},
                 most_backlog = {ACTIVITY_NETWORK, LAUNCHER_HOST};

    *duration = 0;
    for (host_id id = 0; id < count; id++) {
        if (id != LAUNCHER_HOST)
            *duration = MAX(*duration, work_of(&stats[id]) + stats[id].spent[ACTIVITY_NETWORK]);
        busiest.host = work_of(&stats[id]) > work_of(&stats[busiest.host]) ? id : busiest.host;
        most_backlog.host =
            stats[id].backlog > stats[most_backlog.host].backlog ? id : most_backlog.host;
    }
    for (enum activity activity = ACTIVITY_CHECKSUM; activity <= ACTIVITY_WRITE; activity++)
        if (stats[busiest.host].spent[activity] > stats[busiest.host].spent[busiest.activity])
            busiest.activity = activity;
    return (double)work_of(&stats[busiest.host]) >= BUSY_SHARE * (double)*duration ? busiest
                                                                                   : most_backlog;
}

/* Logins, the transfer and the flush follow each other, so the longest is the limit. */
struct limit stats_find_limit(const struct host_stats *stats, size_t count)
{
    static const enum activity others[] = {ACTIVITY_LOGIN, ACTIVITY_FLUSH};
    micros longest;
    struct limit limit = find_transfer_limit(stats, count, &longest);

    for (size_t i = 0; i < COUNT_OF(others); i++) {
        host_id host = slowest_at(stats, count, others[i]);

        if (stats[host].spent[others[i]] > longest) {
            longest = stats[host].spent[others[i]];
            limit = (struct limit){others[i], host};
        }
    }
    return limit;
}
