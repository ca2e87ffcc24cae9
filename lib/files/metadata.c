#include "files/metadata.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/process.h"
#include "base/text.h"

struct dressing {
    const char *path;
    int fd; /* It is -1 unless the file is open. */
    const char *shown;
    struct omissions *omissions;
    struct error *error;
};

static bool is_root(void)
{
    return process_user() == 0;
}

/* Lustre shows root where it has stored a file, which is true of no copy. */
static bool is_lustre_attribute(const char *name)
{
    static const char *const names[] = {
        "trusted.lov", "trusted.lma", "trusted.lmv", "trusted.dmv",     "trusted.link",
        "trusted.fid", "trusted.hsm", "trusted.som", "trusted.version", "trusted.projid"};

    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strcmp(name, names[i]) == 0)
            return true;
    return false;
}

/*
 * Other namespaces, such as `lustre.` and `btrfs.`, describe the file system and not the file. A
 * label of SELinux belongs to the host's policy.
 */
bool is_carried_attribute(const char *name)
{
    return text_has_prefix(name, "user.") ||
           (text_has_prefix(name, "security.") && strcmp(name, "security.selinux") != 0) ||
           (text_has_prefix(name, "trusted.") && !is_lustre_attribute(name));
}

static bool is_settable(const char *name)
{
    return strcmp(name, ACCESS_ACL) == 0 || strcmp(name, DEFAULT_ACL) == 0 ||
           text_has_prefix(name, "user.") || (is_root() && is_carried_attribute(name));
}

bool find_attribute(struct span attributes, const char *name, struct span *value)
{
    for (struct reader reader = reader_over(attributes); reader.left > 0;) {
        bool found = strcmp(wire_get_string(&reader), name) == 0;
        struct span blob = wire_get_blob(&reader);

        if (found && value)
            *value = blob;
        if (found)
            return true;
    }
    return false;
}

/*
 * Appends the settable attributes of `path` in the manifest's form, an unreadable one as empty.
 * `fd` is as for metadata_apply.
 */
static bool read_attributes(const char *path, int fd, struct buffer *attributes)
{
    char names[XATTR_LIST_MAX];
    uint8_t value[XATTR_SIZE_MAX];
    /* Most files have none, and asking for the length spares the kernel a large buffer. */
    ssize_t length = fd >= 0 ? flistxattr(fd, NULL, 0) : llistxattr(path, NULL, 0);

    if (length > 0)
        length = llistxattr(path, names, sizeof names);
    for (ssize_t at = 0; at < length; at += (ssize_t)strlen(names + at) + 1) {
        if (!is_settable(names + at))
            continue;
        ssize_t size = lgetxattr(path, names + at, value, sizeof value);
        wire_put_string(attributes, names + at);
        wire_put_blob(attributes, (struct span){value, (size_t)MAX(size, 0)});
    }
    return (length >= 0 || errno == EOPNOTSUPP || errno == ENOSYS) && !attributes->failed;
}

/* Whether every settable attribute in `some` is in `others`, with the same value. */
static bool is_subset(struct span some, struct span others)
{
    for (struct reader reader = reader_over(some); reader.left > 0;) {
        const char *name = wire_get_string(&reader);
        struct span value = wire_get_blob(&reader), other;

        if (is_settable(name) &&
            !(find_attribute(others, name, &other) && span_equal(value, other)))
            return false;
    }
    return true;
}

static bool may_set_group(uint32_t gid)
{
    return is_root() || gid == getegid() || group_member(gid);
}

/*
 * A file system that keeps only whole seconds, as Lustre does, shows that in the change time too.
 */
static bool has_time(const struct stat *status, struct timespec modified)
{
    return status->st_ctim.tv_nsec == 0 ? time_fits(status->st_mtim, modified)
                                        : times_equal(status->st_mtim, modified);
}

bool metadata_matches(const char *path, const struct stat *status, const struct entry *entry)
{
    struct buffer present = {0};

    if (entry->flags & ENTRY_IMPLIED)
        return true;
    bool matches = (status->st_mode == entry->mode || S_ISLNK(entry->mode)) &&
                   has_time(status, entry->modified) &&
                   (status->st_uid == entry->uid || !is_root()) &&
                   (status->st_gid == entry->gid || !may_set_group(entry->gid)) &&
                   read_attributes(path, -1, &present) &&
                   is_subset(buffer_span(&present), entry->attributes) &&
                   is_subset(entry->attributes, buffer_span(&present));
    buffer_free(&present);
    return matches;
}

/* After a failed call: what is forbidden or cannot be held is only an omission. */
static bool tolerate(const struct dressing *dressing, const char *what)
{
    int code = errno;

    error_set_errno(dressing->error, "cannot set %s", what);
    if (!omissions_cover(code) && code != EACCES && code != EINVAL && code != E2BIG &&
        code != ERANGE)
        return FAIL_WITHIN(dressing->error, "%s", dressing->shown);
    omissions_add(dressing->omissions, dressing->shown, dressing->error->text);
    return true;
}

static bool apply_attributes(const struct dressing *dressing, const struct entry *entry, bool acls)
{
    for (struct reader reader = reader_over(entry->attributes); reader.left > 0;) {
        const char *name = wire_get_string(&reader);
        struct span value = wire_get_blob(&reader);

        if (text_has_prefix(name, "system.") != acls)
            continue;
        errno = EPERM;
        if (is_settable(name) && lsetxattr(dressing->path, name, value.data, value.length, 0) == 0)
            continue;
        /* ext4 says this of an attribute that outgrows the one block it allows. */
        if (errno == ENOSPC)
            errno = E2BIG;
        if (!tolerate(dressing, name))
            return false;
    }
    return true;
}

static bool remove_stale_attributes(const struct dressing *dressing, const struct entry *entry)
{
    struct buffer present = {0};
    bool ok = read_attributes(dressing->path, dressing->fd, &present) ||
              tolerate(dressing, "extended attributes");

    /* Changing attributes takes write permission, which the final mode may then remove. */
    if (ok && present.length + entry->attributes.length > 0 && !S_ISLNK(entry->mode))
        (void)chmod(dressing->path, (entry->mode & ACCESSPERMS) | S_IWUSR);
    for (struct reader reader = reader_over(buffer_span(&present)); ok && reader.left > 0;) {
        const char *name = wire_get_string(&reader);

        wire_get_blob(&reader);
        if (!find_attribute(entry->attributes, name, NULL) &&
            lremovexattr(dressing->path, name) < 0)
            ok = tolerate(dressing, name);
    }
    buffer_free(&present);
    return ok;
}

static bool set_owner(const struct dressing *dressing, const struct entry *entry)
{
    uid_t uid = is_root() ? entry->uid : (uid_t)-1;

    return (dressing->fd >= 0 ? fchown(dressing->fd, uid, entry->gid)
                              : lchown(dressing->path, uid, entry->gid)) == 0;
}

static bool set_mode(const struct dressing *dressing, mode_t mode)
{
    return (dressing->fd >= 0 ? fchmod(dressing->fd, mode) : chmod(dressing->path, mode)) == 0;
}

static bool set_time(const struct dressing *dressing, struct timespec modified)
{
    /* Many FUSE file systems silently ignore a modification time that comes alone. */
    const struct timespec times[2] = {{.tv_nsec = UTIME_NOW}, modified};

    return (dressing->fd >= 0
                ? futimens(dressing->fd, times)
                : utimensat(AT_FDCWD, dressing->path, times, AT_SYMLINK_NOFOLLOW)) == 0;
}

/* The order matters: a new owner clears set-id bits and capabilities, and an ACL sets the mode. */
bool metadata_apply(const char *path, int fd, const struct entry *entry, const char *shown,
                    struct omissions *omissions, struct error *error)
{
    const struct dressing dressing = {path, fd, shown, omissions, error};
    mode_t mode = entry->mode & ALLPERMS;

    if (entry->flags & ENTRY_IMPLIED)
        return true;
    if (may_set_group(entry->gid) && !set_owner(&dressing, entry)) {
        if (!tolerate(&dressing, "the owner"))
            return false;
        mode &= ~(mode_t)(S_ISUID | S_ISGID);
    }
    return remove_stale_attributes(&dressing, entry) && apply_attributes(&dressing, entry, false) &&
           apply_attributes(&dressing, entry, true) &&
           (S_ISLNK(entry->mode) || set_mode(&dressing, mode) || tolerate(&dressing, "the mode")) &&
           (set_time(&dressing, entry->modified) || tolerate(&dressing, "the time"));
}

bool metadata_copy(const char *from, const char *to, mode_t mode, struct omissions *omissions,
                   struct error *error)
{
    struct buffer attributes = {0};
    struct stat status;
    bool ok = (lstat(from, &status) == 0 && read_attributes(from, -1, &attributes)) ||
              FAIL_ERRNO(error, "%s", from);

    ok = ok && metadata_apply(to, -1,
                              &(struct entry){.mode = mode,
                                              .uid = status.st_uid,
                                              .gid = status.st_gid,
                                              .modified = status.st_mtim,
                                              .attributes = buffer_span(&attributes)},
                              from, omissions, error);
    buffer_free(&attributes);
    return ok;
}
