#include "payload/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/io.h"

/* All names first: a folder that changes while it is being read may hide some. */
static bool read_names(DIR *folder, struct buffer *names)
{
    const struct dirent *found;

    while ((errno = 0, found = readdir(folder)))
        if (strcmp(found->d_name, ".") != 0 && strcmp(found->d_name, "..") != 0)
            put_string(names, found->d_name);
    if (names->failed)
        errno = ENOMEM;
    return errno == 0;
}

bool visit_children(const struct child *self, child_visitor *visit, void *context,
                    struct error *error)
{
    int fd = openat(self->folder, self->name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    struct buffer names = {0}, *path = self->path;
    size_t length = path->length;
    bool ok = (folder && read_names(folder, &names)) ||
              FAIL_ERRNO(error, "cannot list %s", length ? buffer_text(path) : self->name);

    for (struct reader reader = reader_over(buffer_span(&names)); ok && reader.left > 0;) {
        struct child child = {fd, get_string(&reader), path};

        buffer_printf(path, "%s%s", length && path->data[length - 1] != '/' ? "/" : "", child.name);
        ok = path->failed ? FAIL_MEMORY(error) : visit(context, &child, error);
        path->length = length;
    }
    buffer_free(&names);
    if (folder)
        closedir(folder);
    else
        close_fd(&fd);
    return ok;
}

bool visit_folder(const char *path, const char *shown, child_visitor *visit, void *context,
                  struct error *error)
{
    struct buffer prefix = {0};

    buffer_printf(&prefix, "%s", strcmp(shown, ".") == 0 ? "" : shown);
    bool ok = visit_children(&(struct child){AT_FDCWD, path, &prefix}, visit, context, error);
    buffer_free(&prefix);
    return ok;
}

bool child_status(const struct child *child, struct stat *status, struct error *error)
{
    status->st_mode = 0;
    return fstatat(child->folder, child->name, status, AT_SYMLINK_NOFOLLOW) == 0 ||
           errno == ENOENT || FAIL_ERRNO(error, "%s", buffer_text(child->path));
}

bool is_mount_point(const struct child *child)
{
    struct statx own, parent;

    if (statx(child->folder, child->name, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT, 0, &own) < 0)
        return false;
    if (own.stx_attributes_mask & STATX_ATTR_MOUNT_ROOT)
        return own.stx_attributes & STATX_ATTR_MOUNT_ROOT;
    /* Before Linux 5.8 only another device tells. */
    return child->folder != AT_FDCWD && statx(child->folder, "", AT_EMPTY_PATH, 0, &parent) == 0 &&
           (own.stx_dev_major != parent.stx_dev_major || own.stx_dev_minor != parent.stx_dev_minor);
}

bool open_up_folder(int parent, const char *name, const struct stat *status)
{
    return (status->st_mode & S_IRWXU) == S_IRWXU ||
           fchmodat(parent, name, (status->st_mode & ALLPERMS) | S_IRWXU, 0) == 0;
}

static bool remove_visited(void *context, const struct child *child, struct error *error)
{
    return remove_child(child, error);
}

bool remove_child(const struct child *child, struct error *error)
{
    struct stat status;

    if (unlinkat(child->folder, child->name, 0) == 0 || errno == ENOENT)
        return true;
    if (errno != EISDIR || fstatat(child->folder, child->name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return FAIL_ERRNO(error, "cannot remove %s", buffer_text(child->path));
    if (is_mount_point(child))
        return FAIL(error, "cannot remove %s: it is a mount point", buffer_text(child->path));
    open_up_folder(child->folder, child->name, &status);
    return visit_children(child, remove_visited, NULL, error) &&
           (unlinkat(child->folder, child->name, AT_REMOVEDIR) == 0 ||
            FAIL_ERRNO(error, "cannot remove %s", buffer_text(child->path)));
}

bool remove_path(int parent, const char *path, struct error *error)
{
    struct buffer shown = {0};

    buffer_printf(&shown, "%s", path);
    bool ok = remove_child(&(struct child){parent, path, &shown}, error);
    buffer_free(&shown);
    return ok;
}
