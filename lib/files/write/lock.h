/*
 * The lock on a set of hidden names: a file that its holder signs, and locks with fcntl.
 *
 * On a network file system that lock may not reach other hosts (Lustre's localflock, NFS's nolock)
 * or may not exist, and nothing tells which. So there the holder also counts up a heartbeat in the
 * file, and a lock is abandoned only once that has stood still for some seconds. The same goes for
 * every file system before Linux 3.15, which has no locks that belong to an open file.
 */
#pragma once

#include <pthread.h>

#include "files/write/lock_record.h"

/* All zeros is a lock that is not held. One that is held must not be moved. */
struct lock {
    bool held;
    bool is_busy; /* lock_take has failed because somebody else holds the lock. */
    int folder;
    int fd;
    uint32_t id;
    uint64_t job;
    uint32_t host;
    bool is_signed; /* False on a disk too full for the record. */

    /* The last holder only fell silent. If it wakes, it may write on into its open files. */
    bool last_holder_may_live;

    bool has_heartbeat;
    pthread_t heartbeat_thread;
    int stop_fd; /* An eventfd that ends the heartbeat thread. */
};

/* Takes the lock with this id in `folder`, and signs it with `record`. */
bool lock_take(struct lock *lock, int folder, uint32_t lock_id, const struct lock_record *record,
               struct error *error);

/* Replaces the record of a lock that is held. */
bool lock_amend(const struct lock *lock, const struct lock_record *record, struct error *error);

/* Returns whether anybody holds the lock. It may take seconds to find that nobody does. */
bool lock_has_holder(int folder, uint32_t lock_id);

/* Fails if the lock's file has been removed, or another job has taken it over. */
bool lock_check_kept(const struct lock *lock, struct error *error);

/* Removes the lock's file. A lock that is not held is left alone. */
void lock_release(struct lock *lock);

/* Records an error that names the holder as being in the way. Returns false. */
bool lock_fail_as_held(const struct lock_record *holder, struct error *error);
