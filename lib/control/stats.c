#include "control/stats.h"

#include "base/cpu.h"
#include "base/memory.h"

/* A host whose own work took this share of the transfer set its pace, and the others waited. */
#define BUSY_SHARE 0.6

const char *activity_name(enum activity activity)
{
    static const char *const names[ACTIVITIES] = {"login", "read",  "network", "checksum",
                                                  "write", "flush", "prepare", "cpu"};

    return names[activity];
}

static micros work_of(const struct host_stats *stats)
{
    return stats->spent[ACTIVITY_READ] + stats->spent[ACTIVITY_CHECKSUM] +
           stats->spent[ACTIVITY_WRITE];
}

void stats_add_transfer(struct host_stats *stats, struct work_times work_times, micros duration)
{
    stats->spent[ACTIVITY_READ] += work_times.reading;
    stats->spent[ACTIVITY_CHECKSUM] += work_times.checking;
    stats->spent[ACTIVITY_WRITE] += work_times.writing;
    stats->spent[ACTIVITY_NETWORK] =
        MAX(duration - stats->spent[ACTIVITY_PREPARE] - work_of(stats), 0);
}

void stats_add_cpu(struct host_stats *stats, micros demand, unsigned threads, micros duration)
{
    unsigned cores = cpu_count();

    stats->spent[ACTIVITY_CPU] = MIN(MAX(demand, 0) / MIN(threads, cores), duration);
}

static host_id slowest_at(const struct host_stats *stats, size_t count, enum activity activity)
{
    host_id slowest = LAUNCHER_HOST;

    for (host_id id = 1; id < count; id++)
        slowest = stats[id].spent[activity] > stats[slowest].spent[activity] ? id : slowest;
    return slowest;
}

/*
 * A host that prepares holds up those that it supplies, and they count that as the network's time.
 */
static micros transfer_duration(const struct host_stats *stats, size_t count)
{
    micros longest = 0, preparing = 0;

    for (host_id id = 1; id < count; id++) {
        const micros *spent = stats[id].spent;

        preparing = MAX(preparing, spent[ACTIVITY_PREPARE]);
        longest =
            MAX(longest, spent[ACTIVITY_PREPARE] + work_of(&stats[id]) + spent[ACTIVITY_NETWORK]);
    }
    return longest - preparing;
}

static enum activity main_work_of(const struct host_stats *stats)
{
    enum activity most = ACTIVITY_READ;

    for (enum activity activity = ACTIVITY_CHECKSUM; activity <= ACTIVITY_WRITE; activity++)
        most = stats->spent[activity] > stats->spent[most] ? activity : most;
    return most;
}

/*
 * The limit is the busiest host's main work if that host was busy enough, or else the cores of the
 * host that wanted them most, or else the network at the host with the largest backlog. Work that
 * only waited for a core looks long too, so it must take longer than the cores do.
 */
static struct limit find_transfer_limit(const struct host_stats *stats, size_t count,
                                        micros duration)
{
    host_id busiest = LAUNCHER_HOST, most_backlog = LAUNCHER_HOST;
    host_id neediest = slowest_at(stats, count, ACTIVITY_CPU);
    micros enough = (micros)(BUSY_SHARE * (double)duration);

    for (host_id id = 1; id < count; id++) {
        busiest = work_of(&stats[id]) > work_of(&stats[busiest]) ? id : busiest;
        most_backlog = stats[id].backlog > stats[most_backlog].backlog ? id : most_backlog;
    }

    const struct host_stats *host = &stats[busiest];
    enum activity work = main_work_of(host);
    bool needs_cores = stats[neediest].spent[ACTIVITY_CPU] >= enough;

    if (work_of(host) >= enough &&
        (!needs_cores || host->spent[work] >= host->spent[ACTIVITY_CPU] ||
         host->spent[ACTIVITY_CHECKSUM] >= enough))
        return (struct limit){work, busiest};
    return needs_cores ? (struct limit){ACTIVITY_CPU, neediest}
                       : (struct limit){ACTIVITY_NETWORK, most_backlog};
}

/* Logins, preparing, the transfer and the flush follow each other, so the longest is the limit. */
struct limit stats_find_limit(const struct host_stats *stats, size_t count)
{
    static const enum activity others[] = {ACTIVITY_LOGIN, ACTIVITY_PREPARE, ACTIVITY_FLUSH};
    micros longest = transfer_duration(stats, count);
    struct limit limit = find_transfer_limit(stats, count, longest);

    for (size_t i = 0; i < COUNT_OF(others); i++) {
        host_id host = slowest_at(stats, count, others[i]);

        if (stats[host].spent[others[i]] > longest) {
            longest = stats[host].spent[others[i]];
            limit = (struct limit){others[i], host};
        }
    }
    return limit;
}
