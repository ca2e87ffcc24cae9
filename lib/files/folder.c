#include "files/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/io.h"
#include "base/memory.h"
#include "base/text.h"

enum {
    OPEN_DEPTH_MAX = 32, /* Below this depth, a folder is closed while its children are visited. */
    DEPTH_MAX = 2048,    /* It bounds the stack, and no path to anything deeper can be opened. */
};

/* All names first: a folder that changes while it is being read may hide some. */
static bool read_names(int fd, struct buffer *names)
{
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    DIR *folder = copy < 0 ? NULL : fdopendir(copy);
    const struct dirent *found;

    if (!folder) {
        io_close(&copy);
        return false;
    }
    while ((errno = 0, found = readdir(folder)))
        if (strcmp(found->d_name, ".") != 0 && strcmp(found->d_name, "..") != 0)
            wire_put_string(names, found->d_name);

    int code = names->failed ? ENOMEM : errno;
    closedir(folder);
    errno = code;
    return code == 0;
}

/* Closes the parent of a deep folder, if the way back to it through ".." is open. */
static bool close_parent(struct child *self, int own, struct stat *parent)
{
    if (self->depth < OPEN_DEPTH_MAX || fstatat(own, "..", parent, 0) < 0 ||
        fstat(self->folder, parent) < 0)
        return false;
    io_close(&self->folder);
    return true;
}

/* If the folder has been moved meanwhile, ".." leads out of the walk, which must then end. */
static bool reopen_parent(struct child *self, int own, const struct stat *parent)
{
    struct stat found;

    self->folder = openat(own, "..", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (self->folder < 0 || fstat(self->folder, &found) < 0 || found.st_ino != parent->st_ino ||
        found.st_dev != parent->st_dev)
        io_close(&self->folder);
    return self->folder >= 0;
}

static bool visit_names(struct child *child, struct span names, child_visitor *visit, void *context,
                        struct error *error)
{
    struct buffer *path = child->path;
    size_t length = path->length;
    bool ok = true;

    for (struct reader reader = reader_over(names); ok && reader.left > 0;
         ++*child->progress_count) {
        child->name = wire_get_string(&reader);
        buffer_printf(path, "%s%s", length && path->data[length - 1] != '/' ? "/" : "",
                      child->name);
        ok = path->failed ? FAIL_MEMORY(error) : visit(context, child, error);
        path->length = length;
    }
    return ok;
}

bool visit_children(struct child *self, child_visitor *visit, void *context, struct error *error)
{
    struct child child = {
        .path = self->path, .progress_count = self->progress_count, .depth = self->depth + 1};
    struct buffer names = {0};
    struct stat parent;

    if (self->depth == DEPTH_MAX)
        return FAIL(error, "%s: lies deeper than the limit of %d folders", buffer_text(self->path),
                    DEPTH_MAX);
    child.folder =
        openat(self->folder, self->name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

    bool ok =
        (child.folder >= 0 && read_names(child.folder, &names)) ||
        FAIL_ERRNO(error, "cannot list %s", self->path->length ? buffer_text(self->path) : "it");
    bool closed = ok && close_parent(self, child.folder, &parent);
    ok = ok && visit_names(&child, buffer_span(&names), visit, context, error);
    if (closed && !reopen_parent(self, child.folder, &parent) && ok)
        ok = FAIL(error, "%s: was moved while it was being listed", buffer_text(self->path));
    buffer_free(&names);
    io_close(&child.folder);
    return ok;
}

bool visit_folder(const char *path, const char *shown, atomic_uint_least64_t *progress_count,
                  child_visitor *visit, void *context, struct error *error)
{
    struct buffer prefix = {0};

    buffer_printf(&prefix, "%s", strcmp(shown, ".") == 0 ? "" : shown);
    bool ok = visit_children(&(struct child){AT_FDCWD, path, &prefix, progress_count, 0}, visit,
                             context, error);
    buffer_free(&prefix);
    return ok;
}

bool child_status(const struct child *child, struct stat *status, struct error *error)
{
    status->st_mode = 0;
    return fstatat(child->folder, child->name, status, AT_SYMLINK_NOFOLLOW) == 0 ||
           errno == ENOENT || FAIL_ERRNO(error, "%s", buffer_text(child->path));
}

/* Before Linux 4.11 the C library stands in for statx, and refuses the flag. */
bool read_fresh_status(int folder, const char *path, int flags, struct statx *status)
{
    return statx(folder, path, flags | AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, status) == 0 ||
           (errno == EINVAL && statx(folder, path, flags, STATX_BASIC_STATS, status) == 0);
}

bool is_mount_point(int folder, const char *name)
{
    struct statx own, parent;

    if (statx(folder, name, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT, 0, &own) < 0)
        return false;
    if (own.stx_attributes_mask & STATX_ATTR_MOUNT_ROOT)
        return own.stx_attributes & STATX_ATTR_MOUNT_ROOT;
    /* Before Linux 5.8 only another device tells. */
    return folder != AT_FDCWD && statx(folder, "", AT_EMPTY_PATH, 0, &parent) == 0 &&
           (own.stx_dev_major != parent.stx_dev_major || own.stx_dev_minor != parent.stx_dev_minor);
}

bool open_up_folder(int parent, const char *name, const struct stat *status)
{
    return (status->st_mode & S_IRWXU) != S_IRWXU &&
           fchmodat(parent, name, (status->st_mode & ALLPERMS) | S_IRWXU, 0) == 0;
}

bool restore_mode(int parent, const char *name, const struct stat *status)
{
    return fchmodat(parent, name, status->st_mode & ALLPERMS, 0) == 0;
}

bool is_open_remnant(const char *name)
{
    static const struct {
        const char *prefix;
        size_t digits;
    } forms[] = {{".nfs", 24}, {".fuse_hidden", 16}};

    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        if (!text_has_prefix(name, forms[i].prefix))
            continue;
        const char *rest = name + strlen(forms[i].prefix);
        return strlen(rest) == forms[i].digits && !rest[strspn(rest, "0123456789abcdef")];
    }
    return false;
}

static bool remove_visited(void *context, struct child *child, struct error *error)
{
    return remove_child(child, error);
}

bool remove_child(struct child *child, struct error *error)
{
    struct stat status;

    if (unlinkat(child->folder, child->name, 0) == 0 || errno == ENOENT)
        return true;
    if (errno != EISDIR || fstatat(child->folder, child->name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return FAIL_ERRNO(error, "cannot remove %s", buffer_text(child->path));
    if (is_mount_point(child->folder, child->name))
        return FAIL(error, "cannot remove %s: it is a mount point", buffer_text(child->path));
    open_up_folder(child->folder, child->name, &status);
    return visit_children(child, remove_visited, NULL, error) &&
           (unlinkat(child->folder, child->name, AT_REMOVEDIR) == 0 ||
            FAIL_ERRNO(error, "cannot remove %s", buffer_text(child->path)));
}

bool remove_path(int parent, const char *path, atomic_uint_least64_t *progress_count,
                 struct error *error)
{
    struct buffer shown = {0};

    buffer_printf(&shown, "%s", path);
    bool ok = remove_child(&(struct child){parent, path, &shown, progress_count, 0}, error);
    buffer_free(&shown);
    return ok;
}
