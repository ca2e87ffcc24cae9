/*
 * The rules by which jobs take turns in a folder. Jobs that write different names work side by
 * side, each under a lock of its own. Hosts of one job that meet at a lock share the folder.
 *
 * These calls try once. Besides other errors they fail with the codes
 *
 *   EAGAIN       another job is in the way
 *   EINPROGRESS  likewise, but only for a moment
 *   EALREADY     another host of this job writes there; `rival` is set
 */
#pragma once

#include <stdatomic.h>

#include "base/clock.h"
#include "files/write/lock.h"
#include "payload/sink.h"

/* Who asks for a lock. */
struct claimant {
    const char *name; /* for people */
    uint64_t job;     /* random */
    uint32_t host;
    uint32_t overruled; /* a host of the job that has failed, and whose locks do not count */
    uint32_t rival;
    bool last_holder_may_live;    /* It has taken a lock for which that holds: see struct lock. */
    struct scope scope;           /* the names that it writes in the folder DEST */
    micros wait;                  /* for another job to end */
    const atomic_bool *cancelled; /* ends that wait */
    atomic_uint_least64_t
        *progress_count; /* grows during it, so that it is not taken for a dead disk */
};

void claimant_init(struct claimant *claimant, struct sink *sink);

/* Locks one domain of the folder at `path`, for a job that writes the names in `scope` there. */
bool claim_domain(struct lock *lock, const char *path, uint32_t domain, const struct scope *scope,
                  struct claimant *claimant, struct error *error);

/* Locks the first free domain of the working folder, unless another job writes the same names. */
bool claim_folder(struct lock *lock, struct claimant *claimant, struct error *error);

/* Gives a lock from claim_folder the claimant's present scope, on the same condition. */
bool claim_again(const struct lock *lock, struct claimant *claimant, struct error *error);

/*
 * Fails if the holder of a domain of the folder at `path` writes names in `scope`. Takes nothing.
 */
bool claim_check_free(const char *path, uint32_t domain, const struct scope *scope,
                      struct claimant *claimant, struct error *error);

/*
 * Locks a domain for a job whose hosts take turns there. If another of them has it, the code is
 * EAGAIN, and `*own_job` is set.
 */
bool claim_turn(struct lock *lock, const char *path, uint32_t domain, struct claimant *claimant,
                bool *own_job, struct error *error);

/* Locks a domain in order to remove its leftovers. Jobs that come meanwhile wait. */
bool claim_briefly(struct lock *lock, int parent, const char *path, uint32_t domain,
                   const struct claimant *claimant, struct error *error);

/* All zeros before the first try. */
struct claim_retry {
    micros deadline;
    micros pause;
};

/* After a try that failed with `error`: pauses and returns true if another is due. */
bool claim_retry(struct claim_retry *retry, struct claimant *claimant, const struct error *error);
