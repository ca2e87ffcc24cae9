/*
 * Runs the real engines and the real planner against a model of links, disks and the control
 * channel. Everything follows from the scenario, so a failure can be repeated from its seed.
 *
 * On every action it checks that no slot is used for two things or lies outside the pool, that a
 * host serves only what it holds, and that it stores each block once and with the right content.
 * At the end, every host that was not destroyed must hold every block.
 */
#pragma once

#include "relay/planner.h"

#define FOR_EVER (INT64_MAX / 2)

enum {
    FAULTS_MAX = 16
};

enum fault_kind {
    FAULT_CRASH,
    FAULT_FREEZE,      /* for `duration`, as after a cut cable or SIGSTOP */
    FAULT_SLOW,        /* both directions drop to a tenth */
    FAULT_SLOW_UPLINK, /* only sending does */
    FAULT_DAMAGE,      /* a tenth of the answers to the host are damaged */
    FAULT_RUIN,        /* all are */
    FAULT_BAD_DISK,    /* it cannot read blocks back */
    FAULT_RESET,       /* its links break, once */
    FAULT_PARTITION,   /* between it and `other`, for `duration` */
    FAULT_GARBLE,      /* every ask that it sends costs it the link */
    FAULT_DISK_HANG,   /* its disk does no `work` for `duration` */
    FAULT_DISK_CRAWL,  /* for `duration`, that takes ten times as long as a block on a link */
    FAULT_KINDS,
};

/* Bits. Where hosts keep no copy, writing is what the unpacker or the command does. */
enum disk_work {
    WORK_IN_MEMORY = 0,
    WORK_PREPARE = 1,
    WORK_HASH_OLD = 2,
    WORK_WRITE = 4,
    WORK_READ_BACK = 8,
    WORK_ANY = 15,
};

struct fault {
    enum fault_kind kind;
    micros at;
    micros duration;
    host_id host;
    host_id other;
    unsigned work;
};

struct scenario {
    uint64_t seed;
    host_id hosts;       /* receivers */
    host_id per_machine; /* So many hosts in a row, the source included, are on one machine. */
    uint64_t blocks;
    enum schedule_kind schedule;
    uint32_t window;
    uint32_t slots;
    bool paced;
    bool hosts_keep;
    enum fallback fallback;
    micros block_time;     /* on one link */
    micros work_time;      /* to load, survey or store a block */
    micros disk_time;      /* for which each of those also has a host's one disk to itself */
    micros prepare_time;   /* after a host's first plan, before it has any room */
    micros prepare_spread; /* the most that a host takes longer */
    micros handshake_time; /* of a processor, for each link */
    micros latency;
    micros jitter; /* of every delay */
    micros login_spread;
    bool old_content;
    bool source_cut_off; /* from every host, for ever */
    size_t fault_count;
    struct fault faults[FAULTS_MAX];
};

struct fate {
    micros done_at; /* 0 if it never was */
    bool found_slow;
    bool given_up;
};

struct simulation_result {
    struct fate *fates; /* by host id, for the caller to free */
    uint64_t source_blocks_sent;
    uint32_t plans;
    uint64_t planner_events; /* messages to the launcher, and plans from it */
    micros started_at;
};

/* A file, with no faults. */
struct scenario scenario_plain(host_id hosts, uint64_t blocks, enum schedule_kind schedule);

/* Any kind of transfer, with any mix of faults. */
struct scenario scenario_from_seed(uint64_t seed);

/* False, with the rule that was broken. */
bool simulate(const struct scenario *scenario, struct simulation_result *result,
              struct error *error);
