/*
 * The planner decides who supplies whom. It has no sockets, files, threads or clock, and its work
 * grows with the number of hosts, not of blocks. Its sources are in relay/planner/.
 *
 * Members of a plan keep the host list's order, except that those of a rack are put together. A
 * host that is silent, slow, late, held by its disk or cut off from its supplier becomes a leaf. A
 * leaf that has caught up becomes a member again. Members that lack what others hold move behind
 * those, which spares the source.
 *
 * Every host_id that goes into or comes out of the planner, also within a plan or a report, is a
 * place in the broadcast's list of hosts. The coordinator translates it to and from the job's id.
 */
#pragma once

#include "relay/plan.h"

/* The source has the first place in the list. */
#define SOURCE_HOST ((host_id)0)

struct planner;

/* Where a host can still get blocks that it missed. */
enum fallback {
    FALLBACK_SOURCE, /* The source can read them again. */
    FALLBACK_DISKS,  /* Only hosts that wrote them have them, so the source waits for two hosts. */
    FALLBACK_NONE,   /* Nobody keeps them, so the source waits for every host. */
};

/* Where the payload enters the broadcast. With any but the first, the schedule must be a chain. */
enum origin_kind {
    ORIGINS_AT_SOURCE,
    ORIGINS_IN_TURNS, /* The members take turns to read what the source could. */
    ORIGINS_FIXED,    /* Each block has one origin, which need not join. */
    ORIGINS_GATHERED, /* Likewise, but only one host joins, and it is never the one to blame. */
};

static inline bool planner_has_fixed_origins(enum origin_kind kind)
{
    return kind == ORIGINS_FIXED || kind == ORIGINS_GATHERED;
}

struct planner_config {
    host_id host_count; /* The number of hosts, with the source. */
    enum schedule_kind schedule;
    uint32_t window;
    bool paced;           /* The source runs only a bounded distance ahead of the floor. */
    bool has_differences; /* See struct transfer_params. */
    enum fallback fallback;
    micros report_interval;
    micros timeout;      /* For how long a host may have no supplier that works. */
    uint64_t send_limit; /* The most bytes a second that a host may send, or 0 for no limit. */

    /*
     * For each host, the nearest one before it on the same machine, or else itself. A member is
     * supplied from there, so that blocks cross a machine's link once. It may be NULL if no hosts
     * share a machine. It stays the caller's, and is read anew for every plan.
     */
    const host_id *neighbours;

    /*
     * For each host, the number of its rack, which is 0 for the source and below `host_count`.
     * Plans visit the racks in that order, and keep blocks from entering one twice. It is NULL if
     * no rack is known. It stays the caller's, and is read anew for every plan.
     */
    const uint32_t *racks;

    /* Takes a host's part of a new plan to it. It must not call the planner. */
    void (*send_plan)(void *context, host_id host, const struct plan *plan);

    /*
     * The host found no working supplier for `timeout`, or is an origin from which nobody could get
     * blocks for as long, and has been removed. This may call planner_on_join, planner_on_loss and
     * the planner_found_ functions, but no other.
     */
    void (*give_up)(void *context, host_id host);
    void *context;

    enum origin_kind origins; /* A ring follows the list, and heeds no neighbours or racks. */
};

struct planner *planner_create(const struct planner_config *config, struct error *error);
void planner_destroy(struct planner *planner);

/*
 * Sends the plans that events have made necessary. Call it after them, and every report interval.
 * After a burst of ten plans it makes one in five intervals at most, whatever the events.
 */
void planner_run(struct planner *planner, micros now);

/* Changes the schedule and the window, once links have been measured. The window only grows. */
void planner_reshape(struct planner *planner, enum schedule_kind schedule, uint32_t window);

void planner_on_join(struct planner *planner, host_id id, micros now);
void planner_on_loss(struct planner *planner, host_id id);
void planner_on_size(struct planner *planner, uint64_t blocks);
void planner_on_report(struct planner *planner, host_id id, const struct report *report,
                       micros now);

/* The host `id` could not get blocks from its supplier under the plan with the number `plan`. */
void planner_on_trouble(struct planner *planner, host_id id, host_id supplier_id, uint32_t plan,
                        micros now);

/* The host `id` could not get blocks from an origin that its plan does not name. */
void planner_on_origin_trouble(struct planner *planner, host_id id, host_id origin_id, micros now);

/* The host cannot read the blocks for which members take turns. */
void planner_on_cannot_read(struct planner *planner, host_id id);

/* Neither of two live hosts can connect to the other, as when both are behind firewalls. */
void planner_on_unreachable(struct planner *planner, host_id consumer, host_id supplier);

/* Whether the host, as a leaf, still ran at under a third of the members' rate. */
bool planner_found_slow(const struct planner *planner, host_id id);

/* Whether the source has to supply the host, because no other could be reached. */
bool planner_found_unreachable(const struct planner *planner, host_id id);

/* Whether every receiver is a member, and has the suppliers that the schedule gives it. */
bool planner_found_all_well(const struct planner *planner);

/* Returns how often hosts should report. */
micros planner_report_interval(host_id host_count);
