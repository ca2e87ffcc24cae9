/*
 * The planning side of a broadcast, for the command and the library alike. It chooses the params,
 * admits hosts as they join, feeds their reports to the planner and sends out its plans, passes on
 * requests to be called back, and notices silence. Its owner carries the messages.
 *
 * Any host can be the source. Calls and messages name hosts by their ids. Only the planner counts
 * them by their place in the list, and this module translates.
 */
#pragma once

#include "base/loop.h"
#include "relay/params.h"
#include "relay/planner.h"
#include "transport/pair.h"

struct coordinator;

struct broadcast_host {
    host_id id;
    const char *name; /* For the log. It must outlive the coordinator. */
    uint64_t machine; /* See struct location, for this and the next. */
    uint64_t rack;
};

struct coordinator_config {
    struct loop *loop;

    /* The source, and then the others in the order that plans keep within a rack. It is copied. */
    const struct broadcast_host *hosts;
    size_t count;
    host_id host_count; /* All ids are below this. */

    struct workload workload;      /* The coordinator fills in its `hosts` and `racks`. */
    enum schedule_kind schedule;   /* SCHEDULE_KINDS to have it chosen. */
    struct transfer_params params; /* The flags, and the block size unless it is to be chosen. */
    bool small_pool;               /* Blocks that have left the pool are cheap to load again. */
    enum fallback fallback;
    enum origin_kind origins;
    bool waits_for_all; /* No plan is made until every host has joined or been removed. */

    micros report_interval;
    micros trouble_limit; /* For how long a host may have no supplier that works. */
    micros silence_limit;

    /* Takes a message to a host's participant. It must not call the coordinator. */
    void (*send)(void *context, host_id host, struct span message);

    /*
     * The host has been removed at the trouble limit. `trouble` is its last complaint or, for an
     * origin, the last one about it. It may be NULL.
     */
    void (*give_up)(void *context, host_id host, const char *trouble);

    /* The host has passed the silence limit. This is said once, even of a host that was removed. */
    void (*silent)(void *context, host_id host);

    /* Takes a line for the log. It `is_trouble` if a host cannot get blocks from a supplier. */
    void (*log)(void *context, bool is_trouble, const char *line);
    void *context;
};

/* What the coordinator knows of one host. */
struct host_progress {
    uint64_t low;       /* It holds every block below this. */
    uint64_t bytes;     /* The bytes of payload that its sink has taken. */
    uint32_t damaged;   /* The answers that it got and that failed their check. */
    uint64_t backlog;   /* The blocks that waited for its link, summed over all reports. */
    char transport[32]; /* The worst transport that it has been supplied over, or "". */
    bool slow;          /* See planner_found_slow. */
    bool unreachable;   /* The source supplies it, because no other host could be reached. */
};

struct coordinator *coordinator_create(const struct coordinator_config *config,
                                       struct error *error);
void coordinator_destroy(struct coordinator *self);

/* What every participant's transfer must use. */
const struct transfer_params *coordinator_params(const struct coordinator *self);

/* The present schedule. One that was chosen may change once a round trip has been measured. */
enum schedule_kind coordinator_schedule(const struct coordinator *self);

/* The round trip between hosts as measured, or else the one in the config's workload. */
micros coordinator_round_trip(const struct coordinator *self);

/* Whether some host has been admitted to the plans. */
bool coordinator_has_started(const struct coordinator *self);
struct host_progress coordinator_progress(const struct coordinator *self, host_id host);

/*
 * Gives a host's machine and addresses, for an owner that learns them only as hosts log in. Plans
 * then carry the addresses. Call it at most once for a host.
 */
bool coordinator_describe(struct coordinator *self, host_id host, uint64_t machine,
                          const struct pair_addresses *addresses, struct error *error);

/* The host's transfer is ready for a plan. A host may join again after it has been removed. */
void coordinator_join(struct coordinator *self, host_id host);

/*
 * Leaves the host out of the plans from now on, and does not wait for it to join. It can still be
 * asked as an origin. The source stays in the plans.
 */
void coordinator_remove(struct coordinator *self, host_id host);

/* The payload has this many blocks, or has grown to them. */
void coordinator_set_size(struct coordinator *self, uint64_t blocks);

/* Call it whenever the host is heard from. The first call begins the watch for its silence. */
void coordinator_hear(struct coordinator *self, host_id host);

/* Takes a message from the participant of a host in the list. False if it is malformed. */
bool coordinator_receive(struct coordinator *self, host_id from, struct span bytes);

/* Call it at every report interval, before the source's participant reports. */
void coordinator_tick(struct coordinator *self);

/* While a broadcast rests, it has no blocks to move, and that time counts against no host. */
void coordinator_set_resting(struct coordinator *self, bool resting);

/* Whether the present plan and params will do for another payload, of so many bytes. */
bool coordinator_suits(const struct coordinator *self, uint64_t bytes);

/* Makes no more plans. The watch for silence goes on. */
void coordinator_stop(struct coordinator *self);
