/*
 * The rules by which jobs take turns in a folder. Jobs that write different names work side by
 * side, each under a lock of its own. Hosts of one job that meet at a lock share the folder, and
 * only the one that has the lock writes.
 *
 * These calls try once. If one fails because somebody is in the way, it sets the claimant's
 * `obstacle`, from which claim_retry decides whether to wait.
 */
#pragma once

#include <stdatomic.h>

#include "base/clock.h"
#include "files/write/lock.h"
#include "payload/sink.h"

enum obstacle {
    OBSTACLE_NONE,
    OBSTACLE_OTHER_JOB, /* Another job writes the same names. The claimant waits up to `wait`. */
    OBSTACLE_BRIEF,     /* The holder will let go or state its names in a moment. */
    OBSTACLE_TURN,      /* Another host of this job has its turn. The wait has no limit. */
    OBSTACLE_WRITER,    /* Another host of this job, `writer`, writes there for both. */
};

/* The host of a job that asks for locks. */
struct claimant {
    const char *name; /* Who runs the job, as shown to whoever finds it in the way. */
    uint64_t job;     /* The job's random number. */
    uint32_t host;
    uint32_t failed_writer; /* A host of the job whose locks no longer count, or 0. */
    struct scope scope;     /* The names that the job writes in the folder DEST. */
    micros wait;            /* How long to wait for another job to end. */
    const atomic_bool *cancelled;
    atomic_uint_least64_t *progress_count; /* It grows during a wait, which is no dead disk. */

    enum obstacle obstacle; /* Who was in the way of the last try. */
    uint32_t writer;
    bool last_holder_may_live; /* It has taken a lock from a holder that had only fallen silent. */
};

void claimant_init(struct claimant *claimant, struct sink *sink);

/* Takes one lock in `folder`, for a job that writes the names in `scope` there. */
bool claim_lock(struct lock *lock, int folder, uint32_t lock_id, const struct scope *scope,
                struct claimant *claimant, struct error *error);

/*
 * Takes the first of the folder's own locks that is free, unless another job writes the same names.
 */
bool claim_folder(struct lock *lock, int folder, uint64_t folder_inode, struct claimant *claimant,
                  struct error *error);

/* Gives a lock from claim_folder the claimant's present scope, unless that meets another job's. */
bool claim_again(const struct lock *lock, uint64_t folder_inode, struct claimant *claimant,
                 struct error *error);

/* Fails if the holder of a lock in `folder` writes names in `scope`. It takes no lock. */
bool claim_check_free(int folder, uint32_t lock_id, const struct scope *scope,
                      struct claimant *claimant, struct error *error);

/* Takes a lock in a folder that the hosts of a job write one after the other. */
bool claim_turn(struct lock *lock, int folder, uint32_t lock_id, struct claimant *claimant,
                struct error *error);

/*
 * Takes a lock in order to remove the leftovers under it. Jobs that come meanwhile wait. It may run
 * on any thread, so it sets no obstacle: look at the lock's `is_busy`.
 */
bool claim_briefly(struct lock *lock, int folder, uint32_t lock_id, const struct claimant *claimant,
                   struct error *error);

/* All zeros is the state before the first try. */
struct claim_retry {
    micros deadline;
    micros pause;
};

/* Call it after a try has failed. If another is due, it pauses and returns true. */
bool claim_retry(struct claim_retry *retry, struct claimant *claimant);
