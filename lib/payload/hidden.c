#include "payload/hidden.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/lookup.h"
#include "base/memory.h"
#include "base/process.h"

#define PREFIX ".relaycp-"
#define HEX_DIGITS "0123456789abcdef"

/* The agent of a job that has just been killed may need a moment to notice. */
#define LOCK_PATIENCE (300 * MILLISECOND)
#define LOCK_RETRY (10 * MILLISECOND)

uint32_t domain_of(uint64_t folder_inode, const char *name)
{
    return lookup_hash(span_of(name), folder_inode);
}

struct phrase hidden_name(uint32_t domain, const char *final_name, enum hidden_kind kind)
{
    struct phrase name;

    if (kind == HIDDEN_LOCK)
        snprintf(name.text, sizeof name.text, PREFIX "%08" PRIx32 ".lock", domain);
    else
        snprintf(name.text, sizeof name.text, PREFIX "%08" PRIx32 "-%016" PRIx64 ".%s", domain,
                 (uint64_t)XXH3_64bits_withSeed(final_name, strlen(final_name), process_user()),
                 kind == HIDDEN_PART ? "part" : "old");
    return name;
}

enum hidden_kind hidden_parse(const char *name, uint32_t *domain)
{
    if (!has_prefix(name, PREFIX) || strspn(name + strlen(PREFIX), HEX_DIGITS) != 8)
        return HIDDEN_NOT;
    *domain = (uint32_t)strtoul(name + strlen(PREFIX), NULL, 16);

    const char *rest = name + strlen(PREFIX) + 8;
    if (strcmp(rest, ".lock") == 0)
        return HIDDEN_LOCK;
    if (*rest != '-' || strspn(rest + 1, HEX_DIGITS) != 16)
        return HIDDEN_NOT;
    if (strcmp(rest + 17, ".part") == 0)
        return HIDDEN_PART;
    return strcmp(rest + 17, ".old") == 0 ? HIDDEN_OLD : HIDDEN_NOT;
}

/* In a sticky folder O_CREAT is refused on another user's file, although a plain open is not. */
static int open_lock_file(int folder, const char *name)
{
    int flags = O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
    int fd = openat(folder, name, flags | O_CREAT | O_EXCL, 0600);

    if (fd >= 0)
        (void)fchmod(fd, 0666); /* so that other users can wait their turn; not all can hold it */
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

/* Closes `fd`. */
static bool fail_as_held(int *fd, struct error *error)
{
    char holder[200] = "";

    if (read_at(*fd, holder, sizeof holder - 1, 0) <= 0)
        snprintf(holder, sizeof holder, "an unknown job");
    close_fd(fd);
    error_set(error, "another push is writing there: %s", holder);
    error->code = EAGAIN;
    return false;
}

bool lock_is_free(const char *folder, uint32_t domain, struct error *error)
{
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%s/%s", folder, hidden_name(domain, "", HIDDEN_LOCK).text);
    int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    for (micros deadline = clock_now() + LOCK_PATIENCE; fd >= 0; (void)usleep(LOCK_RETRY)) {
        struct flock whole = {.l_type = F_WRLCK, .l_whence = SEEK_SET};

        if (fcntl(fd, F_OFD_GETLK, &whole) < 0 || whole.l_type == F_UNLCK)
            break;
        if (clock_now() > deadline)
            return fail_as_held(&fd, error);
    }
    close_fd(&fd);
    return true;
}

static bool try_lock(struct lock *lock, const char *name, struct error *error)
{
    struct flock whole = {.l_type = F_WRLCK, .l_whence = SEEK_SET};

    lock->fd = open_lock_file(lock->folder, name);
    if (lock->fd < 0)
        return FAIL_ERRNO(error, "cannot write there");
    /* Some cluster file systems are mounted without locks, and must still be usable. */
    if ((fcntl(lock->fd, F_OFD_SETLK, &whole) == 0 || (errno != EAGAIN && errno != EACCES)) &&
        is_current(lock, name))
        return true;
    return fail_as_held(&lock->fd, error);
}

bool lock_take(struct lock *lock, int parent, const char *path, uint32_t domain, const char *holder,
               bool patient, struct error *error)
{
    struct phrase name = hidden_name(domain, "", HIDDEN_LOCK);
    micros deadline = patient ? clock_now() + LOCK_PATIENCE : 0;

    *lock = (struct lock){openat(parent, path, O_PATH | O_DIRECTORY | O_CLOEXEC), -1, domain};
    if (lock->folder < 0)
        return FAIL_ERRNO(error, "cannot open it");
    while (!try_lock(lock, name.text, error)) {
        if (error->code != EAGAIN || clock_now() > deadline || usleep(LOCK_RETRY) < 0) {
            close_fd(&lock->folder);
            return false;
        }
    }
    /* A courtesy: on a full disk the lock works without it. */
    (void)write_at(lock->fd, holder, strlen(holder) + 1, 0);
    return true;
}

void lock_release(struct lock *lock)
{
    if (lock->fd <= 0)
        return;
    (void)unlinkat(lock->folder, hidden_name(lock->domain, "", HIDDEN_LOCK).text, 0);
    close_fd(&lock->fd);
    close_fd(&lock->folder);
}
