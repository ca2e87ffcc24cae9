/*
 * The names that relaycp keeps beside final ones, and the locks that guard them.
 *
 *   .relaycp-DOMAIN.lock        held by the job that writes to one DEST
 *   .relaycp-DOMAIN-NAME.part   a partial copy; NAME is a hash of the final name and the user
 *   .relaycp-DOMAIN-NAME.old    what a final name held before, on its way out
 *
 * DOMAIN stands for the DEST, so jobs on different ones never share a partial copy, even where
 * their trees overlap. The same command finds the same names again, and so resumes.
 */
#pragma once

#include "base/text.h"

enum hidden_kind {
    HIDDEN_NOT,
    HIDDEN_LOCK,
    HIDDEN_PART,
    HIDDEN_OLD,
};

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

/* The domain of the folder with this inode number or, unless `name` is "", of one name in it. */
uint32_t domain_of(uint64_t folder_inode, const char *name);

struct phrase hidden_name(uint32_t domain, const char *final_name, enum hidden_kind kind);
enum hidden_kind hidden_parse(const char *name, uint32_t *domain);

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
