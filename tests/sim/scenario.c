/* The scenarios that the simulator runs: a plain one for tests to vary, and random ones. */
#include "base/memory.h"
#include "tests/sim/simulator.h"
#include "tests/unit/dice.h"

struct scenario scenario_plain(host_id hosts, uint64_t blocks, enum schedule_kind schedule)
{
    return (struct scenario){.hosts = hosts,
                             .blocks = blocks,
                             .schedule = schedule,
                             .window = 32,
                             .slots = 192,
                             .hosts_keep = true,
                             .fallback = FALLBACK_SOURCE,
                             .block_time = 2 * MILLISECOND,
                             .work_time = 20,
                             .latency = 50,
                             .jitter = 20};
}

struct scenario scenario_ring(host_id hosts, uint64_t blocks, enum origin_kind origins)
{
    struct scenario scenario = scenario_plain(hosts, blocks, SCHEDULE_CHAIN);

    scenario.origins = origins;
    scenario.turn_length = 32;
    scenario.origins_at_once =
        origins == ORIGINS_GATHERED || hosts <= ORIGINS_AT_ONCE_MAX ? ORIGINS_AT_ONCE_MAX : 1;
    scenario.idle_origins = origins == ORIGINS_GATHERED ? hosts - 1 : 0;
    return scenario;
}

static void spread_origins(struct dice *dice, struct scenario *scenario)
{
    scenario->origins = (enum origin_kind)(1 + roll(dice, 3));
    scenario->schedule = SCHEDULE_CHAIN;
    scenario->turn_length = 1 + (uint32_t)roll(dice, 20);
    scenario->origins_at_once = 1 + (uint32_t)roll(dice, ORIGINS_AT_ONCE_MAX);
    if (scenario->origins == ORIGINS_FIXED && roll(dice, 2))
        scenario->idle_origins = (host_id)roll(dice, scenario->hosts);
    if (scenario->origins != ORIGINS_GATHERED)
        return;
    /* The one receiver runs on the launcher's machine, so its faults would be the job's. */
    scenario->idle_origins = ++scenario->hosts - 1;
    for (size_t i = 0; i < scenario->fault_count; i++)
        scenario->faults[i].host++;
}

static struct fault random_fault(struct dice *dice, const struct scenario *scenario)
{
    uint64_t span = scenario->blocks * (uint64_t)scenario->block_time +
                    (uint64_t)(2 * SECOND * (micros)roll(dice, 2));
    struct fault fault = {.kind = (enum fault_kind)roll(dice, FAULT_KINDS)};

    fault.at = (micros)roll(dice, span + 1);
    fault.duration = roll(dice, 3) == 0 ? FOR_EVER : (micros)roll(dice, 8 * SECOND);
    fault.host = 1 + (host_id)roll(dice, scenario->hosts);
    /* Neighbours are the ones most likely to be talking. */
    fault.other = roll(dice, 2) ? fault.host - 1 : (host_id)roll(dice, scenario->hosts + 1);
    fault.work = roll(dice, 2) ? WORK_ANY : 1U << roll(dice, 4);
    if (fault.kind >= FAULT_DISK_HANG && roll(dice, 2))
        fault.at = 0;
    /* Cut off from the source for good, a host can depend on luck in who else is left. */
    if (fault.kind == FAULT_PARTITION && fault.other == SOURCE_HOST)
        fault.duration %= 8 * SECOND;
    return fault;
}

struct scenario scenario_from_seed(uint64_t seed)
{
    struct dice dice = {.seed = seed};
    struct scenario scenario = {.seed = seed, .work_time = 20};
    /* 0 is a file, 1 files with other origins, 2 a stream, 3 a pipe and 4 an archive. */
    uint64_t kind = roll(&dice, 5);

    scenario.hosts = 1 + (host_id)roll(&dice, roll(&dice, 4) ? 10 : 40);
    scenario.blocks = roll(&dice, roll(&dice, 4) ? 200 : 6);
    scenario.schedule = (enum schedule_kind)roll(&dice, SCHEDULE_KINDS);
    scenario.window = 1 + (uint32_t)roll(&dice, 16);
    scenario.slots = scenario.window + 1 + (uint32_t)roll(&dice, 32);
    scenario.paced = kind >= 2;
    scenario.hosts_keep = kind <= 2;
    scenario.fallback = kind == 2 ? FALLBACK_DISKS : kind == 3 ? FALLBACK_NONE : FALLBACK_SOURCE;
    scenario.block_time = 100 + (micros)roll(&dice, 30 * MILLISECOND);
    scenario.latency = 1 + (micros)roll(&dice, roll(&dice, 2) ? 100 : 20 * MILLISECOND);
    scenario.jitter = (micros)roll(&dice, 5 * MILLISECOND);
    scenario.login_spread = (micros)roll(&dice, 2 * SECOND);
    scenario.old_content = scenario.hosts_keep && roll(&dice, 2);
    if (roll(&dice, 4) == 0)
        scenario.prepare_spread = (micros)roll(&dice, 6 * SECOND);
    if (roll(&dice, 4) == 0)
        scenario.disk_time = (micros)roll(&dice, 4 * (uint64_t)scenario.block_time);
    scenario.fault_count = roll(&dice, 6);
    for (size_t i = 0; i < scenario.fault_count; i++)
        scenario.faults[i] = random_fault(&dice, &scenario);
    if (roll(&dice, 4) == 0)
        scenario.per_machine = 2 + (host_id)roll(&dice, 3);
    if (roll(&dice, 2)) {
        scenario.slots_max = scenario.slots * (1 + (uint32_t)roll(&dice, 5));
        scenario.widens_at = 1 + (micros)roll(&dice, 3 * SECOND);
    }
    if (roll(&dice, 3) == 0)
        scenario.racks = 1 + (uint32_t)roll(&dice, 5);
    if (kind == 1)
        spread_origins(&dice, &scenario);
    scenario.source_receives = scenario.fallback == FALLBACK_SOURCE &&
                               scenario.origins <= ORIGINS_IN_TURNS && roll(&dice, 3) == 0;
    return scenario;
}
