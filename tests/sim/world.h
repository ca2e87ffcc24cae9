/* The simulator's state, shared by simulator.c (time, faults, the launcher) and node.c (a host). */
#pragma once

#include <setjmp.h>

#include "base/memory.h"
#include "relay/engine.h"
#include "tests/sim/simulator.h"
#include "tests/unit/dice.h"

#define LINK_TIMEOUT (3200 * MILLISECOND)

enum event_kind {
    /* At the launcher */
    EVENT_TICK,
    EVENT_FAULT,
    EVENT_JOIN,
    EVENT_LOSS,
    EVENT_REPORT,
    EVENT_TROUBLE,

    /* At a host */
    EVENT_RUN,
    EVENT_HEARTBEAT,
    EVENT_PLAN,
    EVENT_PREPARED,
    EVENT_CONSUMED,
    EVENT_OLD_HASHED,
    EVENT_WRITTEN,
    EVENT_LOADED,

    /* At a link's consumer */
    EVENT_CONNECTED,
    EVENT_ARRIVED,
    EVENT_SUPPLIER_LOST,

    /* At a link's supplier */
    EVENT_ASKED,
    EVENT_RECEIPT,
    EVENT_FLOOR,
    EVENT_SENT,
    EVENT_CONSUMER_LOST,
};

/* What a slot holds. A block's true content is its number plus one; a claim is a content. */
struct cargo {
    uint64_t block;
    uint64_t content;
    bool same; /* only the checksum */
    bool gone;
    bool damaged;
};

struct answer {
    uint32_t ticket;
    uint32_t slot; /* NO_SLOT for "gone" */
};

/* Each connection has a new generation, and each end knows the one that it has open, or 0. */
struct link {
    host_id consumer;
    host_id supplier;
    uint64_t consumer_end;
    uint64_t supplier_end;
    uint64_t supplier_last; /* the newest that the supplier has seen */
    uint64_t broken;        /* nothing of this generation or older gets through */
    micros last_request_at;
    micros last_answer_at;
    ARRAY(struct answer) queue;
};

struct event {
    enum event_kind kind;
    host_id host; /* where it happens */
    host_id about;
    struct link *link;
    uint64_t generation;
    bool fell_silent;
    struct action action;
    struct cargo cargo;
    void *attachment; /* a plan or a report */
};

struct appointment {
    micros at;
    uint64_t order;
    struct event *event;
};

struct shadow_slot {
    struct cargo cargo;
    struct link *asked_on;
    bool working; /* being stored from, or loaded */
    uint32_t sends;
};

struct node {
    struct world *world;
    host_id id;
    struct engine *engine;
    struct shadow_slot *slots;
    uint64_t *disk;
    bool *written;
    ARRAY(struct link *) links; /* on which it is the consumer */
    uint64_t consumed;          /* by a command, or at the source: produced */
    bool consuming;
    bool run_due;
    micros wake_at;

    bool joined;
    bool dead;
    bool doomed; /* a fault excuses it from finishing */
    micros frozen_until;
    micros heard_at;
    micros greeted_at; /* its last handshake is computed by then */
    micros last_plan_at;
    micros last_message_at;
    micros uplink_time;
    micros downlink_time;
    micros uplink_free_at;
    micros downlink_free_at;
    unsigned damage_in_ten;
    bool bad_disk;
    bool garbles;

    bool preparing;
    bool prepared;
    micros disk_free_at;
    micros hung_since; /* the first work that its disk will never finish, or 0 */
    micros reading_since;
    micros reader_time; /* spent on the blocks that it has consumed */
};

struct world {
    const struct scenario *scenario;
    struct simulation_result *result;
    struct error *error;
    jmp_buf verdict;
    struct dice dice;
    micros now;
    uint64_t order;
    ARRAY(struct appointment) agenda; /* a heap */
    struct event *current;
    struct node *nodes;
    struct planner *planner;
    host_id *neighbours;
    bool started;
    uint64_t generations;
    uint64_t released;
    unsigned copies_lost; /* faults that each destroy one copy of a stream */
};

/* Ends the simulation as failed unless `holds`. */
#define REQUIRE(world, holds, ...)                  \
    do {                                            \
        if (!(holds)) {                             \
            error_set((world)->error, __VA_ARGS__); \
            longjmp((world)->verdict, 1);           \
        }                                           \
    } while (0)

void world_schedule(struct world *world, micros at, struct event event);

/* `least` and some jitter from now, but not before `*last`, which it updates. */
micros world_later(struct world *world, micros least, micros *last);

bool world_is_partitioned(const struct world *world, host_id one, host_id other);
void *world_copy(struct world *world, const void *data, size_t size);

/* When the host's disk will have done a piece of work that is given to it now. */
micros world_use_disk(struct world *world, struct node *node, enum disk_work work);

void node_init(struct node *node, struct world *world, host_id id);
void node_free(struct node *node);
void node_handle(struct node *node, const struct event *event);

/* Nothing more gets through, and each end learns of it after `delay`. */
void link_break(struct world *world, struct link *link, micros delay);
