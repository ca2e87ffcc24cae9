#include "payload/destination.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/io.h"
#include "payload/folder.h"

const char *destination_strip_home(const char *path)
{
    if (strcmp(path, "~") == 0 || has_prefix(path, "~/"))
        path += 1 + strspn(path + 1, "/");
    return *path ? path : ".";
}

bool destination_blame(struct destination *destination, const char *path, struct error *error)
{
    const char *base = (const char *)destination->shown.data;

    if (strcmp(path, ".") == 0 || strcmp(base, ".") == 0)
        return FAIL_WITHIN(error, "%s", strcmp(path, ".") == 0 ? base : path);
    return FAIL_WITHIN(error, "%s%s%s", base, has_suffix(base, "/") ? "" : "/", path);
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

static bool lock_name(struct destination *destination, const char *name, struct claimant *claimant,
                      struct error *error)
{
    struct lock *lock = &destination->locks[*name != '\0'];
    struct stat base;

    if (stat(".", &base) < 0)
        return FAIL_ERRNO(error, "%s", buffer_text(&destination->shown));
    destination->domain = domain_of(base.st_ino, name);
    return lock_take(lock, AT_FDCWD, ".", destination->domain, claimant, true, error) ||
           destination_blame(destination, *name ? name : ".", error);
}

/* A folder that an earlier push left read-only must take the next one too. */
static void open_up_base(struct destination *destination)
{
    struct stat base;

    if (stat(".", &base) == 0 && (base.st_mode & S_IRWXU) != S_IRWXU &&
        (destination->opened_up = open(".", O_RDONLY | O_CLOEXEC)) >= 0) {
        destination->opened_up_mode = base.st_mode;
        open_up_folder(AT_FDCWD, ".", &base);
    }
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
           lock_is_free(*parent ? parent : "/", domain, claimant, error) ||
           FAIL_WITHIN(error, "%s", path);
}

void destination_sweep_beside(const struct destination *destination)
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
            !lock_take(&lock, AT_FDCWD, "..", domain,
                       &(struct claimant){.name = "a push that is tidying up"}, false, &ignored))
            continue;
        if (kind != HIDDEN_LOCK)
            (void)remove_path(AT_FDCWD, leftover, &ignored);
        lock_release(&lock);
    }
}

static bool choose_base(struct destination *destination, const char *path, const char *lone,
                        enum destination_use use, struct error *error)
{
    struct stat status;
    bool exists = stat(path, &status) == 0, folder = exists && S_ISDIR(status.st_mode);

    if (!exists && errno != ENOENT && (errno != ENOTDIR || use != USE_READ))
        return FAIL_ERRNO(error, "%s", path);
    if (lone && !folder && !has_suffix(path, "/")) {
        if (exists && (S_ISCHR(status.st_mode) || S_ISBLK(status.st_mode)))
            return FAIL(error, "%s: is a device, which a push would replace; see relaycp pipe",
                        path);
        return split_off_name(&destination->shown, destination->lone_name, error);
    }
    if (lone && strcmp(lone, "-") == 0)
        return FAIL(error, "%s: is a folder, and a stream needs a file name", path);
    if (exists && !folder && use != USE_READ)
        return FAIL(error, "%s: is %s, not a folder", path, kind_of_mode(status.st_mode));
    if (!exists && use == USE_SWAP)
        return split_off_name(&destination->shown, destination->root_name, error);
    return true;
}

static bool take_locks(struct destination *destination, const char *lone, struct claimant *claimant,
                       struct error *error)
{
    const char *name = *destination->lone_name ? destination->lone_name : destination->root_name;

    if (*name)
        return lock_name(destination, name, claimant, error);
    /* With the name's lock too, `file dir/` and `file dir/file` exclude each other. */
    if (lock_name(destination, "", claimant, error))
        return !lone || lock_name(destination, lone, claimant, error);
    if (lone || error->code != EACCES)
        return false;
    open_up_base(destination);
    return lock_name(destination, "", claimant, error);
}

bool destination_open(struct destination *destination, const char *path, const char *lone,
                      enum destination_use use, struct claimant *claimant, struct error *error)
{
    path = destination_strip_home(path);
    buffer_printf(&destination->shown, "%s", path);
    if (destination->shown.failed)
        return FAIL_MEMORY(error);
    if (!choose_base(destination, path, lone, use, error))
        return false;

    const char *base = buffer_text(&destination->shown);
    bool writing = use >= USE_WRITE;
    destination->made_folders = writing && access(base, F_OK) < 0;
    if (writing && !destination_visit_upwards(base, refuse_swap_above, claimant, error))
        return false;
    if (destination->made_folders && !make_folders(base, error))
        return false;
    if (chdir(base) < 0) {
        destination->absent = !writing && (errno == ENOENT || errno == ENOTDIR);
        return destination->absent || FAIL_ERRNO(error, "%s", base);
    }
    return !writing || take_locks(destination, lone, claimant, error);
}

bool destination_step_up(struct destination *destination, struct claimant *claimant,
                         struct error *error)
{
    char real[PATH_MAX];

    if (*destination->root_name)
        return true;
    if (!getcwd(real, sizeof real))
        return FAIL_ERRNO(error, "%s", buffer_text(&destination->shown));
    destination->shown.length = 0;
    buffer_printf(&destination->shown, "%s", real);
    if (!split_off_name(&destination->shown, destination->root_name, error))
        return false;
    if (chdir("..") < 0)
        return FAIL_ERRNO(error, "%s", buffer_text(&destination->shown));
    return lock_name(destination, destination->root_name, claimant, error);
}

void destination_unlock(struct destination *destination)
{
    lock_release(&destination->locks[1]);
    lock_release(&destination->locks[0]);
    if (destination->opened_up_mode) {
        (void)fchmod(destination->opened_up,
                     destination->opened_up_mode & ALLPERMS); /* it worked before */
        close(destination->opened_up);
    }
    destination->opened_up_mode = 0;
}

void destination_close(struct destination *destination)
{
    destination_unlock(destination);
    buffer_free(&destination->shown);
}
