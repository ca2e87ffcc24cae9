#include "files/write/leftovers.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/io.h"

/* A domain's lock is in the folder of its hidden names, or in one above. Gives that, or -1. */
static int find_lock_folder(int start, uint32_t domain)
{
    struct phrase name = hidden_name(domain, "", HIDDEN_LOCK);
    int folder = openat(start, ".", O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct stat here, above;

    while (folder >= 0 && fstatat(folder, name.text, &here, AT_SYMLINK_NOFOLLOW) < 0) {
        int parent = openat(folder, "..", O_PATH | O_DIRECTORY | O_CLOEXEC);

        if (parent >= 0 && (fstat(folder, &here) < 0 || fstat(parent, &above) < 0 ||
                            (above.st_ino == here.st_ino && above.st_dev == here.st_dev)))
            io_close(&parent);
        io_close(&folder);
        folder = parent;
    }
    return folder;
}

static bool is_known_busy(const struct sweeper *sweeper, uint32_t domain)
{
    for (size_t i = 0; i < sweeper->busy.count; i++)
        if (sweeper->busy.items[i] == domain)
            return true;
    return false;
}

static void note_busy(struct sweeper *sweeper, uint32_t domain)
{
    struct error ignored; /* Without the note it is only asked again. */

    (void)ARRAY_PUSH(&sweeper->busy, domain, &ignored);
}

bool leftover_is_in_use(struct sweeper *sweeper, int folder, uint32_t domain)
{
    if (is_known_busy(sweeper, domain))
        return true;

    int lock_folder = find_lock_folder(folder, domain);
    bool in_use = lock_folder >= 0 && lock_has_holder(lock_folder, domain);
    io_close(&lock_folder);
    if (in_use)
        note_busy(sweeper, domain);
    return in_use;
}

/*
 * Taking the lock proves that its job is over, and keeps a new one from starting meanwhile. Where
 * there is none, one is made in the lowest folder, which is the right place for all but a folder
 * pushed over an old one.
 */
static bool lock_domain(struct sweeper *sweeper, struct lock *lock, int folder, uint32_t domain,
                        struct error *error)
{
    int found = find_lock_folder(folder, domain);
    struct lock_record holder;
    bool ok;

    if (found >= 0 && is_known_busy(sweeper, domain) &&
        lock_record_read(found, hidden_name(domain, "", HIDDEN_LOCK).text, false, &holder)) {
        ok = lock_fail_as_held(&holder, error);
    } else {
        ok =
            claim_briefly(lock, found >= 0 ? found : folder, ".", domain, sweeper->claimant, error);
        if (!ok && error->code == EAGAIN)
            note_busy(sweeper, domain);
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

static bool remove_unless_half_switched(struct child *child, enum hidden_kind kind,
                                        struct error *error)
{
    if (!leftover_is_half_switched(child, kind))
        return remove_child(child, error);
    error_set(error, "may hold your files from a switch that was cut off; repeat that push, which "
                     "puts them back");
    error->code = EAGAIN;
    return false;
}

bool leftover_remove(struct sweeper *sweeper, struct child *child, enum hidden_kind kind,
                     uint32_t domain, struct error *error)
{
    struct lock lock = {0};

    /* Without room for a lock there is none for a new job either, and all the more to gain. */
    if (!lock_domain(sweeper, &lock, child->folder, domain, error) && error->code != ENOSPC &&
        error->code != EDQUOT)
        return false;

    bool ok = kind == HIDDEN_LOCK || remove_unless_half_switched(child, kind, error);
    lock_release(&lock);
    return ok;
}
