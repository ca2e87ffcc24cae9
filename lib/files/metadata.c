#include "files/metadata.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/file_system.h"
#include "base/process.h"
#include "base/text.h"

static bool is_root(void)
{
    return process_user() == 0;
}

/* These attributes tell root where Lustre keeps a file, and would be wrong on any copy. */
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
bool metadata_is_carried(const char *name)
{
    return text_has_prefix(name, "user.") ||
           (text_has_prefix(name, "security.") && strcmp(name, "security.selinux") != 0) ||
           (text_has_prefix(name, "trusted.") && !is_lustre_attribute(name));
}

static bool is_settable(const char *name)
{
    return strcmp(name, ACCESS_ACL) == 0 || strcmp(name, DEFAULT_ACL) == 0 ||
           text_has_prefix(name, "user.") || (is_root() && metadata_is_carried(name));
}

bool metadata_find_attribute(struct span attributes, const char *name, struct span *value)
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

static ssize_t list_names(const struct metadata_target *target, char *names, size_t size)
{
    return target->is_open ? flistxattr(target->fd, names, size)
                           : listxattr(file_system_fd_path(target->fd).text, names, size);
}

/* Appends the settable attributes in the manifest's form, an unreadable one as empty. */
static bool read_attributes(const struct metadata_target *target, struct buffer *attributes)
{
    char names[XATTR_LIST_MAX];
    uint8_t value[XATTR_SIZE_MAX];
    /* Most files have none, and asking for the length spares the kernel a large buffer. */
    ssize_t length = list_names(target, NULL, 0);

    if (length > 0)
        length = list_names(target, names, sizeof names);
    for (ssize_t at = 0; at < length; at += (ssize_t)strlen(names + at) + 1) {
        if (!is_settable(names + at))
            continue;
        ssize_t size = target->is_open ? fgetxattr(target->fd, names + at, value, sizeof value)
                                       : getxattr(file_system_fd_path(target->fd).text, names + at,
                                                  value, sizeof value);
        wire_put_string(attributes, names + at);
        wire_put_blob(attributes, (struct span){value, (size_t)MAX(size, 0)});
    }
    return (length >= 0 || errno == EOPNOTSUPP || errno == ENOSYS) && !attributes->failed;
}

/* Returns whether every settable attribute in `some` is in `others`, with the same value. */
static bool is_subset(struct span some, struct span others)
{
    for (struct reader reader = reader_over(some); reader.left > 0;) {
        const char *name = wire_get_string(&reader);
        struct span value = wire_get_blob(&reader), other;

        if (is_settable(name) &&
            !(metadata_find_attribute(others, name, &other) && span_equal(value, other)))
            return false;
    }
    return true;
}

static bool may_set_group(uint32_t gid)
{
    return gid != NO_OWNER && (is_root() || gid == getegid() || group_member(gid));
}

/* A file system that keeps only whole seconds, as Lustre does, shows it in the change time too. */
static bool has_time(const struct stat *status, struct timespec modified)
{
    return status->st_ctim.tv_nsec == 0 ? metadata_time_fits(status->st_mtim, modified)
                                        : metadata_times_equal(status->st_mtim, modified);
}

bool metadata_status_matches(const struct stat *status, const struct entry *entry)
{
    return (entry->flags & ENTRY_IMPLIED) ||
           ((status->st_mode == entry->mode || S_ISLNK(entry->mode)) &&
            has_time(status, entry->modified) &&
            (status->st_uid == entry->uid || entry->uid == NO_OWNER || !is_root()) &&
            (status->st_gid == entry->gid || !may_set_group(entry->gid)));
}

bool metadata_attributes_match(const struct metadata_target *target, const struct entry *entry)
{
    struct buffer present = {0};
    bool matches =
        (entry->flags & ENTRY_IMPLIED) ||
        (read_attributes(target, &present) && is_subset(buffer_span(&present), entry->attributes) &&
         is_subset(entry->attributes, buffer_span(&present)));

    buffer_free(&present);
    return matches;
}

/* Judges a call that has failed. What is forbidden or cannot be held is only an omission. */
static bool tolerate(const struct metadata_target *target, const char *what, struct error *error)
{
    int code = errno;

    error_set_errno(error, "cannot set %s", what);
    file_system_blame_proc(error);
    if (!omissions_tolerate_errno(code) && code != EACCES && code != EINVAL && code != E2BIG &&
        code != ERANGE)
        return FAIL_WITHIN(error, "%s", target->shown);
    omissions_add(target->omissions, target->shown, error->text);
    return true;
}

static bool set_mode(const struct metadata_target *target, mode_t mode)
{
    return (target->is_open ? fchmod(target->fd, mode)
                            : chmod(file_system_fd_path(target->fd).text, mode)) == 0;
}

static bool set_attribute(const struct metadata_target *target, const char *name, struct span value)
{
    return (target->is_open ? fsetxattr(target->fd, name, value.data, value.length, 0)
                            : setxattr(file_system_fd_path(target->fd).text, name, value.data,
                                       value.length, 0)) == 0;
}

static bool remove_attribute(const struct metadata_target *target, const char *name)
{
    return (target->is_open ? fremovexattr(target->fd, name)
                            : removexattr(file_system_fd_path(target->fd).text, name)) == 0;
}

static bool set_attributes(const struct metadata_target *target, const struct entry *entry,
                           bool acls, struct error *error)
{
    for (struct reader reader = reader_over(entry->attributes); reader.left > 0;) {
        const char *name = wire_get_string(&reader);
        struct span value = wire_get_blob(&reader);

        if (text_has_prefix(name, "system.") != acls)
            continue;
        errno = EPERM;
        if (is_settable(name) && set_attribute(target, name, value))
            continue;
        /* ext4 says this of an attribute that outgrows the one block it allows. */
        if (errno == ENOSPC)
            errno = E2BIG;
        if (!tolerate(target, name, error))
            return false;
    }
    return true;
}

static bool remove_stale_attributes(const struct metadata_target *target, const struct entry *entry,
                                    struct error *error)
{
    struct buffer present = {0};
    bool ok = read_attributes(target, &present) || tolerate(target, "extended attributes", error);

    /* Changing attributes takes write permission, which the final mode may then remove. */
    if (ok && present.length + entry->attributes.length > 0 && !S_ISLNK(entry->mode))
        (void)set_mode(target, (entry->mode & ACCESSPERMS) | S_IWUSR);
    for (struct reader reader = reader_over(buffer_span(&present)); ok && reader.left > 0;) {
        const char *name = wire_get_string(&reader);

        wire_get_blob(&reader);
        if (!metadata_find_attribute(entry->attributes, name, NULL) &&
            !remove_attribute(target, name))
            ok = tolerate(target, name, error);
    }
    buffer_free(&present);
    return ok;
}

static bool set_time(const struct metadata_target *target, struct timespec modified)
{
    /* Many FUSE file systems silently ignore a modification time that comes alone. */
    const struct timespec times[2] = {{.tv_nsec = UTIME_NOW}, modified};

    return (target->is_open
                ? futimens(target->fd, times)
                : utimensat(AT_FDCWD, file_system_fd_path(target->fd).text, times, 0)) == 0;
}

bool metadata_set_time(const struct metadata_target *target, const struct entry *entry,
                       struct error *error)
{
    return (entry->flags & ENTRY_IMPLIED) || set_time(target, entry->modified) ||
           tolerate(target, "the time", error);
}

/* The order matters: a new owner clears set-id bits and capabilities, and an ACL sets the mode. */
bool metadata_set(const struct metadata_target *target, const struct entry *entry,
                  struct error *error)
{
    mode_t mode = entry->mode & ALLPERMS;

    if (entry->flags & ENTRY_IMPLIED)
        return true;
    if (may_set_group(entry->gid) && fchownat(target->fd, "", is_root() ? entry->uid : (uid_t)-1,
                                              entry->gid, AT_EMPTY_PATH) < 0) {
        if (!tolerate(target, "the owner", error))
            return false;
        mode &= ~(mode_t)(S_ISUID | S_ISGID);
    }
    return remove_stale_attributes(target, entry, error) &&
           set_attributes(target, entry, false, error) &&
           set_attributes(target, entry, true, error) &&
           (S_ISLNK(entry->mode) || set_mode(target, mode) ||
            tolerate(target, "the mode", error)) &&
           metadata_set_time(target, entry, error);
}

bool metadata_copy(int from, const struct metadata_target *target, mode_t mode, struct error *error)
{
    struct buffer attributes = {0};
    struct stat status;
    bool ok = (fstat(from, &status) == 0 &&
               read_attributes(&(struct metadata_target){.fd = from}, &attributes)) ||
              FAIL_ERRNO(error, "%s", target->shown);

    ok = ok && metadata_set(target,
                            &(struct entry){.mode = mode,
                                            .uid = status.st_uid,
                                            .gid = status.st_gid,
                                            .modified = status.st_mtim,
                                            .attributes = buffer_span(&attributes)},
                            error);
    buffer_free(&attributes);
    return ok;
}
