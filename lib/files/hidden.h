/*
 * The hidden names that relaycp keeps beside final ones.
 *
 *   .relaycp-LOCK.lock        The lock, whose holder owns the other names with the same LOCK.
 *   .relaycp-LOCK-NAME.part   A staged copy. NAME is a hash of the final name and the user.
 *   .relaycp-LOCK-NAME.old    What a final name held before, on its way out.
 *
 * LOCK is the lock's id, a hash of DEST. Jobs on different DESTs thus never share a partial copy,
 * even where their trees overlap, and the same command finds the same names again and resumes.
 */
#pragma once

#include "base/format.h"

enum hidden_kind {
    HIDDEN_NOT,
    HIDDEN_LOCK,
    HIDDEN_PART,
    HIDDEN_OLD,
};

enum {
    /*
     * A folder has this many locks, with consecutive ids. Jobs that write into it at the same time
     * each take the lowest that is free.
     */
    FOLDER_LOCKS = 256
};

/* Returns the id of the lock on one name in the folder that has this inode number. */
uint32_t hidden_lock_id(uint64_t folder_inode, const char *name);

/* Returns the id of one of the folder's own locks. They are numbered from 0. */
uint32_t hidden_folder_lock_id(uint64_t folder_inode, uint32_t number);
bool hidden_is_folder_lock(uint64_t folder_inode, uint32_t lock_id);

/* `final_name` is ignored for a lock. */
struct phrase hidden_name(uint32_t lock_id, const char *final_name, enum hidden_kind kind);

/* Returns what kind of hidden name this is. `*lock_id` means nothing with HIDDEN_NOT. */
enum hidden_kind hidden_parse(const char *name, uint32_t *lock_id);

/* Returns the name that a ".part" or an ".old" would have under another lock. */
struct phrase hidden_name_under(uint32_t lock_id, const char *hidden);

/* Returns the ".old" name for a ".part" name, and the other way round. */
struct phrase hidden_twin(const char *hidden);
