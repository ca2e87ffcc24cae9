/*
 * Decides who supplies whom, with no sockets, files, threads or clock. Members of a plan keep the
 * host list's order. A host that is silent, slow, late, held by its disk or cut off from its
 * supplier becomes a leaf; one that has caught up becomes a member again. The work grows with
 * hosts, not with blocks.
 */
#pragma once

#include "relay/plan.h"

/* The planner numbers the hosts by their place in the broadcast's list, where the source is first.
 */
#define SOURCE_HOST ((host_id)0)

struct planner;

/* Where a host can still get blocks that it missed. */
enum fallback {
    FALLBACK_SOURCE, /* the source can read them again */
    FALLBACK_DISKS,  /* only from hosts that wrote them, so two must have before they are let go */
    FALLBACK_NONE,   /* nowhere: every host sets the pace */
};

struct planner_config {
    host_id host_count; /* the source included */
    enum schedule_kind schedule;
    uint32_t window;
    bool paced;
    enum fallback fallback;
    micros report_interval;
    micros timeout;

    /*
     * For each host, the nearest before it on the same machine, or itself. It is supplied from
     * there, so that blocks cross a machine's link once. NULL if all stand alone.
     */
    const host_id *neighbours;

    /* It must not call the planner. */
    void (*send_plan)(void *context, host_id host, const struct plan *plan);

    /*
     * The host found no working supplier for `timeout`, and has been removed. This may call
     * planner_on_join, planner_on_loss and the planner_found_ functions, but no other.
     */
    void (*give_up)(void *context, host_id host);
    void *context;
};

struct planner *planner_create(const struct planner_config *config, struct error *error);
void planner_destroy(struct planner *planner);

/*
 * Sends the plans that events have made necessary. Call it after them, and every interval. After a
 * burst of ten plans it makes one in five intervals at most, whatever the events.
 */
void planner_run(struct planner *planner, micros now);

/* For when the links have been measured. The window only grows. */
void planner_reshape(struct planner *planner, enum schedule_kind schedule, uint32_t window);

void planner_on_join(struct planner *planner, host_id host, micros now);
void planner_on_loss(struct planner *planner, host_id host);
void planner_on_size(struct planner *planner, uint64_t blocks);
void planner_on_report(struct planner *planner, host_id id, const struct report *report,
                       micros now);
void planner_on_trouble(struct planner *planner, host_id id, host_id supplier_id, uint32_t plan,
                        micros now);

/* Neither of two live hosts can connect to the other, as when both are behind firewalls. */
void planner_on_unreachable(struct planner *planner, host_id consumer, host_id supplier);

/* Whether the host, off the others' path, still ran at under a third of their rate. */
bool planner_found_slow(const struct planner *planner, host_id host);

/* Whether the source has to supply the host, because no other could be reached. */
bool planner_found_unreachable(const struct planner *planner, host_id host);

/* How often hosts should report. */
micros planner_report_interval(host_id host_count);
