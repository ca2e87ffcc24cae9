/* simulate FIRST_SEED COUNT: runs that many scenarios, and stops at the first that fails. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/parse.h"
#include "tests/sim/simulator.h"

static void describe(const struct scenario *scenario)
{
    static const char *const faults[FAULT_KINDS] = {
        "crash", "freeze",    "slow",         "slow uplink", "damage",    "ruin",      "bad disk",
        "reset", "partition", "garbled asks", "no source",   "disk hang", "disk crawl"};
    static const char *const fallbacks[] = {"the source", "disks", "none"};
    static const char *const origins[] = {"the source", "in turns", "fixed", "gathered"};

    printf("  %u hosts, %u a machine, %" PRIu64
           " blocks, %s, window %u, %u slots, %s, fallback: %s\n",
           scenario->hosts, MAX(scenario->per_machine, 1), scenario->blocks,
           schedule_get(scenario->schedule)->name, scenario->window, scenario->slots,
           scenario->paced ? "paced" : "not paced", fallbacks[scenario->fallback]);
    printf("  origins: %s, %u of them idle%s\n", origins[scenario->origins], scenario->idle_origins,
           scenario->source_receives ? "; the source receives" : "");
    for (const struct fault *fault = scenario->faults;
         fault < scenario->faults + scenario->fault_count; fault++)
        printf("  at %.3f s: %s of host %u (other %u, work %u, for %.3g s)\n",
               clock_seconds(fault->at), faults[fault->kind], fault->host, fault->other,
               fault->work, clock_seconds(fault->duration));
}

int main(int count, char **arguments)
{
    uint64_t first, seeds;
    struct error error;

    if (count != 3 || !parse_number(arguments[1], INT64_MAX, &first, &error) ||
        !parse_number(arguments[2], INT64_MAX, &seeds, &error)) {
        fprintf(stderr, "usage: simulate FIRST_SEED COUNT\n");
        return 2;
    }
    for (uint64_t seed = first; seed < first + seeds; seed++) {
        struct scenario scenario = scenario_from_seed(seed);
        struct simulation_result result;
        bool ok = simulate(&scenario, &result, &error);

        free(result.outcomes);
        if (!ok) {
            printf("seed %" PRIu64 " fails %s\n", seed, error.text);
            describe(&scenario);
            return 1;
        }
    }
    printf("%" PRIu64 " seeds pass\n", seeds);
    return 0;
}
