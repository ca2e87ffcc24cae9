/* The simulator's state, shared by simulator.c (time, faults, the planner) and node.c (a host). */
#pragma once

#include <setjmp.h>

#include "base/memory.h"
#include "relay/engine.h"
#include "tests/sim/simulator.h"
#include "tests/unit/dice.h"

#define LINK_TIMEOUT (3200 * MILLISECOND)

enum {
    BLOCK_LENGTH = 1000 /* The engines count this many bytes for a whole block. */
};

enum event_kind {
    /* These happen at the planner. */
    EVENT_TICK,
    EVENT_FAULT,
    EVENT_JOIN,
    EVENT_LOSS,
    EVENT_REPORT,
    EVENT_TROUBLE,
    EVENT_CANNOT_READ,

    /* These happen at a host. */
    EVENT_RUN,
    EVENT_HEARTBEAT,
    EVENT_PLAN,
    EVENT_PREPARED,
    EVENT_CONSUMED,
    EVENT_OLD_HASHED,
    EVENT_CHECKED,
    EVENT_WRITTEN,
    EVENT_LOADED,

    /* These happen at a link's consumer. */
    EVENT_CONNECTED,
    EVENT_ARRIVED,
    EVENT_SUPPLIER_LOST,

    /* These happen at a link's supplier. */
    EVENT_ASKED,
    EVENT_RECEIPT,
    EVENT_FLOOR,
    EVENT_SENT,
    EVENT_CONSUMER_LOST,
};

/* What a slot holds. A block's true content is its number plus one; an old sum is a content. */
struct slot_data {
    uint64_t block;
    uint64_t content;
    bool same; /* The answer has only the checksum. */
    bool gone;
    bool damaged;
};

struct answer {
    uint32_t ticket;
    uint32_t slot; /* It is NO_SLOT if the answer is "gone". */
    bool is_lent;
};

/* Each connection has a new generation, and each end knows the one that it has open, or 0. */
struct link {
    host_id consumer;
    host_id supplier;
    uint64_t consumer_end;
    uint64_t supplier_end;
    uint64_t supplier_last; /* The newest generation that the supplier has seen. */
    uint64_t broken;        /* Nothing of this generation or an older one gets through. */
    micros last_request_at;
    micros last_answer_at;
    ARRAY(struct answer) queue;
};

struct event {
    enum event_kind kind;
    host_id host; /* The host at which it happens. */
    host_id about;
    struct link *link;
    uint64_t generation;
    bool fell_silent;
    struct action action;
    struct slot_data slot_data;
    const struct shadow_slot *lent; /* The supplier's slot, if an answer arrives from a lent one. */
    uint64_t lent_uses;             /* The `uses` that it had when the answer left. */
    void *attachment;               /* A plan or a report, which the event owns. */
};

struct timed_event {
    micros at;
    uint64_t order;
    struct event *event;
};

/* The simulator's own record of a slot, against which it checks the engine. */
struct shadow_slot {
    struct slot_data slot_data;
    struct link *asked_on;
    bool working; /* It is being checked, or loaded. */
    bool writing;
    uint32_t sends;
    uint64_t uses; /* How often it has been given new content. */
};

struct node {
    struct world *world;
    host_id id;
    struct engine *engine;
    struct engine_buffers buffers;
    struct flow_mark mark;
    struct shadow_slot *slots;
    uint64_t *disk;
    bool *written;
    ARRAY(struct link *) links; /* The links on which it is the consumer. */
    uint64_t consumed;          /* The blocks that its command has taken, or the source has made. */
    bool consuming;
    bool run_due;
    micros wake_at;

    bool joined;
    bool dead;
    bool doomed; /* A fault excuses it from finishing. */
    micros frozen_until;
    micros heard_at;
    micros handshakes_end_at; /* Its last handshake is computed by then. */
    micros last_plan_at;
    micros last_message_at;
    micros throttle_free_at;
    micros uplink_time;
    micros downlink_time;
    micros uplink_free_at;
    micros downlink_free_at;
    unsigned damage_in_ten;
    bool bad_disk;
    bool no_source;
    uint64_t own_first; /* It is the fixed origin of the blocks from this one up to `own_end`. */
    uint64_t own_end;
    uint64_t spared;
    bool garbles;

    bool preparing;
    bool prepared;
    micros disk_free_at;
    micros hung_since; /* When its disk began work that it will never finish, or 0. */
    micros reading_since;
    micros reader_time; /* The time spent on the blocks that it has consumed. */
};

struct world {
    const struct scenario *scenario;
    struct simulation_result *result;
    struct error *error;
    jmp_buf on_failure;
    struct dice dice;
    micros now;
    uint64_t order;
    ARRAY(struct timed_event) events; /* A heap, with the earliest first. */
    struct event *current;
    struct node *nodes;
    struct planner *planner;
    host_id *neighbours;
    uint32_t *racks;
    struct origins origins;
    const struct world *last_pass; /* It is NULL in the first. */
    bool has_lost_origin;
    bool started;
    uint64_t generations;
    uint64_t released;
    unsigned copies_lost; /* The faults so far that each destroy one copy of a stream. */
};

/* Ends the simulation as failed unless `holds`. */
#define REQUIRE(world, holds, ...)                  \
    do {                                            \
        if (!(holds)) {                             \
            error_set((world)->error, __VA_ARGS__); \
            longjmp((world)->on_failure, 1);        \
        }                                           \
    } while (0)

void world_schedule(struct world *world, micros at, struct event event);

/* Returns a time `least` and some jitter from now, but not before `*last`, which it updates. */
micros world_later(struct world *world, micros least, micros *last);

/* Returns the scenario's window, slots and lead, widened for a plan's window. */
struct transfer_params world_params(const struct world *world, uint32_t window);

static inline bool node_receives(const struct node *node)
{
    const struct scenario *scenario = node->world->scenario;

    return node->id == SOURCE_HOST ? scenario->source_receives
                                   : node->id + scenario->idle_origins <= scenario->hosts;
}

bool world_is_partitioned(const struct world *world, host_id one, host_id other);
void *world_copy(struct world *world, const void *data, size_t size);

/* Returns when the host's disk will have done a piece of work that is given to it now. */
micros world_use_disk(struct world *world, struct node *node, enum disk_work work);

void node_init(struct node *node, struct world *world, host_id id);
void node_free(struct node *node);

/* Gives the node the origins, and its own blocks, once they have been shared out. */
void node_learn_origins(struct node *node);
void node_handle(struct node *node, const struct event *event);

/* Lets nothing more through the link, and each end learns of it after `delay`. */
void link_break(struct world *world, struct link *link, micros delay);
