#include "files/write/leftover.h"

#include <errno.h>
#include <fcntl.h>

#include "base/io.h"

/* A lock is in the folder of its hidden names, or in one above. Opens that, or returns -1. */
static int find_lock_folder(int start, uint32_t lock_id)
{
    struct phrase name = hidden_name(lock_id, "", HIDDEN_LOCK);
    int folder = folder_open(start, ".");
    struct stat here, above;

    while (folder >= 0 && fstatat(folder, name.text, &here, AT_SYMLINK_NOFOLLOW) < 0) {
        int parent = folder_open(folder, "..");

        if (parent >= 0 && (fstat(folder, &here) < 0 || fstat(parent, &above) < 0 ||
                            (above.st_ino == here.st_ino && above.st_dev == here.st_dev)))
            io_close(&parent);
        io_close(&folder);
        folder = parent;
    }
    return folder;
}

static bool is_known_busy(const struct sweeper *sweeper, uint32_t lock_id)
{
    for (size_t i = 0; i < sweeper->busy.count; i++)
        if (sweeper->busy.items[i] == lock_id)
            return true;
    return false;
}

static void record_busy(struct sweeper *sweeper, uint32_t lock_id)
{
    struct error ignored; /* The lock is then only asked about again. */

    (void)ARRAY_PUSH(&sweeper->busy, lock_id, &ignored);
}

bool leftover_is_in_use(struct sweeper *sweeper, int folder, uint32_t lock_id)
{
    if (is_known_busy(sweeper, lock_id))
        return true;

    int lock_folder = find_lock_folder(folder, lock_id);
    bool in_use = lock_folder >= 0 && lock_has_holder(lock_folder, lock_id);
    io_close(&lock_folder);
    if (in_use)
        record_busy(sweeper, lock_id);
    return in_use;
}

/*
 * Taking the lock proves that its job is over, and keeps a new one from starting meanwhile. Where
 * there is none, one is made in the lowest folder, which is the right place for all but a folder
 * pushed over an old one.
 */
static bool take_lock(struct sweeper *sweeper, struct lock *lock, int folder, uint32_t lock_id,
                      struct error *error)
{
    int found = find_lock_folder(folder, lock_id);
    struct lock_record holder;
    bool ok;

    if (found >= 0 && is_known_busy(sweeper, lock_id) &&
        lock_record_read(found, lock_id, false, &holder)) {
        lock->is_busy = true;
        ok = lock_fail_as_held(&holder, error);
    } else {
        ok = claim_briefly(lock, found >= 0 ? found : folder, lock_id, sweeper->claimant, error);
        if (lock->is_busy)
            record_busy(sweeper, lock_id);
    }
    io_close(&found);
    return ok;
}

bool leftover_is_half_switched(const struct child *child, enum hidden_kind kind)
{
    struct stat status;

    return kind != HIDDEN_LOCK &&
           fstatat(child->folder, hidden_twin(child->name).text, &status, AT_SYMLINK_NOFOLLOW) == 0;
}

enum leftover_result leftover_remove(struct sweeper *sweeper, struct child *child,
                                     enum hidden_kind kind, uint32_t lock_id, struct error *error)
{
    enum leftover_result result = LEFTOVER_REMOVED;
    struct lock lock = {0};

    /* Without room for a lock there is none for a new job either, and all the more to gain. */
    if (!take_lock(sweeper, &lock, child->folder, lock_id, error) && error->code != ENOSPC &&
        error->code != EDQUOT)
        return lock.is_busy ? LEFTOVER_KEPT : LEFTOVER_FAILED;
    if (leftover_is_half_switched(child, kind)) {
        error_set(error,
                  "may hold your files from a switch that was cut off; repeat that push, which "
                  "puts them back");
        result = LEFTOVER_KEPT;
    } else if (kind != HIDDEN_LOCK && !child_remove_counting(child, sweeper->freed, error)) {
        result = LEFTOVER_FAILED;
    }
    lock_release(&lock);
    return result;
}
