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

static bool lock_name(struct destination *destination, const char *name, const char *holder,
                      struct error *error)
{
    struct lock *lock = &destination->locks[*name != '\0'];
    struct stat base;

    if (stat(".", &base) < 0)
        return FAIL_ERRNO(error, "%s", buffer_text(&destination->shown));
    destination->domain = domain_of(base.st_ino, name);
    return lock_take(lock, AT_FDCWD, ".", destination->domain, holder, true, error) ||
           destination_blame(destination, *name ? name : ".", error);
}

/* A folder that an earlier push left read-only must take the next one too. */
static void open_up_base(struct destination *destination)
{
    struct stat base;

    if (stat(".", &base) == 0 && (base.st_mode & S_IRWXU) != S_IRWXU) {
        destination->base_mode = base.st_mode;
        open_up_folder(AT_FDCWD, ".", &base);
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

bool destination_open(struct destination *destination, const char *path, const char *lone,
                      enum destination_use use, const char *holder, struct error *error)
{
    path = destination_strip_home(path);
    buffer_printf(&destination->shown, "%s", path);
    if (destination->shown.failed)
        return FAIL_MEMORY(error);
    if (!choose_base(destination, path, lone, use, error))
        return false;

    const char *base = buffer_text(&destination->shown);
    destination->made_folders = use != USE_READ && access(base, F_OK) < 0;
    if (destination->made_folders && !make_folders(base, error))
        return false;
    if (chdir(base) < 0) {
        destination->absent = use == USE_READ && (errno == ENOENT || errno == ENOTDIR);
        return destination->absent || FAIL_ERRNO(error, "%s", base);
    }
    if (use == USE_READ)
        return true;
    if (*destination->lone_name || *destination->root_name)
        return lock_name(destination,
                         *destination->lone_name ? destination->lone_name : destination->root_name,
                         holder, error);
    /* With the name's lock too, `file dir/` and `file dir/file` exclude each other. */
    if (lock_name(destination, "", holder, error))
        return !lone || lock_name(destination, lone, holder, error);
    if (lone || error->code != EACCES)
        return false;
    open_up_base(destination);
    return lock_name(destination, "", holder, error);
}

static void restore_base_mode(struct destination *destination)
{
    if (destination->base_mode)
        (void)chmod(".", destination->base_mode & ALLPERMS); /* it worked a moment ago */
    destination->base_mode = 0;
}

bool destination_step_up(struct destination *destination, const char *holder, struct error *error)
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
    if (destination->base_mode) {
        lock_release(&destination->locks[0]);
        restore_base_mode(destination);
    }
    if (chdir("..") < 0)
        return FAIL_ERRNO(error, "%s", buffer_text(&destination->shown));
    return lock_name(destination, destination->root_name, holder, error);
}

void destination_unlock(struct destination *destination)
{
    lock_release(&destination->locks[1]);
    lock_release(&destination->locks[0]);
    restore_base_mode(destination);
}

void destination_close(struct destination *destination)
{
    destination_unlock(destination);
    buffer_free(&destination->shown);
}
