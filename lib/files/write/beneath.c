#include "files/write/beneath.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/io.h"
#include "base/kernel.h"
#include "base/memory.h"
#include "base/text.h"

enum {
    /*
     * Only this many folders at the end of a path may push others out of the cache. A staged and a
     * final path are used in turn, and a deep one would otherwise evict the other each time.
     */
    FOLDERS_KEPT_PER_PATH = 8
};

void beneath_init(struct beneath *base, int fd, atomic_uint_least64_t *progress_count)
{
    *base = (struct beneath){.is_open = true,
                             .fd = fd,
                             .cache_size = BENEATH_CACHE_SIZE,
                             .progress_count = progress_count,
                             .lock = PTHREAD_MUTEX_INITIALIZER};
    for (size_t i = 0; i < COUNT_OF(base->cache); i++)
        base->cache[i].fd = -1;
}

void beneath_free(struct beneath *base)
{
    if (!base->is_open)
        return;
    beneath_forget(base, ".");
    io_close(&base->fd);
    base->is_open = false;
}

/* A descriptor that is in use stays open until its place in the cache is needed. */
static void evict(struct cached_folder *folder)
{
    free(folder->path);
    folder->path = NULL;
    folder->used_at = 0;
    if (folder->users == 0)
        io_close(&folder->fd);
}

static const char *skip_dot(const char *path)
{
    return text_has_prefix(path, "./") ? path + 2 : path;
}

/* Returns whether `path` is the folder that the first `length` bytes of `top` name, or below it. */
static bool is_within(const char *path, const char *top, size_t length)
{
    return strncmp(path, top, length) == 0 && (path[length] == '/' || path[length] == '\0');
}

void beneath_forget(struct beneath *base, const char *path)
{
    const char *top = skip_dot(path);
    size_t length = strlen(top);
    bool all = strcmp(top, ".") == 0;

    if (!base->is_open)
        return;
    pthread_mutex_lock(&base->lock);
    for (struct cached_folder *folder = base->cache; folder < base->cache + base->cache_size;
         folder++)
        if (all || (folder->path && is_within(folder->path, top, length)))
            evict(folder);
    pthread_mutex_unlock(&base->lock);
}

/* Returns the deepest cached folder within the first `length` bytes of `path`, or NULL. */
static struct cached_folder *find_nearest(struct beneath *base, const char *path, size_t length)
{
    struct cached_folder *nearest = NULL;

    for (struct cached_folder *folder = base->cache; folder < base->cache + base->cache_size;
         folder++)
        if (folder->path && folder->length <= length &&
            (!nearest || folder->length > nearest->length) &&
            is_within(path, folder->path, folder->length))
            nearest = folder;
    return nearest;
}

/* Opens the folder at the first `length` bytes of `path`. A `parent` of NULL is the base. */
static struct cached_folder *open_child(struct beneath *base, const struct cached_folder *parent,
                                        const char *path, size_t length)
{
    struct cached_folder *oldest = NULL;

    for (struct cached_folder *folder = base->cache; folder < base->cache + base->cache_size;
         folder++)
        if (folder != parent && folder->users == 0 &&
            (!oldest || folder->used_at < oldest->used_at))
            oldest = folder;
    if (!oldest && base->cache_size < COUNT_OF(base->cache))
        oldest = &base->cache[base->cache_size++];
    if (!oldest) {
        errno = EMFILE;
        return NULL;
    }
    evict(oldest);
    oldest->length = length;
    oldest->path = strndup(path, length);
    if (oldest->path)
        oldest->fd = folder_open(parent ? parent->fd : base->fd,
                                 oldest->path + (parent ? parent->length + 1 : 0));
    if (oldest->fd >= 0)
        return oldest;
    evict(oldest);
    return NULL;
}

/* Returns the folder that holds the last name of `path`, which has a slash at `length`. */
static struct cached_folder *descend(struct beneath *base, const char *path, size_t length)
{
    struct cached_folder *folder = find_nearest(base, path, length);
    size_t start = folder ? folder->length + 1 : 0, missing = 0;

    if (folder)
        folder->used_at = ++base->clock;
    for (size_t i = start; i <= length; i++)
        missing += path[i] == '/';
    for (; missing > 0; missing--, start = folder->length + 1) {
        folder = open_child(base, folder, path, start + strcspn(path + start, "/"));
        if (!folder)
            return NULL;
        if (missing <= FOLDERS_KEPT_PER_PATH)
            folder->used_at = ++base->clock;
    }
    return folder;
}

bool beneath_find(struct beneath *base, const char *path, struct location *at)
{
    path = skip_dot(path);

    const char *slash = strrchr(path, '/');
    *at = (struct location){.folder = base->fd, .name = slash ? slash + 1 : path};
    if (!slash)
        return true;
    pthread_mutex_lock(&base->lock);
    at->held = descend(base, path, (size_t)(slash - path));
    at->folder = at->held ? at->held->fd : -1;
    if (at->held)
        at->held->users++;
    pthread_mutex_unlock(&base->lock);
    return at->held != NULL;
}

void location_release(struct location *at)
{
    if (at->held)
        at->held->users--;
    at->held = NULL;
}

/* Releases `at` after a call on it, and passes that call's outcome on. */
static bool done(struct location *at, bool ok)
{
    location_release(at);
    return ok;
}

int beneath_open(struct beneath *base, const char *path, int flags, mode_t mode)
{
    struct location at;
    int fd = beneath_find(base, path, &at)
                 ? openat(at.folder, at.name, flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, mode)
                 : -1;

    location_release(&at);
    return fd;
}

bool beneath_stat(struct beneath *base, const char *path, struct stat *status)
{
    struct location at;

    return beneath_find(base, path, &at) &&
           done(&at, fstatat(at.folder, at.name, status, AT_SYMLINK_NOFOLLOW) == 0);
}

bool beneath_make_folder(struct beneath *base, const char *path, mode_t mode)
{
    struct location at;

    return beneath_find(base, path, &at) && done(&at, mkdirat(at.folder, at.name, mode) == 0);
}

bool beneath_set_folder_mode(struct beneath *base, const char *path, mode_t mode)
{
    struct location at;

    return beneath_find(base, path, &at) && done(&at, folder_set_mode(at.folder, at.name, mode));
}

bool beneath_unlink(struct beneath *base, const char *path, int flags)
{
    struct location at;

    beneath_forget(base, path);
    return beneath_find(base, path, &at) && done(&at, unlinkat(at.folder, at.name, flags) == 0);
}

bool beneath_move_in(struct beneath *base, int folder, const char *name, const char *to,
                     unsigned flags)
{
    struct location at;

    if (!beneath_find(base, to, &at) ||
        !done(&at, kernel_rename(folder, name, at.folder, at.name, flags)))
        return false;
    beneath_forget(base, to);
    return true;
}

bool beneath_rename(struct beneath *base, const char *from, const char *to, unsigned flags)
{
    struct location at;

    if (!beneath_find(base, from, &at) ||
        !done(&at, beneath_move_in(base, at.folder, at.name, to, flags)))
        return false;
    beneath_forget(base, from);
    return true;
}

bool beneath_link(struct beneath *base, int folder, const char *name, const char *to, int flags)
{
    struct location at;

    return beneath_find(base, to, &at) &&
           done(&at, linkat(folder, name, at.folder, at.name, flags) == 0);
}

/* It works upwards from the end, since the parents are nearly always there. */
bool beneath_make_folders(struct beneath *base, const char *path, size_t length,
                          struct error *error)
{
    const char *slash = memrchr(path, '/', length);
    char *folder = strndup(path, length);
    struct stat status;

    if (!folder)
        return FAIL_MEMORY(error);

    bool ok = beneath_stat(base, folder, &status) ||
              ((!slash || beneath_make_folders(base, path, (size_t)(slash - path), error)) &&
               (beneath_make_folder(base, folder, ACCESSPERMS) || errno == EEXIST ||
                FAIL_ERRNO(error, "cannot create %s", folder)));
    free(folder);
    return ok;
}

bool beneath_visit(struct beneath *base, const char *path, const char *shown, child_visitor *visit,
                   void *context, struct error *error)
{
    struct location at;

    if (!beneath_find(base, path, &at))
        return FAIL_ERRNO(error, "cannot list %s", strcmp(shown, ".") == 0 ? "it" : shown);
    return done(
        &at, folder_visit(at.folder, at.name, shown, base->progress_count, visit, context, error));
}

bool beneath_remove(struct beneath *base, const char *path, struct error *error)
{
    struct location at;

    if (!beneath_find(base, path, &at))
        return errno == ENOENT || FAIL_ERRNO(error, "cannot remove %s", path);
    beneath_forget(base, path);
    return done(&at, folder_remove(at.folder, at.name, path, base->progress_count, error));
}
