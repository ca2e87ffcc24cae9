/* What the planner knows of one host. Rates and capacities are in bytes a microsecond. */
#pragma once

#include "base/memory.h"
#include "relay/planner.h"

enum {
    AVOIDED_MAX = 8,
    REPORTS_PER_PERIOD = 3, /* The length of a measuring period, after which hosts are judged. */
    PERIODS_UNTIL_FOUND_SLOW = 2,
};

/* The roles after ROLE_MEMBER are the reasons for which a host can be a leaf. */
enum role {
    ROLE_ABSENT, /* It has not joined yet, or was lost. */
    ROLE_MEMBER,
    ROLE_BEHIND,   /* It was silent or late, and is not known to be slow. */
    ROLE_STALLED,  /* Its disk held the others up. */
    ROLE_SLOW,     /* Its link held the others up. */
    ROLE_REROUTED, /* A link between it and a supplier or its consumers does not work. */
};

/* What the reports of one measuring period add up to, for one host. */
struct measure {
    uint32_t reports;
    micros span; /* The time that the reports cover. */
    uint64_t received;
    uint64_t sent;
    uint64_t blocks; /* How far the host's `low` has risen. */
    uint64_t written;
    micros disk_busy;
    micros disk_bound;

    double backlog_in;       /* The mean backlog of the links to this host, summed. */
    double backlog_out;      /* The mean backlog of its links to members that are held back. */
    double backlogged_links; /* The mean number of its consumers with a notable backlog. */
    host_id main_supplier;   /* The supplier with the largest backlog for this host. */
    double main_backlog;     /* The largest share that one report added to `backlog_in`. */

    micros load_wait;         /* The time that it waited for its suppliers to load blocks. */
    micros longest_load_wait; /* The longest wait for a load that one report stated. */
    host_id slowest_loader;   /* The supplier that reported `longest_load_wait`. */

    /* A capacity is 0 if no answer was timed. */
    double capacity_in;        /* The capacity of its fastest link from a supplier. */
    double capacity_out;       /* The capacity of its fastest link to a consumer. */
    double consumers_capacity; /* The highest `capacity_in` among its consumers. */
};

struct host_state {
    host_id id; /* Its place in the broadcast's list. */
    enum role role;
    uint32_t demotions;  /* How often it was demoted. Some reasons count twice, and stalls never. */
    bool rejoined;       /* It is a member that has been a leaf. */
    uint32_t role_since; /* The number of the last plan before it got its role. */
    bool given_up;       /* The give_up callback is due for it. */
    micros heard_at;
    struct report last; /* Its latest report. */
    struct measure measure;

    /* Its part in the present plan, which positions.c and suppliers.c set. */
    uint32_t position; /* It is POSITION_LEAF unless host_is_scheduled. */
    uint32_t followers;
    uint32_t leaves;       /* As the last member of its rack: the leaves that the rack serves. */
    bool supplied_locally; /* It has ROLE_MEMBER but no position, as its own machine supplies it. */
    bool in_queue;         /* It has ROLE_BEHIND and is not silent. These supply each other. */
    host_id ahead;         /* The leaf that supplies it in the queue, or 0. */

    bool is_needy;    /* It lacks blocks that other members hold, so it comes after them. */
    bool cannot_read; /* It takes no turns as an origin. */

    /* Trouble that others have with it as an origin. */
    micros origin_failing_since;
    micros origin_failed_at;   /* When that was last reported, or 0. */
    host_id first_complainant; /* The host that has reported it first. */
    bool fails_several;

    /* Trouble with its links, which planner.c follows. */
    host_id avoided[AVOIDED_MAX]; /* A ring of the suppliers that failed it most recently. */
    uint32_t avoided_count;
    bool unreachable;        /* Only the source may supply it. */
    bool blamed_source;      /* As a member, it had trouble with the source since that reported. */
    host_id blamed_by;       /* The member that last had trouble with this host, or 0. */
    uint32_t damaged_before; /* Its count of damaged answers when its `low` last rose. */
    micros stuck_since;      /* Since when it has needed a supplier without getting further. */
    micros troubled_at;      /* When it last reported trouble, or 0. */

    /* The speed of its links, which slow_hosts.c and capacity.c judge. */
    double capacity;       /* The capacity of its fastest link, when one was last timed. */
    double shown_capacity; /* The highest since its rate last fell from `rate_when_shown`. */
    double rate_when_shown;
    uint32_t narrow_periods;    /* The periods in a row in which it was narrow or sent poorly. */
    uint32_t slow_periods;      /* The periods in which it was slow as a leaf. */
    uint32_t consumers_demoted; /* How many of its consumers were demoted for a backlog. */
    bool sends_poorly;          /* Its consumers get blocks much faster from others. */
    bool on_trial;              /* It was demoted in the present trial. */

    /* The speed of its disk, which slow_disks.c judges. */
    micros standstill; /* For how long its disk has been busy without letting a block through. */
    micros longest_standstill;
    micros holding_for;  /* For how long others have waited for its disk. */
    micros starved_for;  /* For how long it has waited for a supplier's disk. */
    uint32_t disk_plans; /* The plans that were made because of its own or a supplier's disk. */
    bool has_slow_disk;  /* It stalled and has not recovered, so it cannot be a member. */
    double stalled_pace; /* The blocks a microsecond that its disk took when it stalled. */
};

static inline bool host_is_leaf(const struct host_state *host)
{
    return host->role > ROLE_MEMBER;
}

/* Whether it is a member that is supplied through the schedule, and not by its own machine. */
static inline bool host_is_scheduled(const struct host_state *host)
{
    return host->role == ROLE_MEMBER && !host->supplied_locally;
}

static inline bool host_avoids(const struct host_state *host, host_id supplier)
{
    for (uint32_t i = 0; i < MIN(host->avoided_count, AVOIDED_MAX); i++)
        if (host->avoided[i] == supplier)
            return true;
    return false;
}

static inline bool host_is_measured(const struct host_state *host)
{
    return host->role != ROLE_ABSENT && host->measure.reports >= REPORTS_PER_PERIOD - 1;
}

/* Divides an amount from the host's measure by its span. Returns 0 if it reported too little. */
static inline double host_per_microsecond(const struct host_state *host, uint64_t amount)
{
    return host_is_measured(host) ? (double)amount / (double)host->measure.span : 0;
}

static inline double host_rate(const struct host_state *host)
{
    return host_per_microsecond(host, host->measure.received);
}

static inline double host_sending_rate(const struct host_state *host)
{
    return host_per_microsecond(host, host->measure.sent);
}

static inline bool host_is_disk_busy(const struct host_state *host)
{
    return host_is_measured(host) && 3 * host->measure.disk_busy > 2 * host->measure.span;
}

/* Whether its disk kept it from asking for more than a third of the time. */
static inline bool host_is_disk_bound(const struct host_state *host)
{
    return host_is_measured(host) && 3 * host->measure.disk_bound > host->measure.span;
}

static inline bool host_is_found_slow(const struct host_state *host)
{
    return host->slow_periods >= PERIODS_UNTIL_FOUND_SLOW;
}
