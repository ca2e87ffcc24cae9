/*
 * A transfer is one host's engine, pool and links for a broadcast. It turns the engine's actions
 * into traffic on the links and tasks for the workers, and their outcomes into the engine's events.
 * Call it only from its loop's thread.
 */
#pragma once

#include "links/links.h"
#include "relay/engine.h"
#include "relay/pipeline.h"
#include "relay/pool.h"

struct transfer;

enum transfer_side {
    SIDE_ORIGIN,
    SIDE_SINK,
    SIDES,
};

/* The values are fixed: they travel to the coordinator. */
enum link_event_kind {
    LINK_EVENT_ROUTE,       /* The link to the supplier `host` is up, by `route`. */
    LINK_EVENT_TROUBLE,     /* Under plan number `plan`, the supplier `host` fails for `cause`. */
    LINK_EVENT_NEEDS_CALL,  /* The supplier `host` cannot be dialled, and must call this host. */
    LINK_EVENT_UNREACHABLE, /* The consumer `host` asked for a call, but cannot be dialled. */
    LINK_EVENT_SEEKS,       /* The origin `host` is to be dialled, and no plan has named it. */
    LINK_EVENT_CANNOT_READ, /* This host, `host`, can take no more turns as an origin. */
    LINK_EVENT_KINDS,
};

/* What the broadcast's coordinator has to know about one of this host's links. */
struct link_event {
    enum link_event_kind kind;
    host_id host;
    uint32_t plan;
    bool at_origin; /* The trouble is with an origin that the plan does not name. */
    const char *cause;
    struct route route;
};

/* Transfers share their links, so an event may concern a host that takes no part in this one. */
struct link_observer {
    void (*tell)(struct link_observer *self, const struct link_event *event);
};

struct transfer_config {
    uint32_t id; /* It tells apart the transfers that share the links. */
    host_id self;
    host_id source;
    struct key key;
    struct transfer_params params;
    uint64_t forgets_from; /* Blocks from this one on are lost once released. It may be NO_BLOCK. */
    uint64_t ledger_wrap;  /* If not 0, the ledger keeps only so many blocks, of one extent each. */
    struct loop *loop;
    struct links *links;
    struct workers *workers;
    /* A pool that outlasts the transfer, for the next one to use again, or NULL. It may be all
     * zeros. */
    struct pool *pool;
    struct block_io *origin_io; /* It reads the blocks that this host is offered, or is NULL. */
    struct block_io *sink_io;   /* It takes all blocks. It is NULL if this host receives none. */
    struct link_observer *observer;

    /*
     * One of the two sides has stopped for good, and the other goes on. Like the other callbacks,
     * these come from the loop.
     */
    void (*origin_failed)(void *context, const struct error *cause);
    void (*sink_failed)(void *context, const struct error *cause);

    /* An answer has been checked, so transfer_low may have risen. */
    void (*advanced)(void *context);

    /*
     * The blocks below `floor` may be forgotten, after pacing or transfer_on_settled. It may be
     * NULL.
     */
    void (*released)(void *context, uint64_t floor);
    void *context;
};

/* Returns the fewest bytes of memory that the network must be able to register for the pool. */
size_t transfer_pool_min(const struct transfer_params *params);

struct transfer *transfer_create(const struct transfer_config *config, struct error *error);

/* Ends all traffic and callbacks. `retired` follows, from the loop, once no worker has any work. */
void transfer_retire(struct transfer *transfer, loop_callback *retired);

/* The transfer must have retired, or else the workers must have been destroyed. */
void transfer_destroy(struct transfer *transfer);

/* These pass on the events of engine.h. The links must know the addresses of a plan's hosts. */
void transfer_on_plan(struct transfer *transfer, const struct plan *plan);
void transfer_on_offer(struct transfer *transfer, uint64_t first, uint64_t end);
void transfer_on_origins(struct transfer *transfer, const struct origins *origins);
void transfer_on_sink_lost(struct transfer *transfer);
void transfer_on_settled(struct transfer *transfer, uint64_t floor);
void transfer_on_room(struct transfer *transfer, uint64_t limit, bool has_old_content);

/* This host cannot read the blocks for which hosts take turns, so the others must do without it. */
void transfer_give_up_turns(struct transfer *transfer);

/* The links have been given the addresses that a LINK_EVENT_SEEKS asked for. */
void transfer_on_found(struct transfer *transfer, host_id origin);

/* Spreads this host's asks over so many lanes. See struct tuning. */
void transfer_on_lanes(struct transfer *transfer, uint32_t lanes);

/*
 * Where the block I/O only passes blocks on to a reader, such as an unpacker, this gives the time
 * that the reader has spent on them so far. Reports count it as work of the disk.
 */
void transfer_on_reader_time(struct transfer *transfer, micros total);

/* While a transfer rests, it has no blocks to move, and its reports leave that time out. */
void transfer_set_resting(struct transfer *transfer, bool resting);

/* Returns the lowest block that this host lacks. */
uint64_t transfer_low(const struct transfer *transfer);

/* Returns how far the source may now run ahead of the floor. It only grows. */
uint32_t transfer_lead(const struct transfer *transfer);

/* The times in a report are those since the call before. */
void transfer_report(const struct transfer *transfer, struct report *report);

/* Returns the totals of all blocks that this host has read as an origin, or written. */
struct block_totals transfer_totals(const struct transfer *transfer, enum transfer_side side);

/* Returns the workers' times, divided by the most that have been at work together. */
struct work_times transfer_work_times(const struct transfer *transfer);

/* Returns the checksums of what has passed through one side. Any thread may read them. */
const struct ledger *transfer_ledger(const struct transfer *transfer, enum transfer_side side);
