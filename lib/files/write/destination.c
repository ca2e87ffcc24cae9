#include "files/write/destination.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/file_system.h"
#include "base/io.h"
#include "base/kernel.h"
#include "base/text.h"

/*
 * A push of one name does not list its folder, which may be huge, but looks at the folder's first
 * few locks. Should it miss a job beyond them, each still puts a whole file in place.
 */
enum {
    FOLDER_LOCKS_ASKED = 16
};

bool destination_blame(const struct destination *destination, const char *path, struct error *error)
{
    const char *base = destination->path;

    if (strcmp(path, ".") == 0 || strcmp(base, ".") == 0)
        return FAIL_WITHIN(error, "%s", strcmp(path, ".") == 0 ? base : path);
    return FAIL_WITHIN(error, "%s%s%s", base, text_has_suffix(base, "/") ? "" : "/", path);
}

bool destination_blame_root(const struct destination *destination, struct error *error)
{
    return destination_blame(destination, *destination->root_name ? destination->root_name : ".",
                             error);
}

/* Moves the last component of `path` to `name`. */
static bool split_off_name(char *path, char name[static NAME_MAX + 1], struct error *error)
{
    path_trim_slashes(path);

    char *slash = strrchr(path, '/');
    errno = ENAMETOOLONG;
    if (snprintf(name, NAME_MAX + 1, "%s", slash ? slash + 1 : path) > NAME_MAX)
        return FAIL_ERRNO(error, "%s", path);
    if (!*name || strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
        return FAIL(error, "%s: this name cannot be replaced", path);
    if (slash)
        slash[slash == path] = '\0';
    else
        memcpy(path, ".", sizeof ".");
    return true;
}

static bool exists_in(int folder, const char *name)
{
    struct stat status;

    return fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) == 0;
}

/* Looking up "." fails for a folder that may not be entered, which O_PATH has not noticed. */
static bool stat_base(const struct destination *destination, struct stat *status,
                      struct error *error)
{
    return fstatat(destination->base.fd, ".", status, 0) == 0 ||
           FAIL_ERRNO(error, "%s", destination->path);
}

/* On a network file system the file stays, to tell the next push that its holder may yet wake. */
static void remove_abandoned_lock(int folder, uint32_t lock_id, const struct claimant *claimant)
{
    struct error ignored; /* Another job has taken the lock meanwhile. */
    struct lock lock;

    if (exists_in(folder, hidden_name(lock_id, "", HIDDEN_LOCK).text) &&
        file_system_of(folder).is_local && !lock_has_holder(folder, lock_id) &&
        claim_briefly(&lock, folder, lock_id, claimant, &ignored))
        lock_release(&lock);
}

/* Locks one name in the base, and makes sure that no push of the whole base writes that name. */
static bool lock_name(struct destination *destination, const char *name, struct claimant *claimant,
                      struct error *error)
{
    int folder = destination->base.fd;
    struct scope scope = {0};
    struct stat base;

    if (!stat_base(destination, &base, error))
        return false;
    destination->lock_id = hidden_lock_id(base.st_ino, name);

    bool ok =
        scope_add(&scope, name, error) &&
        claim_lock(&destination->name_lock, folder, destination->lock_id, &scope, claimant, error);
    for (uint32_t number = 0; ok && number < FOLDER_LOCKS_ASKED; number++)
        ok = claim_check_free(folder, hidden_folder_lock_id(base.st_ino, number), &scope, claimant,
                              error);
    free(scope.hashes.items);
    if (ok)
        remove_abandoned_lock(folder, hidden_folder_lock_id(base.st_ino, 0), claimant);
    else
        lock_release(&destination->name_lock);
    return ok || destination_blame(destination, name, error);
}

static bool lock_folder(struct destination *destination, struct claimant *claimant,
                        struct error *error)
{
    struct stat base;

    if (!stat_base(destination, &base, error))
        return false;
    if (!claim_folder(&destination->folder_lock, destination->base.fd, base.st_ino, claimant,
                      error))
        return destination_blame(destination, ".", error);
    destination->folder_inode = base.st_ino;
    destination->lock_id = destination->folder_lock.id;
    return true;
}

/* A folder that an earlier push left read-only, or closed, must take the next push too. */
static bool open_up_base(struct destination *destination)
{
    struct stat base;

    if (fstat(destination->base.fd, &base) < 0 || !folder_open_up(destination->base.fd, "", &base))
        return false;
    destination->opened_up = fcntl(destination->base.fd, F_DUPFD_CLOEXEC, 0);
    destination->opened_up_mode = base.st_mode;
    return true;
}

/* Resolves the part of `path` that exists, and appends the rest. */
static bool resolve(const char *path, char resolved[static PATH_MAX])
{
    char existing[PATH_MAX], real[PATH_MAX];

    for (size_t length = strlen(path); length < PATH_MAX; length--) {
        if (length > 0 && path[length] && path[length - 1] != '/')
            continue;
        snprintf(existing, sizeof existing, "%.*s", (int)length, path);
        if (realpath(length ? existing : ".", real))
            return snprintf(resolved, PATH_MAX, "%s/%s", real, path + length) < PATH_MAX;
    }
    return false;
}

bool destination_visit_upwards(const char *path, ancestor_visitor *visit, void *context,
                               struct error *error)
{
    char folder[PATH_MAX];

    /* What cannot be resolved cannot be opened either, and that will say why. */
    if (!resolve(path_strip_home(path), folder))
        return true;
    for (char *slash; (slash = strrchr(folder, '/')); *slash = '\0')
        if (slash[1] && !visit(context, folder, error))
            return false;
    return true;
}

static bool refresh_folder(void *context, const char *path, struct error *error)
{
    struct kernel_status ignored;

    /* If this fails, the next call on the path says why. */
    (void)file_system_fresh_status(AT_FDCWD, path, 0, &ignored);
    return true;
}

/* NFS remembers for up to a minute what a name led to, unless it sees that its folder changed. */
static void refresh_path(const char *path)
{
    struct error unused;

    (void)destination_visit_upwards(path, refresh_folder, NULL, &unused);
}

/*
 * Opens the folder that holds the absolute `path`, and gives the id of the lock that a push takes
 * there to replace `path` as a whole. Returns -1 on failure.
 */
static int open_parent(const char *path, uint32_t *lock_id)
{
    const char *name = basename(path);
    char parent[PATH_MAX];
    struct stat status;

    snprintf(parent, sizeof parent, "%.*s", (int)(name - path), path);

    int fd = open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0 && fstat(fd, &status) == 0)
        *lock_id = hidden_lock_id(status.st_ino, name);
    else
        io_close(&fd);
    return fd;
}

/* What is pushed into a folder that --atomic is about to replace would be lost with it. */
static bool refuse_swap_above(void *claimant, const char *path, struct error *error)
{
    uint32_t lock_id = 0;
    int parent = open_parent(path, &lock_id);
    bool ok = parent < 0 ||
              claim_check_free(parent, lock_id, &(struct scope){.whole = true}, claimant, error);

    io_close(&parent);
    return ok || FAIL_WITHIN(error, "%s", path);
}

void destination_sweep_beside(const struct destination *destination,
                              const struct claimant *claimant)
{
    char real[PATH_MAX];
    struct error ignored; /* `relaycp clean` can try again. */
    struct stat status;
    struct lock lock;
    int parent = folder_open(destination->base.fd, "..");
    bool ok = parent >= 0 && fstat(parent, &status) == 0 &&
              file_system_real_path(destination->base.fd, real);

    for (enum hidden_kind kind = HIDDEN_LOCK; ok && kind <= HIDDEN_OLD; kind++) {
        uint32_t lock_id = hidden_lock_id(status.st_ino, basename(real));
        struct phrase leftover = hidden_name(lock_id, basename(real), kind);

        if (!exists_in(parent, leftover.text) ||
            !claim_briefly(&lock, parent, lock_id, claimant, &ignored))
            continue;
        if (kind != HIDDEN_LOCK)
            (void)folder_remove(parent, leftover.text, leftover.text, claimant->progress_count,
                                &ignored);
        lock_release(&lock);
    }
    io_close(&parent);
}

static bool is_interrupted_switch(int folder, const char *name, uint32_t lock_id)
{
    return exists_in(folder, hidden_name(lock_id, name, HIDDEN_OLD).text) &&
           exists_in(folder, hidden_name(lock_id, name, HIDDEN_PART).text) &&
           !exists_in(folder, name);
}

bool destination_undo_switch(int folder, const char *name, uint32_t lock_id, struct error *error)
{
    return !is_interrupted_switch(folder, name, lock_id) ||
           renameat(folder, hidden_name(lock_id, name, HIDDEN_OLD).text, folder, name) == 0 ||
           FAIL_ERRNO(error, "cannot put back what an interrupted push moved aside");
}

static bool undo_switch_above(void *context, const char *path, struct error *error)
{
    struct claimant *claimant = context;
    struct lock lock = {0};
    uint32_t lock_id = 0;
    int parent = access(path, F_OK) == 0 ? -1 : open_parent(path, &lock_id);
    bool ok = parent < 0 || !is_interrupted_switch(parent, basename(path), lock_id) ||
              (claim_briefly(&lock, parent, lock_id, claimant, error) &&
               destination_undo_switch(parent, basename(path), lock_id, error));

    if (lock.is_busy)
        claimant->obstacle = OBSTACLE_OTHER_JOB;
    lock_release(&lock);
    io_close(&parent);
    return ok || FAIL_WITHIN(error, "%s", path);
}

static bool choose_base(struct destination *destination, const char *path, const char *lone,
                        enum destination_use use, struct error *error)
{
    struct stat status;
    bool exists = stat(path, &status) == 0, folder = exists && S_ISDIR(status.st_mode);

    if (!exists && errno != ENOENT && (errno != ENOTDIR || use != USE_READ))
        return FAIL_ERRNO(error, "%s", path);
    if (lone && !folder && !text_has_suffix(path, "/")) {
        if (exists && (S_ISCHR(status.st_mode) || S_ISBLK(status.st_mode)))
            return FAIL(error, "%s: is a device, which a push would replace; see relaycp pipe",
                        path);
        return split_off_name(destination->path, destination->lone_name, error);
    }
    if (lone && strcmp(lone, "-") == 0)
        return FAIL(error, "%s: is a folder, and a stream needs a file name", path);
    if (exists && !folder && use != USE_READ)
        return FAIL(error, "%s: is %s, not a folder", path, manifest_kind_name(status.st_mode));
    if (!exists && use == USE_SWAP)
        return split_off_name(destination->path, destination->root_name, error);
    return true;
}

static bool count_if_absent(void *count, const char *path, struct error *error)
{
    *(unsigned *)count += access(path, F_OK) < 0;
    return true;
}

static bool make_base(struct destination *destination, struct error *error)
{
    const char *base = destination->path;
    char resolved[PATH_MAX];
    unsigned absent = 0;

    if (access(base, F_OK) == 0)
        return true;
    /* The checks on the folders above DEST could not follow such a path before it is made. */
    if (resolve(base, resolved) && (strstr(resolved, "/../") || text_has_suffix(resolved, "/..")))
        return FAIL(error, "%s: has '..' after a folder that does not exist; leave both out", base);
    (void)destination_visit_upwards(base, count_if_absent, &absent, error);
    destination->made_folders = MAX(destination->made_folders, absent);
    return io_make_folders(base, error);
}

/* Returns whether the base's path still leads to the folder that was opened. */
static bool is_at_base(const struct destination *destination)
{
    struct stat opened, named;

    refresh_path(destination->path);
    return destination->base.is_open && fstat(destination->base.fd, &opened) == 0 &&
           stat(destination->path, &named) == 0 && opened.st_ino == named.st_ino &&
           opened.st_dev == named.st_dev;
}

static bool open_base(struct destination *destination, const struct claimant *claimant,
                      struct error *error)
{
    int fd = open(destination->path, O_PATH | O_DIRECTORY | O_CLOEXEC);

    if (fd < 0)
        return FAIL_ERRNO(error, "%s", destination->path);
    beneath_init(&destination->base, fd, claimant->progress_count);
    return true;
}

static bool lock_base(struct destination *destination, const char *lone, struct claimant *claimant,
                      struct error *error)
{
    const char *name = *destination->lone_name ? destination->lone_name : destination->root_name;

    if (*name || lone)
        return lock_name(destination, *name ? name : lone, claimant, error);
    return lock_folder(destination, claimant, error) ||
           (error->code == EACCES && open_up_base(destination) &&
            lock_folder(destination, claimant, error));
}

static bool fail_as_overtaken(struct destination *destination, struct claimant *claimant,
                              struct error *error)
{
    claimant->obstacle = OBSTACLE_OTHER_JOB;
    lock_fail_as_held(&(struct lock_record){.name = "it has just replaced the folder"}, error);
    return destination_blame(destination, ".", error);
}

/*
 * An --atomic push may begin, or replace the folder, between any two of these steps. So all is
 * looked at again once the lock is held, which keeps out those that come later.
 */
static bool open_for_writing(struct destination *destination, const char *lone,
                             struct claimant *claimant, struct error *error)
{
    if (!destination_visit_upwards(destination->path, refuse_swap_above, claimant, error) ||
        !make_base(destination, error))
        return false;

    bool ok =
        open_base(destination, claimant, error) && lock_base(destination, lone, claimant, error);
    if (ok && !destination_visit_upwards(destination->path, refuse_swap_above, claimant, error))
        return false;
    if ((!is_at_base(destination) && (ok || error->code == ENOENT || error->code == ESTALE)) ||
        (ok && *destination->root_name &&
         kernel_may_access(destination->base.fd, destination->root_name, F_OK)))
        return fail_as_overtaken(destination, claimant, error);
    return ok;
}

static bool try_to_open(struct destination *destination, const char *path, const char *lone,
                        enum destination_use use, struct claimant *claimant, struct error *error)
{
    struct stat status;

    refresh_path(path);
    *destination->root_name = *destination->lone_name = '\0';
    errno = ENAMETOOLONG;
    if (snprintf(destination->path, PATH_MAX, "%s", path) >= PATH_MAX)
        return FAIL_ERRNO(error, "%s", path);
    if ((destination->is_written &&
         !destination_visit_upwards(path, undo_switch_above, claimant, error)) ||
        !choose_base(destination, path, lone, use, error))
        return false;
    if (destination->is_written)
        return open_for_writing(destination, lone, claimant, error);
    if (open_base(destination, claimant, error))
        return stat_base(destination, &status, error);
    return error->code == ENOENT || error->code == ENOTDIR;
}

/* Nothing is held between tries, so jobs that wait cannot keep each other out. */
bool destination_open(struct destination *destination, const char *path, const char *lone,
                      enum destination_use use, struct claimant *claimant, struct error *error)
{
    destination->is_written = use >= USE_WRITE;
    for (struct claim_retry retry = {0};
         !try_to_open(destination, path_strip_home(path), lone, use, claimant, error);) {
        destination_close(destination);
        if (!claim_retry(&retry, claimant))
            return false;
    }
    return true;
}

bool destination_claim_again(struct destination *destination, struct claimant *claimant,
                             struct error *error)
{
    for (struct claim_retry retry = {0};
         destination->folder_lock.held &&
         !claim_again(&destination->folder_lock, destination->folder_inode, claimant, error);)
        if (!claim_retry(&retry, claimant))
            return destination_blame(destination, ".", error);
    return true;
}

static bool fail_as_moved(const struct destination *destination, struct error *error)
{
    error_set(error, "was moved or replaced during the push");
    return destination_blame(destination, ".", error);
}

bool destination_step_up(struct destination *destination, struct claimant *claimant,
                         struct error *error)
{
    char real[PATH_MAX];
    struct stat own, named;

    if (*destination->root_name)
        return true;
    if (!destination_check_kept(destination, error) || !stat_base(destination, &own, error))
        return false;
    if (!file_system_real_path(destination->base.fd, real))
        return FAIL_ERRNO(error, "%s", destination->path);
    if (!split_off_name(real, destination->root_name, error))
        return false;

    int parent = folder_open(destination->base.fd, "..");
    if (parent < 0 || fstatat(parent, destination->root_name, &named, AT_SYMLINK_NOFOLLOW) < 0) {
        io_close(&parent);
        return FAIL_ERRNO(error, "%s", real);
    }
    beneath_free(&destination->base);
    beneath_init(&destination->base, parent, claimant->progress_count);
    /* If DEST was moved after its name was read, that name is another folder's. */
    if (named.st_ino != own.st_ino || named.st_dev != own.st_dev)
        return fail_as_moved(destination, error);
    memcpy(destination->path, real, strlen(real) + 1);
    for (struct claim_retry retry = {0};
         !lock_name(destination, destination->root_name, claimant, error);)
        if (!claim_retry(&retry, claimant))
            return false;
    return true;
}

bool destination_check_kept(struct destination *destination, struct error *error)
{
    if (destination->is_written && !is_at_base(destination))
        return fail_as_moved(destination, error);
    return (lock_check_kept(&destination->folder_lock, error) &&
            lock_check_kept(&destination->name_lock, error)) ||
           destination_blame(destination, ".", error);
}

void destination_unlock(struct destination *destination, bool with_old_mode)
{
    lock_release(&destination->name_lock);
    lock_release(&destination->folder_lock);
    if (!destination->opened_up_mode)
        return;
    if (with_old_mode) /* The same call has worked once, and nobody is left to tell of a failure. */
        (void)folder_set_mode(destination->opened_up, "", destination->opened_up_mode);
    io_close(&destination->opened_up);
    destination->opened_up_mode = 0;
}

void destination_close(struct destination *destination)
{
    destination_unlock(destination, true);
    beneath_free(&destination->base);
}
