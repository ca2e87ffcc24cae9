/*
 * Runs the real engines and the real planner against a model of links, disks and the control
 * channel. Everything follows from the scenario, so a failure can be repeated from its seed.
 *
 * On every action it checks that no slot is used for two things or lies outside the pool, that a
 * host serves only what it holds, and that it writes each block once and with the right content.
 * At the end, every host that was not destroyed must hold every block.
 *
 * When a fixed origin is lost, a job begins another pass, in which other holders are the origins
 * and the hosts keep what they have written. So does a simulation.
 */
#pragma once

#include "relay/planner.h"
#include "relay/tuner.h"

#define FOR_EVER (INT64_MAX / 2)

enum {
    FAULTS_MAX = 16
};

enum fault_kind {
    FAULT_CRASH,
    FAULT_FREEZE,      /* The host stops for `duration`, as after a cut cable or SIGSTOP. */
    FAULT_SLOW,        /* Its link drops to a tenth of the rate, in both directions. */
    FAULT_SLOW_UPLINK, /* Its link drops to a tenth of the rate, for sending only. */
    FAULT_DAMAGE,      /* A tenth of the answers to the host are damaged. */
    FAULT_RUIN,        /* Every answer to the host is damaged. */
    FAULT_BAD_DISK,    /* It cannot read blocks back. */
    FAULT_RESET,       /* Its links break, once. */
    FAULT_PARTITION,   /* It and `other` cannot reach each other for `duration`. */
    FAULT_GARBLE,      /* Every ask that it sends costs it the link. */
    FAULT_NO_SOURCE,   /* It cannot read the blocks of which it is the origin. */
    FAULT_DISK_HANG,   /* Its disk does no `work` for `duration`. */
    FAULT_DISK_CRAWL,  /* For `duration`, its `work` takes ten times `block_time`. */
    FAULT_KINDS,
};

/* These are bits. Where hosts keep no copy, writing is what the unpacker or the command does. */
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
    host_id hosts;       /* The number of hosts, without the source. */
    host_id per_machine; /* So many hosts in a row, the source included, are on one machine. */
    uint32_t racks;      /* If not 0, the machines are dealt out among so many racks. */
    uint64_t blocks;
    enum schedule_kind schedule;
    uint32_t window;
    uint32_t slots;
    uint32_t slots_max;  /* The pools can grow to this, if it is more than `slots`. */
    micros widens_at;    /* If not 0, the plans have the widest window from then on. */
    struct tuner *tuner; /* If not NULL, it sets the window. It must agree with the other fields. */
    bool paced;
    bool hosts_keep;
    enum fallback fallback;
    micros block_time;     /* The time that a block takes on one link. */
    micros send_gap;       /* The least time between a host's sends, as under --bwlimit, or 0. */
    micros work_time;      /* The time to load, hash or write a block. */
    micros disk_time;      /* For how long a load, hash or write also occupies the host's disk. */
    micros prepare_time;   /* The time from a host's first plan until it has any room. */
    micros prepare_spread; /* The most that is added at random to `prepare_time`. */
    micros handshake_time; /* The processor time that making a link takes. */
    micros latency;
    micros jitter; /* The most that is added at random to every delay. */
    micros login_spread;
    bool old_content;
    host_id
        empty_hosts; /* If not 0, so many hosts come first and hold nothing, and the rest all. */
    enum origin_kind origins; /* With any but the first, only block 0 comes from the source. */
    host_id idle_origins;     /* So many hosts, the last in the list, receive nothing. */
    uint32_t turn_length;
    uint32_t origins_at_once;
    bool source_receives; /* The source gets a copy too. */
    bool source_cut_off;  /* No host can ever reach the source. */
    size_t fault_count;
    struct fault faults[FAULTS_MAX];
};

struct host_outcome {
    micros done_at; /* When it held every block, or 0 if it never did. */
    bool found_slow;
    bool given_up;
    uint64_t blocks_sent; /* The answers with data that it has sent to other hosts. */
    uint64_t blocks_read; /* Its loads as an origin. */
    uint32_t slots_touched;
    uint32_t suppliers; /* The other hosts that it has dialled. */
};

struct simulation_result {
    struct host_outcome *outcomes; /* One for each host, by id. The caller frees them. */
    uint64_t source_blocks_sent;
    uint32_t passes; /* All else is that of the last pass. */
    uint32_t plans;
    uint64_t planner_events; /* The messages to the planner, and the plans from it. */
    micros started_at;
};

/* Returns the broadcast of a file, with no faults. */
struct scenario scenario_plain(host_id hosts, uint64_t blocks, enum schedule_kind schedule);

/* Returns the same, with the hosts as origins. */
struct scenario scenario_ring(host_id hosts, uint64_t blocks, enum origin_kind origins);

/* Returns any kind of transfer, with any mix of faults. */
struct scenario scenario_from_seed(uint64_t seed);

/* Runs the scenario. If it returns false, `error` names the rule that was broken. */
bool simulate(const struct scenario *scenario, struct simulation_result *result,
              struct error *error);
