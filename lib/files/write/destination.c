#include "files/write/destination.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/io.h"
#include "base/text.h"
#include "files/file_system.h"
#include "files/folder.h"

/*
 * A push of one name does not list its folder, which may be huge, but asks the first few domains.
 * Should it miss a job beyond them, each still puts a whole file in place.
 */
enum {
    FOLDER_DOMAINS_ASKED = 16
};

const char *destination_strip_home(const char *path)
{
    if (strcmp(path, "~") == 0 || text_has_prefix(path, "~/"))
        path += 1 + strspn(path + 1, "/");
    return *path ? path : ".";
}

bool destination_blame(struct destination *destination, const char *path, struct error *error)
{
    const char *base = (const char *)destination->shown.data;

    if (strcmp(path, ".") == 0 || strcmp(base, ".") == 0)
        return FAIL_WITHIN(error, "%s", strcmp(path, ".") == 0 ? base : path);
    return FAIL_WITHIN(error, "%s%s%s", base, text_has_suffix(base, "/") ? "" : "/", path);
}

/* Moves the last component of `shown` to `name`. */
static bool split_off_name(struct buffer *shown, char name[static NAME_MAX + 1],
                           struct error *error)
{
    while (shown->length > 1 && shown->data[shown->length - 1] == '/')
        shown->length--;

    const char *text = buffer_text(shown), *slash = strrchr(text, '/');
    const char *last = slash ? slash + 1 : text;
    errno = ENAMETOOLONG;
    if (snprintf(name, NAME_MAX + 1, "%s", last) > NAME_MAX)
        return FAIL_ERRNO(error, "%s", text);
    if (!*name || strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
        return FAIL(error, "%s: this name cannot be replaced", text);
    shown->length = slash ? (size_t)MAX(slash - text, 1) : 0;
    buffer_printf(shown, "%s", slash ? "" : ".");
    return true;
}

/* On a network file system the file stays, to tell the next push that its holder may yet wake. */
static void remove_abandoned_lock(uint32_t domain, const struct claimant *claimant)
{
    struct error ignored; /* It has a holder, then. */
    struct lock lock;

    if (access(hidden_name(domain, "", HIDDEN_LOCK).text, F_OK) == 0 &&
        file_system_at(".").is_local && !lock_has_holder(AT_FDCWD, domain) &&
        claim_briefly(&lock, AT_FDCWD, ".", domain, claimant, &ignored))
        lock_release(&lock);
}

/* With `name` among the names of the working folder, it also keeps out pushes of that folder. */
static bool lock_name(struct destination *destination, const char *name, struct claimant *claimant,
                      struct error *error)
{
    struct scope scope = {0};
    struct stat base;

    if (stat(".", &base) < 0)
        return FAIL_ERRNO(error, "%s", buffer_text(&destination->shown));
    destination->domain = domain_of(base.st_ino, name);

    bool ok =
        scope_add(&scope, name, error) &&
        claim_domain(&destination->name_lock, ".", destination->domain, &scope, claimant, error);
    for (uint32_t number = 0; ok && number < FOLDER_DOMAINS_ASKED; number++)
        ok = claim_check_free(".", folder_domain(base.st_ino, number), &scope, claimant, error);
    free(scope.hashes.items);
    if (ok)
        remove_abandoned_lock(folder_domain(base.st_ino, 0), claimant);
    else
        lock_release(&destination->name_lock);
    return ok || destination_blame(destination, name, error);
}

static bool lock_folder(struct destination *destination, struct claimant *claimant,
                        struct error *error)
{
    struct stat base;

    if (stat(".", &base) < 0)
        return FAIL_ERRNO(error, "%s", buffer_text(&destination->shown));
    if (!claim_folder(&destination->folder_lock, claimant, error))
        return destination_blame(destination, ".", error);
    destination->folder_inode = base.st_ino;
    destination->domain = destination->folder_lock.domain;
    return true;
}

/* A folder that an earlier push left read-only, or closed, must take the next one too. */
static bool open_up_base(struct destination *destination)
{
    struct stat base;

    if (stat(destination->base_path, &base) < 0 ||
        !open_up_folder(AT_FDCWD, destination->base_path, &base))
        return false;
    destination->opened_up = open(destination->base_path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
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
    size_t height = 0;

    /* What cannot be resolved cannot be opened either, and that will say why. */
    if (!resolve(destination_strip_home(path), folder))
        return true;
    for (char *slash; (slash = strrchr(folder, '/')); *slash = '\0')
        if (slash[1] && !visit(context, folder, height++, error))
            return false;
    return true;
}

static bool refresh_folder(void *context, const char *path, size_t height, struct error *error)
{
    struct statx ignored;

    (void)read_fresh_status(AT_FDCWD, path, 0, &ignored); /* The next call says what is wrong. */
    return true;
}

/*
 * NFS remembers for up to a minute what a name led to, unless it hears that the folder has changed.
 */
static void refresh_path(const char *path)
{
    struct error unused;

    (void)destination_visit_upwards(path, refresh_folder, NULL, &unused);
}

/* The domain of a push that replaces `path` as a whole. Cuts `path` down to its parent. */
static bool domain_beside(char *path, uint32_t *domain, const char **name)
{
    char *slash = strrchr(path, '/');
    struct stat parent;

    *slash = '\0';
    *name = slash + 1;
    if (stat(*path ? path : "/", &parent) < 0)
        return false;
    *domain = domain_of(parent.st_ino, *name);
    return true;
}

/* What is pushed into a folder that --atomic is about to replace would be lost with it. */
static bool refuse_swap_above(void *claimant, const char *path, size_t height, struct error *error)
{
    char parent[PATH_MAX];
    const char *name;
    uint32_t domain;

    snprintf(parent, sizeof parent, "%s", path);
    return !domain_beside(parent, &domain, &name) ||
           claim_check_free(*parent ? parent : "/", domain, &(struct scope){.whole = true},
                            claimant, error) ||
           FAIL_WITHIN(error, "%s", path);
}

void destination_sweep_beside(const struct destination *destination,
                              const struct claimant *claimant)
{
    char parent[PATH_MAX], leftover[PATH_MAX];
    struct error ignored; /* `relaycp clean` can try again */
    struct lock lock;
    const char *name;
    uint32_t domain;

    if (*destination->root_name || !getcwd(parent, sizeof parent) ||
        !domain_beside(parent, &domain, &name))
        return;
    for (enum hidden_kind kind = HIDDEN_LOCK; kind <= HIDDEN_OLD; kind++) {
        snprintf(leftover, sizeof leftover, "../%s", hidden_name(domain, name, kind).text);
        if (access(leftover, F_OK) < 0 ||
            !claim_briefly(&lock, AT_FDCWD, "..", domain, claimant, &ignored))
            continue;
        if (kind != HIDDEN_LOCK)
            (void)remove_path(AT_FDCWD, leftover, claimant->progress_count, &ignored);
        lock_release(&lock);
    }
}

static bool exists_in(int folder, const char *name)
{
    struct stat status;

    return fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) == 0;
}

static bool is_interrupted_switch(int folder, const char *name, uint32_t domain)
{
    return exists_in(folder, hidden_name(domain, name, HIDDEN_OLD).text) &&
           exists_in(folder, hidden_name(domain, name, HIDDEN_PART).text) &&
           !exists_in(folder, name);
}

bool restore_interrupted_switch(const char *folder, const char *name, uint32_t domain,
                                struct error *error)
{
    int fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    bool ok = fd < 0 || !is_interrupted_switch(fd, name, domain) ||
              renameat(fd, hidden_name(domain, name, HIDDEN_OLD).text, fd, name) == 0 ||
              FAIL_ERRNO(error, "cannot put back what an interrupted push moved aside");

    io_close(&fd);
    return ok;
}

static bool restore_destination(void *claimant, const char *path, size_t height,
                                struct error *error)
{
    char parent[PATH_MAX];
    struct lock lock;
    const char *name;
    uint32_t domain;

    snprintf(parent, sizeof parent, "%s", path);
    if (access(path, F_OK) == 0 || !domain_beside(parent, &domain, &name))
        return true;

    const char *folder = *parent ? parent : "/";
    int fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    bool interrupted = fd >= 0 && is_interrupted_switch(fd, name, domain);
    io_close(&fd);
    if (!interrupted)
        return true;

    bool ok = claim_briefly(&lock, AT_FDCWD, folder, domain, claimant, error) &&
              restore_interrupted_switch(folder, name, domain, error);
    lock_release(&lock);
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
        return split_off_name(&destination->shown, destination->lone_name, error);
    }
    if (lone && strcmp(lone, "-") == 0)
        return FAIL(error, "%s: is a folder, and a stream needs a file name", path);
    if (exists && !folder && use != USE_READ)
        return FAIL(error, "%s: is %s, not a folder", path, manifest_kind_name(status.st_mode));
    if (!exists && use == USE_SWAP)
        return split_off_name(&destination->shown, destination->root_name, error);
    return true;
}

static bool count_if_absent(void *count, const char *path, size_t height, struct error *error)
{
    *(unsigned *)count += access(path, F_OK) < 0;
    return true;
}

/* The working folder is still the one that a relative DEST starts at. */
static bool make_base(struct destination *destination, struct error *error)
{
    const char *base = buffer_text(&destination->shown);
    char start[PATH_MAX] = "";
    unsigned absent = 0;

    if (*base != '/' && !getcwd(start, sizeof start))
        return FAIL_ERRNO(error, "cannot learn where a relative DEST starts");
    errno = ENAMETOOLONG;
    if (snprintf(destination->base_path, PATH_MAX, "%s/%s", start, base) >= PATH_MAX)
        return FAIL_ERRNO(error, "%s", base);
    if (access(base, F_OK) == 0)
        return true;
    /* The checks on the folders above DEST could not follow such a path before it is made. */
    if (resolve(base, start) && (strstr(start, "/../") || text_has_suffix(start, "/..")))
        return FAIL(error, "%s: has '..' after a folder that does not exist; leave both out", base);
    (void)destination_visit_upwards(base, count_if_absent, &absent, error);
    destination->made_folders = MAX(destination->made_folders, absent);
    return io_make_folders(base, error);
}

static bool is_at_base(const struct destination *destination)
{
    struct stat here, named;

    refresh_path(destination->base_path);
    return stat(".", &here) == 0 && stat(destination->base_path, &named) == 0 &&
           here.st_ino == named.st_ino && here.st_dev == named.st_dev;
}

static bool enter_and_lock(struct destination *destination, const char *lone,
                           struct claimant *claimant, struct error *error)
{
    const char *name = *destination->lone_name ? destination->lone_name : destination->root_name;

    if (chdir(destination->base_path) < 0)
        return FAIL_ERRNO(error, "%s", buffer_text(&destination->shown));
    if (*name || lone)
        return lock_name(destination, *name ? name : lone, claimant, error);
    return lock_folder(destination, claimant, error);
}

static bool fail_as_overtaken(struct destination *destination, struct error *error)
{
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
    if (!destination_visit_upwards(buffer_text(&destination->shown), refuse_swap_above, claimant,
                                   error) ||
        !make_base(destination, error))
        return false;

    bool is_folder = !lone && !*destination->root_name;
    bool ok = enter_and_lock(destination, lone, claimant, error) ||
              (is_folder && error->code == EACCES && open_up_base(destination) &&
               enter_and_lock(destination, lone, claimant, error));
    if (ok &&
        !destination_visit_upwards(destination->base_path, refuse_swap_above, claimant, error))
        return false;
    if (!is_at_base(destination) && (ok || error->code == ENOENT || error->code == ESTALE))
        return fail_as_overtaken(destination, error);
    if (ok && *destination->root_name && access(destination->root_name, F_OK) == 0)
        return fail_as_overtaken(destination, error);
    return ok;
}

static bool try_to_open(struct destination *destination, const char *path, const char *lone,
                        enum destination_use use, struct claimant *claimant, struct error *error)
{
    refresh_path(path);
    *destination->root_name = *destination->lone_name = '\0';
    destination->shown.length = 0;
    buffer_printf(&destination->shown, "%s", path);
    if (destination->shown.failed)
        return FAIL_MEMORY(error);
    if ((use >= USE_WRITE &&
         !destination_visit_upwards(path, restore_destination, claimant, error)) ||
        !choose_base(destination, path, lone, use, error))
        return false;
    if (use >= USE_WRITE)
        return open_for_writing(destination, lone, claimant, error);
    if (chdir(buffer_text(&destination->shown)) == 0)
        return true;
    destination->absent = errno == ENOENT || errno == ENOTDIR;
    return destination->absent || FAIL_ERRNO(error, "%s", buffer_text(&destination->shown));
}

/* Nothing is held between tries, so jobs that wait cannot keep each other out. */
bool destination_open(struct destination *destination, const char *path, const char *lone,
                      enum destination_use use, struct claimant *claimant, struct error *error)
{
    int start = open(".", O_PATH | O_CLOEXEC);
    struct claim_retry retry = {0};
    bool ok = start >= 0 || FAIL_ERRNO(error, "cannot open the home folder");

    while (ok &&
           !try_to_open(destination, destination_strip_home(path), lone, use, claimant, error)) {
        destination_unlock(destination, true);
        ok = (fchdir(start) == 0 || FAIL_ERRNO(error, "cannot return to the home folder")) &&
             use >= USE_WRITE && claim_retry(&retry, claimant, error);
    }
    io_close(&start);
    return ok;
}

bool destination_claim_again(struct destination *destination, struct claimant *claimant,
                             struct error *error)
{
    for (struct claim_retry retry = {0};
         destination->folder_lock.held && !claim_again(&destination->folder_lock, claimant, error);)
        if (!claim_retry(&retry, claimant, error))
            return destination_blame(destination, ".", error);
    return true;
}

bool destination_step_up(struct destination *destination, struct claimant *claimant,
                         struct error *error)
{
    char real[PATH_MAX];

    if (*destination->root_name)
        return true;
    if (!destination_check_kept(destination, error))
        return false;
    if (!getcwd(real, sizeof real))
        return FAIL_ERRNO(error, "%s", buffer_text(&destination->shown));
    destination->shown.length = 0;
    buffer_printf(&destination->shown, "%s", real);
    if (!split_off_name(&destination->shown, destination->root_name, error))
        return false;
    snprintf(destination->base_path, PATH_MAX, "%s", buffer_text(&destination->shown));
    if (chdir("..") < 0)
        return FAIL_ERRNO(error, "%s", destination->base_path);
    for (struct claim_retry retry = {0};
         !lock_name(destination, destination->root_name, claimant, error);)
        if (!claim_retry(&retry, claimant, error))
            return false;
    return true;
}

bool destination_check_kept(struct destination *destination, struct error *error)
{
    if (!*destination->base_path)
        return true;
    return ((is_at_base(destination) || FAIL(error, "was moved or replaced during the push")) &&
            lock_check_kept(&destination->folder_lock, error) &&
            lock_check_kept(&destination->name_lock, error)) ||
           destination_blame(destination, ".", error);
}

void destination_unlock(struct destination *destination, bool with_old_mode)
{
    lock_release(&destination->name_lock);
    lock_release(&destination->folder_lock);
    if (!destination->opened_up_mode)
        return;
    if (with_old_mode) /* It worked before. */
        (void)fchmod(destination->opened_up, destination->opened_up_mode & ALLPERMS);
    io_close(&destination->opened_up);
    destination->opened_up_mode = 0;
}

void destination_close(struct destination *destination)
{
    destination_unlock(destination, true);
    buffer_free(&destination->shown);
}
