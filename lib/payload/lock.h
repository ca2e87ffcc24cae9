/* The lock on a domain of hidden names: a file that is locked, and signed by its holder. */
#pragma once

#include <stdint.h>

#include "base/error.h"

/* Who takes a lock. Hosts of one job that meet at a lock have found that they share a folder. */
struct claimant {
    const char *name; /* for people */
    uint64_t job;     /* random, or 0 if there is nothing to share */
    uint32_t host;
    uint32_t overruled; /* a host of the job that has failed, and whose locks do not count */
    uint32_t rival;     /* set with EALREADY */
};

struct lock {
    int folder; /* both -1 if it is not held */
    int fd;
    uint32_t domain;
};

/*
 * Locks a domain of the folder at `path` for as long as this process lives. The error's code is
 * EAGAIN if another job holds it, and EALREADY if another host of this job does. A `patient` caller
 * first gives another job a moment to end.
 */
bool lock_take(struct lock *lock, int parent, const char *path, uint32_t domain,
               struct claimant *claimant, bool patient, struct error *error);

/* Fails as lock_take does if another holds the lock, but creates nothing. */
bool lock_is_free(const char *folder, uint32_t domain, struct claimant *claimant,
                  struct error *error);

/* Removes the lock's file. A lock that is all zeros, or not held, is left alone. */
void lock_release(struct lock *lock);
