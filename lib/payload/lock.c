#include "payload/lock.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/memory.h"
#include "payload/hidden.h"

/* The agent of a job that has just been killed may need a moment to notice. */
#define LOCK_PATIENCE (300 * MILLISECOND)
#define LOCK_RETRY (10 * MILLISECOND)

enum {
    RECORD_MAX = 256
};

/* On a full disk the lock works unsigned. Closing a copy of `fd` flushes the signature on NFS. */
static void sign(int fd, const struct claimant *claimant)
{
    uint8_t storage[RECORD_MAX];
    struct buffer record = buffer_over(storage, sizeof storage);
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);

    buffer_printf(&record, "%016" PRIx64 " %08" PRIx32 " %.200s\n", claimant->job, claimant->host,
                  claimant->name);
    (void)write_at(fd, record.data, record.length, 0);
    close_fd(&copy);
}

static struct claimant read_signature(int fd, char record[static RECORD_MAX])
{
    struct claimant holder = {0};
    ssize_t length = read_at(fd, record, RECORD_MAX - 1, 0);

    record[MAX(length, 0)] = '\0';
    holder.job = strtoull(record, &record, 16);
    holder.host = (uint32_t)strtoul(record, &record, 16);
    record[strcspn(record, "\n")] = '\0';
    holder.name = record + strspn(record, " ");
    return holder;
}

/* In a sticky folder O_CREAT is refused on another user's file, although a plain open is not. */
static int open_lock_file(int folder, const char *name, const struct claimant *claimant)
{
    int flags = O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
    int fd = openat(folder, name, flags | O_CREAT | O_EXCL, 0600);

    if (fd >= 0) {
        (void)fchmod(fd, 0666); /* for other users; not every file system has modes */
        sign(fd, claimant);
    }
    if (fd < 0 && errno == EEXIST && (fd = openat(folder, name, flags)) < 0 && errno == ENOENT)
        errno = EAGAIN;
    return fd;
}

/* A file that its holder has just removed is no lock. One with other names is not ours to write. */
static bool is_current(const struct lock *lock, const char *name)
{
    struct stat opened, named;

    errno = EAGAIN;
    return fstat(lock->fd, &opened) == 0 && S_ISREG(opened.st_mode) && opened.st_nlink == 1 &&
           fstatat(lock->folder, name, &named, AT_SYMLINK_NOFOLLOW) == 0 &&
           named.st_ino == opened.st_ino;
}

static bool fail_as_held(const struct claimant *holder, struct error *error)
{
    error_set(error, "another push is writing there: %s",
              *holder->name ? holder->name : "an unknown job");
    error->code = EAGAIN;
    return false;
}

/* By the signature, since some cluster file systems have no locks, or none between hosts. */
static bool check_no_rival(struct claimant *claimant, const struct claimant *holder,
                           struct error *error)
{
    if (claimant->job == 0 || holder->job != claimant->job || holder->host == claimant->host ||
        holder->host == claimant->overruled)
        return true;
    claimant->rival = holder->host;
    error_set(error, "another host of this job is writing there");
    error->code = EALREADY;
    return false;
}

static bool may_retry(const struct error *error, micros deadline)
{
    return error->code == EAGAIN && clock_now() <= deadline && usleep(LOCK_RETRY) == 0;
}

static bool test_lock(int fd, struct claimant *claimant, struct error *error)
{
    struct flock whole = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
    char record[RECORD_MAX];
    struct claimant holder = read_signature(fd, record);

    return check_no_rival(claimant, &holder, error) &&
           (fcntl(fd, F_OFD_GETLK, &whole) < 0 || whole.l_type == F_UNLCK ||
            fail_as_held(&holder, error));
}

bool lock_is_free(const char *folder, uint32_t domain, struct claimant *claimant,
                  struct error *error)
{
    micros deadline = clock_now() + LOCK_PATIENCE;
    char path[PATH_MAX];
    bool is_free;

    snprintf(path, sizeof path, "%s/%s", folder, hidden_name(domain, "", HIDDEN_LOCK).text);
    int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    do
        is_free = fd < 0 || test_lock(fd, claimant, error);
    while (!is_free && may_retry(error, deadline));
    close_fd(&fd);
    return is_free;
}

/* A file without a signature may be about to get one. Without locks, the file is all there is. */
static bool try_lock(const struct lock *lock, const char *name, struct claimant *claimant,
                     bool last_try, struct error *error)
{
    struct flock whole = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
    char record[RECORD_MAX];

    if (lock->fd < 0)
        return FAIL_ERRNO(error, "cannot write there");

    struct claimant holder = read_signature(lock->fd, record);
    if (!check_no_rival(claimant, &holder, error))
        return false;
    if ((!*holder.name && !last_try) ||
        (fcntl(lock->fd, F_OFD_SETLK, &whole) < 0 && (errno == EAGAIN || errno == EACCES)) ||
        !is_current(lock, name))
        return fail_as_held(&holder, error);
    sign(lock->fd, claimant);
    return true;
}

bool lock_take(struct lock *lock, int parent, const char *path, uint32_t domain,
               struct claimant *claimant, bool patient, struct error *error)
{
    struct phrase name = hidden_name(domain, "", HIDDEN_LOCK);
    micros deadline = patient ? clock_now() + LOCK_PATIENCE : 0;

    *lock = (struct lock){openat(parent, path, O_PATH | O_DIRECTORY | O_CLOEXEC), -1, domain};
    if (lock->folder < 0)
        return FAIL_ERRNO(error, "cannot open it");
    do {
        lock->fd = open_lock_file(lock->folder, name.text, claimant);
        if (try_lock(lock, name.text, claimant, clock_now() > deadline - LOCK_PATIENCE / 2, error))
            return true;
        close_fd(&lock->fd);
    } while (may_retry(error, deadline));
    close_fd(&lock->folder);
    return false;
}

void lock_release(struct lock *lock)
{
    if (lock->fd <= 0)
        return;
    (void)unlinkat(lock->folder, hidden_name(lock->domain, "", HIDDEN_LOCK).text, 0);
    close_fd(&lock->fd);
    close_fd(&lock->folder);
}
