#include "files/write/lock.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file_system.h"
#include "base/io.h"
#include "base/kernel.h"
#include "base/workers.h"
#include "files/hidden.h"

#define HEARTBEAT_INTERVAL (250 * MILLISECOND)
#define HEARTBEAT_POLL (50 * MILLISECOND)
#define SILENCE_UNTIL_ABANDONED (4 * SECOND)

static struct phrase file_name(uint32_t lock_id)
{
    return hidden_name(lock_id, "", HIDDEN_LOCK);
}

bool lock_fail_as_held(const struct lock_record *holder, struct error *error)
{
    error_set(error, "another push is writing there: %s",
              *holder->name ? holder->name : "an unknown job");
    return false;
}

enum kernel_lock {
    KERNEL_LOCK_HELD,
    KERNEL_LOCK_FREE,
    KERNEL_LOCK_UNSURE, /* It is not held here, which says nothing of other hosts. */
};

/*
 * A disk that is local here may be exported to a holder whose lock never reaches it, and its record
 * then says so. F_GETLK, unlike F_OFD_GETLK, works before Linux 3.15, and sees the same locks.
 */
static enum kernel_lock ask_kernel(int folder, const char *name, const struct lock_record *holder)
{
    int fd = openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    struct flock whole = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
    enum kernel_lock state = KERNEL_LOCK_FREE;

    if (fd >= 0 && fcntl(fd, F_GETLK, &whole) < 0)
        state = KERNEL_LOCK_UNSURE;
    else if (fd >= 0 && whole.l_type != F_UNLCK)
        state = KERNEL_LOCK_HELD;
    else if (fd >= 0)
        state = file_system_of(fd).is_local && !holder->has_heartbeat ? KERNEL_LOCK_FREE
                                                                      : KERNEL_LOCK_UNSURE;
    io_close(&fd);
    return state;
}

bool lock_has_holder(int folder, uint32_t lock_id)
{
    micros deadline = clock_now() + SILENCE_UNTIL_ABANDONED;
    struct lock_record first, later;
    enum kernel_lock state;

    if (!lock_record_read(folder, lock_id, false, &first))
        return false;
    while ((state = ask_kernel(folder, file_name(lock_id).text, &first)) == KERNEL_LOCK_UNSURE &&
           clock_now() < deadline) {
        (void)usleep(HEARTBEAT_POLL); /* A shorter sleep only means another round. */
        if (!lock_record_read(folder, lock_id, false, &later))
            return false;
        if (later.heartbeat != first.heartbeat || later.job != first.job ||
            later.host != first.host)
            return true;
    }
    return state == KERNEL_LOCK_HELD;
}

/*
 * A file with a second name is no lock, and keeps its mode. Before glibc 2.32, fchmodat cannot be
 * kept from following a link.
 */
static bool open_up(int folder, const char *name)
{
    int fd = openat(folder, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    struct stat status;
    bool ok = fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode) &&
              status.st_nlink <= 1 && chmod(file_system_fd_path(fd).text, 0666) == 0;

    io_close(&fd);
    return ok;
}

/*
 * Returns -1 with `is_busy` set if the lock has a holder, and otherwise with errno. The file is not
 * opened for writing until it is known to have none, since NFS would then stop noticing what the
 * holder writes. In a sticky folder O_CREAT is refused on another user's file, although a plain
 * open is not.
 */
static int open_lock_file(struct lock *lock, bool *created)
{
    int folder = lock->folder;
    uint32_t lock_id = lock->id;
    struct phrase name = file_name(lock_id);
    int flags = O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
    int fd = openat(folder, name.text, flags | O_CREAT | O_EXCL, 0600);
    struct lock_record abandoned, found;

    *created = fd >= 0;
    if (fd >= 0)
        (void)fchmod(fd, 0666); /* Other users must be able to take it over, if modes exist. */
    if (fd >= 0 || errno != EEXIST)
        return fd;
    /* A file that is closed to the user may be their own, which they can open up. */
    if (!lock_record_read(folder, lock_id, false, &abandoned) && errno == EACCES &&
        !open_up(folder, name.text)) {
        errno = EACCES;
        return -1;
    }
    /* The file may also have gone, and been made anew by the next holder. */
    lock->is_busy = lock_has_holder(folder, lock_id) ||
                    (lock_record_read(folder, lock_id, false, &found) &&
                     (found.job != abandoned.job || found.host != abandoned.host));
    if (lock->is_busy)
        return -1;
    lock->last_holder_may_live = abandoned.has_heartbeat;
    fd = openat(folder, name.text, flags);
    lock->is_busy = fd < 0 && (errno == ENOENT || errno == ESTALE || errno == EAGAIN);
    return fd;
}

/*
 * Returns the number of names of the open file, or 0 if the lock's name is not among them. A file
 * that its holder has just removed is no lock.
 */
static nlink_t count_names(const struct lock *lock)
{
    struct stat opened, named;
    bool is_named =
        fstat(lock->fd, &opened) == 0 && S_ISREG(opened.st_mode) &&
        fstatat(lock->folder, file_name(lock->id).text, &named, AT_SYMLINK_NOFOLLOW) == 0 &&
        named.st_ino == opened.st_ino;

    return is_named ? MAX(MAX(opened.st_nlink, named.st_nlink), 1) : 0;
}

static bool is_ours(const struct lock *lock)
{
    struct lock_record record;

    return count_names(lock) > 0 &&
           (!lock->is_signed || (lock_record_read(lock->folder, lock->id, false, &record) &&
                                 record.job == lock->job && record.host == lock->host));
}

static bool fail_as_taken(struct lock *lock, struct error *error)
{
    struct lock_record holder;

    lock->is_busy = true;
    (void)lock_record_read(lock->folder, lock->id, false, &holder);
    return lock_fail_as_held(&holder, error);
}

/*
 * NFS writes whole pages, so a heartbeat after the lock was lost would undo the new holder's
 * signature. A heartbeat that cannot be written may cost the lock, which lock_check_kept then
 * finds.
 */
static void *write_heartbeats(void *argument)
{
    const struct lock *lock = argument;
    struct pollfd stop = {lock->stop_fd, POLLIN, 0};

    for (uint64_t count = 1; poll(&stop, 1, HEARTBEAT_INTERVAL / MILLISECOND) == 0; count++)
        if (is_ours(lock))
            (void)lock_record_write_heartbeat(lock->fd, count);
    return NULL;
}

static bool start_heartbeat(struct lock *lock, struct error *error)
{
    lock->stop_fd = eventfd(0, EFD_CLOEXEC);
    lock->has_heartbeat =
        (lock->stop_fd >= 0 || FAIL_ERRNO(error, "cannot keep the lock")) &&
        workers_start_thread(&lock->heartbeat_thread, write_heartbeats, lock, error);
    if (!lock->has_heartbeat)
        io_close(&lock->stop_fd);
    return lock->has_heartbeat;
}

static void stop_heartbeat(struct lock *lock)
{
    /* Neither call can fail on a descriptor and a thread that are ours. */
    (void)eventfd_write(lock->stop_fd, 1);
    (void)pthread_join(lock->heartbeat_thread, NULL);
    io_close(&lock->stop_fd);
    lock->has_heartbeat = false;
}

static bool sign(const struct lock *lock, const struct lock_record *record, bool has_heartbeat)
{
    struct lock_record own = *record;

    own.has_heartbeat = has_heartbeat;
    return lock_record_write(lock->fd, &own);
}

static bool acquire(struct lock *lock, const struct lock_record *record, struct error *error)
{
    struct flock whole = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
    bool created;

    lock->fd = open_lock_file(lock, &created);
    if (lock->fd < 0)
        return lock->is_busy ? fail_as_taken(lock, error) : FAIL_ERRNO(error, "cannot write there");

    bool locked = fcntl(lock->fd, F_OFD_SETLK, &whole) == 0;
    nlink_t names = !locked && (errno == EAGAIN || errno == EACCES) ? 0 : count_names(lock);
    /*
     * A snapshot by hard links gives a lock's file another name, and so would somebody who wants
     * another file overwritten. Such a file is never written. It is removed, and the next try makes
     * a new one.
     */
    bool is_linked = !created && names > 1;
    if (is_linked)
        (void)unlinkat(lock->folder, file_name(lock->id).text, 0); /* Or it stays in the way. */
    if (names == 0 || is_linked)
        return fail_as_taken(lock, error);
    bool needs_heartbeat = !locked || !file_system_of(lock->fd).is_local;
    lock->is_signed = sign(lock, record, needs_heartbeat);
    if (!needs_heartbeat)
        return true;

    /* Several may have found it abandoned at once. The last to sign keeps it. */
    lock->last_holder_may_live = !created;
    if (!created && (usleep(HEARTBEAT_INTERVAL) < 0 || !is_ours(lock)))
        return fail_as_taken(lock, error);
    return start_heartbeat(lock, error);
}

bool lock_take(struct lock *lock, int folder, uint32_t lock_id, const struct lock_record *record,
               struct error *error)
{
    *lock = (struct lock){.folder = openat(folder, ".", O_PATH | O_CLOEXEC),
                          .fd = -1,
                          .id = lock_id,
                          .job = record->job,
                          .host = record->host};
    lock->held =
        lock->folder < 0 ? FAIL_ERRNO(error, "cannot open it") : acquire(lock, record, error);
    if (!lock->held) {
        io_close(&lock->fd);
        io_close(&lock->folder);
    }
    return lock->held;
}

bool lock_amend(const struct lock *lock, const struct lock_record *record, struct error *error)
{
    return !lock->is_signed || sign(lock, record, lock->has_heartbeat) ||
           FAIL_ERRNO(error, "cannot write there");
}

bool lock_check_kept(const struct lock *lock, struct error *error)
{
    return !lock->held || is_ours(lock) ||
           FAIL(error, "the lock of this push was removed, or taken over by another");
}

/*
 * With the kernel's lock alone, the file must go before the lock does, or the next holder would
 * lose it. With a heartbeat others are patient, and it is closed first: NFS would keep an open file
 * under a new name, and change the folder's time later.
 */
void lock_release(struct lock *lock)
{
    if (!lock->held)
        return;

    bool ours = is_ours(lock);
    if (lock->has_heartbeat) {
        stop_heartbeat(lock);
        io_close(&lock->fd);
    }
    if (ours)
        (void)unlinkat(lock->folder, file_name(lock->id).text, 0); /* The next job can remove it. */
    io_close(&lock->fd);
    io_close(&lock->folder);
    lock->held = false;
}
