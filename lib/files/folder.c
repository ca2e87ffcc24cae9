#include "files/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/file_system.h"
#include "base/io.h"
#include "base/kernel.h"
#include "base/memory.h"
#include "base/text.h"

enum {
    OPEN_DEPTH_MAX = 32, /* Below this depth, a folder is closed while its children are visited. */
    DEPTH_MAX = 2048,    /* This bounds the stack. No path can name anything deeper. */
};

/* All names are read first, since a folder that changes during readdir may hide some. */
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

bool folder_visit_children(struct child *self, child_visitor *visit, void *context,
                           struct error *error)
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

bool folder_visit(int parent, const char *name, const char *shown,
                  atomic_uint_least64_t *progress_count, child_visitor *visit, void *context,
                  struct error *error)
{
    struct buffer prefix = {0};

    buffer_printf(&prefix, "%s", strcmp(shown, ".") == 0 ? "" : shown);
    bool ok = folder_visit_children(&(struct child){parent, name, &prefix, progress_count, 0},
                                    visit, context, error);
    buffer_free(&prefix);
    return ok;
}

bool child_status(const struct child *child, struct stat *status, struct error *error)
{
    status->st_mode = 0;
    return fstatat(child->folder, child->name, status, AT_SYMLINK_NOFOLLOW) == 0 ||
           errno == ENOENT || FAIL_ERRNO(error, "%s", buffer_text(child->path));
}

/* If the table cannot be read, the child is taken for a mount point, and so left alone. */
static bool is_in_mount_table(const struct child *child)
{
    struct buffer mounts = {0};
    struct error ignored;
    bool found = !file_system_list_mounts(child->folder, &mounts, &ignored);

    for (struct reader reader = reader_over(buffer_span(&mounts)); !found && reader.left > 0;)
        found = strcmp(wire_get_string(&reader), child->name) == 0;
    buffer_free(&mounts);
    return found;
}

/*
 * Returns false for most children that are no mount point, faster than the table can be read.
 *
 * A folder of the same disk may be mounted, so a folder's device says nothing. But a rename of "."
 * always fails: with EXDEV between two mounts, and otherwise with EBUSY. A file that is mounted
 * from the same disk is missed, but the kernel refuses to remove it.
 */
static bool may_be_mount_point(const struct child *child)
{
    struct stat own, parent;

    if (fstatat(child->folder, child->name, &own, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT) < 0)
        return false;
    if (!S_ISDIR(own.st_mode))
        return fstat(child->folder, &parent) < 0 || own.st_dev != parent.st_dev;

    int fd = folder_open(child->folder, child->name);
    bool same_mount = fd >= 0 && renameat(fd, ".", child->folder, ".") < 0 && errno == EBUSY;
    io_close(&fd);
    return !same_mount;
}

bool child_is_mount_point(const struct child *child)
{
    struct kernel_status status;
    int saved = errno;
    bool is_mounted =
        kernel_status(child->folder, child->name, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT, &status) &&
                status.knows_mount_roots
            ? status.is_mount_root
            : may_be_mount_point(child) && is_in_mount_table(child);

    errno = saved;
    return is_mounted;
}

int folder_open(int parent, const char *name)
{
    return openat(parent, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

/* fchmodat would follow a link, and fchmod would need a folder that can be read. */
bool folder_set_mode(int parent, const char *name, mode_t mode)
{
    int fd = *name ? folder_open(parent, name) : fcntl(parent, F_DUPFD_CLOEXEC, 0);
    bool ok = fd >= 0 && chmod(file_system_fd_path(fd).text, mode & ALLPERMS) == 0;

    io_close(&fd);
    return ok;
}

bool folder_open_up(int parent, const char *name, const struct stat *status)
{
    return (status->st_mode & S_IRWXU) != S_IRWXU &&
           folder_set_mode(parent, name, status->st_mode | S_IRWXU);
}

const char *child_path_under(const struct child *child, size_t prefix, const char *folder,
                             struct buffer *path)
{
    const char *rest = buffer_text(child->path) + prefix;

    buffer_printf(path, "%s/%s", folder, rest + (*rest == '/'));
    return buffer_text(path);
}

bool child_is_open_remnant(const struct child *child)
{
    static const struct {
        const char *prefix;
        size_t digits;
    } forms[] = {{".nfs", 24}, {".fuse_hidden", 16}};

    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        if (!text_has_prefix(child->name, forms[i].prefix))
            continue;
        const char *rest = child->name + strlen(forms[i].prefix);
        return strlen(rest) == forms[i].digits && !rest[strspn(rest, "0123456789abcdef")];
    }
    return false;
}

static bool remove_visited(void *freed, struct child *child, struct error *error)
{
    return child_remove_counting(child, freed, error);
}

bool child_remove(struct child *child, struct error *error)
{
    return child_remove_counting(child, NULL, error);
}

bool child_remove_counting(struct child *child, uint64_t *freed, struct error *error)
{
    struct stat status;
    bool counts = freed && fstatat(child->folder, child->name, &status, AT_SYMLINK_NOFOLLOW) == 0;

    if (unlinkat(child->folder, child->name, 0) == 0) {
        if (counts)
            *freed += file_system_room_freed(&status);
        return true;
    }
    if (errno == ENOENT)
        return true;
    if (errno != EISDIR || fstatat(child->folder, child->name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return FAIL_ERRNO(error, "cannot remove %s", buffer_text(child->path));
    if (child_is_mount_point(child))
        return FAIL(error, "cannot remove %s: it is a mount point", buffer_text(child->path));
    folder_open_up(child->folder, child->name, &status);
    return folder_visit_children(child, remove_visited, freed, error) &&
           (unlinkat(child->folder, child->name, AT_REMOVEDIR) == 0 ||
            FAIL_ERRNO(error, "cannot remove %s", buffer_text(child->path)));
}

bool folder_remove(int parent, const char *name, const char *shown,
                   atomic_uint_least64_t *progress_count, struct error *error)
{
    struct buffer path = {0};

    buffer_printf(&path, "%s", shown);
    bool ok = child_remove(&(struct child){parent, name, &path, progress_count, 0}, error);
    buffer_free(&path);
    return ok;
}
