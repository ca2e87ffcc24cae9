/* What the planner and the engines tell each other: plans one way, reports the other. */
#pragma once

#include "base/clock.h"
#include "base/host_id.h"
#include "base/wire.h"
#include "schedules/schedule.h"

/* The position of a host outside the schedule. It supplies nobody, so it holds nobody up. */
#define POSITION_LEAF UINT32_MAX

enum {
    REPORT_BACKLOGS_MAX = 8
};

struct plan_supplier {
    uint32_t position;
    host_id host;
};

/* One host's part of a plan. A higher number replaces a lower. */
struct plan {
    uint32_t number;
    enum schedule_kind schedule;
    uint32_t members; /* positions in the schedule, the source's included */
    uint32_t position;
    uint32_t window; /* blocks to ask ahead, as far as the host has room */

    /*
     * In a paced transfer the source runs only so far ahead of the floor: the lowest block that
     * some host still needs. A host that `paces` tells its first supplier the lowest of its own
     * and of its `followers`, the hosts that tell it theirs.
     */
    bool paces;
    uint32_t followers;

    /* A member's are those that the schedule names. A leaf takes them in turn. */
    uint32_t supplier_count;
    struct plan_supplier suppliers[SCHEDULE_SUPPLIERS_MAX];
};

/* How a supplier's link to one consumer is doing. The times are since its last report. */
struct backlog {
    host_id consumer;
    uint32_t blocks;  /* asked for, there for the consumer, and not yet stored by it */
    uint64_t timed;   /* bytes of those answers whose delays are known */
    micros delay;     /* their sum, each from sending the answer until it was stored */
    micros load_wait; /* for which nothing was sent, because the supplier had to read it first */
};

struct report {
    micros at;         /* by the reporter's own clock */
    uint32_t plan;     /* the number of the one that it follows */
    uint64_t low;      /* it holds every block below this */
    uint64_t written;  /* blocks so far, in any order */
    uint64_t received; /* bytes of answers so far */
    uint64_t sent;     /* bytes of its own answers so far */
    uint32_t damaged;  /* answers that failed their check */

    /* Time since the last report. Having no room for the next block counts as both. */
    micros disk_busy;  /* in which a block was being surveyed or stored */
    micros disk_bound; /* in which that left nothing to ask for */

    uint32_t backlog_count;
    struct backlog backlogs[REPORT_BACKLOGS_MAX]; /* the largest */
};

host_id plan_supplier_of(const struct plan *plan, uint64_t block);

/* Read it with wire_get_u32. */
void plan_put_duration(struct buffer *buffer, micros duration);
void plan_put(struct buffer *buffer, const struct plan *plan);
void report_put(struct buffer *buffer, const struct report *report);

/* These fail the reader on anything that does not fit a job of `host_count` hosts. */
void plan_get(struct reader *reader, host_id host_count, struct plan *plan);
void report_get(struct reader *reader, host_id host_count, struct report *report);
