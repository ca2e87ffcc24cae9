/*
 * simulated RANKS GBITS LATENCY_US MIB [SCHEDULE BLOCK_KIB]: one broadcast of the real engine and
 * planner over modelled links, with the settings of `auto` unless others are given. Prints its
 * time in copies, the settings, and the planner's events for each host.
 */
#include <err.h>
#include <stdio.h>

#include "base/memory.h"
#include "relay/params.h"
#include "tests/sim/simulator.h"

/* What a core takes for a byte, at least for a block, and for a link. */
#define CHECKING_RATE 2e9
#define BLOCK_TIME_MIN 2e-6
#define HANDSHAKE_TIME 3e-4

#define LATENCY_UNSTRETCHED 1e-3

enum {
    HOPS_SIMULATED_MAX = 1 << 17
};

/* The simulator counts whole microseconds, so short times are stretched. */
static double seconds_for(struct scenario scenario, uint64_t blocks, double stretch,
                          uint64_t *events)
{
    struct simulation_result result;
    struct error error;
    micros last = 0;

    scenario.blocks = blocks;
    if (!simulate(&scenario, &result, &error))
        errx(EXIT_FAILURE, "%s", error.text);
    for (host_id id = 1; id <= scenario.hosts; id++)
        last = MAX(last, result.outcomes[id].done_at);
    free(result.outcomes);
    *events = result.planner_events;
    return clock_seconds(last - result.started_at) / stretch;
}

int main(int count, char **arguments)
{
    if (count != 5 && count != 7)
        errx(EXIT_FAILURE, "usage: simulated RANKS GBITS LATENCY_US MIB [SCHEDULE BLOCK_KIB]");

    double rate = strtod(arguments[2], NULL) * 1e9 / 8, latency = strtod(arguments[3], NULL) / 1e6;
    struct workload workload = {.hosts = (uint32_t)strtoul(arguments[1], NULL, 10) - 1,
                                .bytes = strtoull(arguments[4], NULL, 10) * MIB,
                                .link_rate = (uint64_t)rate};
    struct transfer_params params = {
        .block_size = count == 7 ? (uint32_t)(strtoul(arguments[6], NULL, 10) * KIB) : 0};
    enum schedule_kind schedule = SCHEDULE_KINDS;
    struct tuner tuner;
    struct error error;

    if (count == 7 && !schedule_parse(arguments[5], &schedule, &error))
        errx(EXIT_FAILURE, "%s", error.text);
    schedule = params_choose(&workload, schedule, false, &params);
    tuner_init(&tuner, &workload, &params, schedule, count == 7);
    /* As in a job, the round trip is known only once the block size is fixed. */
    tuner_on_round_trip(&tuner, false, (micros)(2 * latency * SECOND));
    schedule = tuner.tuning.schedule;

    double stretch = latency >= LATENCY_UNSTRETCHED
                         ? 1
                         : MAX(MIN(100e-6 * rate / params.block_size, 0.2 / latency), 1),
           ticks = stretch * SECOND;
    struct scenario scenario = {
        .hosts = workload.hosts,
        .schedule = schedule,
        .window = tuner.tuning.window,
        .slots = params_widen(&params, tuner.tuning.window).slots,
        .slots_max = params.slots_max,
        .hosts_keep = true,
        .fallback = FALLBACK_SOURCE,
        .block_time = (micros)(MAX(params.block_size / rate, BLOCK_TIME_MIN) * ticks + 0.5),
        .work_time = (micros)(params.block_size / CHECKING_RATE * ticks),
        .handshake_time = (micros)(HANDSHAKE_TIME * ticks),
        .latency = (micros)(latency * ticks)};
    uint64_t blocks = workload.bytes / params.block_size,
             most = MAX(HOPS_SIMULATED_MAX / workload.hosts, 4 * (uint64_t)scenario.window), events,
             fewer;

    /* A broadcast whose time need not be stretched runs whole, so that its window can grow. */
    if (latency >= LATENCY_UNSTRETCHED) {
        scenario.tuner = &tuner;
        tuner_on_size(&tuner, most = blocks);
    }

    double seconds = seconds_for(scenario, MIN(blocks, most), stretch, &events);

    /* Once the pipeline is full, every block adds the same time. */
    if (blocks > most) {
        uint64_t half = most / 2;

        seconds += (seconds - seconds_for(scenario, half, stretch, &fewer)) /
                   (double)(most - half) * (double)(blocks - most);
    }
    printf("%.3f %s %u %u %.1f%s\n", seconds / ((double)workload.bytes / rate + latency),
           schedule_get(schedule)->name, params.block_size / 1024, tuner.tuning.window,
           (double)events / workload.hosts, blocks > most ? " extrapolated" : "");
    return EXIT_SUCCESS;
}
