/*
 * Compares and sets an entry's owner, mode, time and extended attributes. As with rsync, only root
 * sets owners, and attributes other than ACLs and those in `user.`.
 */
#pragma once

#include "files/manifest.h"
#include "payload/omissions.h"

#define ACCESS_ACL "system.posix_acl_access"
#define DEFAULT_ACL "system.posix_acl_default"

/* A file whose metadata is read or set. A descriptor holds it, so nobody can swap it meanwhile. */
struct metadata_target {
    int fd;
    bool is_open; /* False if `fd` was opened with O_PATH, so that calls need /proc. */

    /* What the file system cannot hold is no failure, and is listed here under the name `shown`. */
    struct omissions *omissions;
    const char *shown;
};

/* Returns whether an extended attribute other than the two ACLs is sent to hosts. */
bool metadata_is_carried(const char *name);

/* Looks for `name` among attributes in the manifest's form. `value` may be NULL. */
bool metadata_find_attribute(struct span attributes, const char *name, struct span *value);

/*
 * metadata_set would change nothing if both of these hold. The first compares the mode, the time
 * and the owner, and the second the extended attributes.
 */
bool metadata_status_matches(const struct stat *status, const struct entry *entry);
bool metadata_attributes_match(const struct metadata_target *target, const struct entry *entry);

/* The target must be of the entry's kind. An implied entry has no metadata, and changes nothing. */
bool metadata_set(const struct metadata_target *target, const struct entry *entry,
                  struct error *error);

/* Sets only the entry's modification time. */
bool metadata_set_time(const struct metadata_target *target, const struct entry *entry,
                       struct error *error);

/* Gives a folder this mode, and all other metadata of the folder `from`, an O_PATH descriptor. */
bool metadata_copy(int from, const struct metadata_target *target, mode_t mode,
                   struct error *error);

static inline bool metadata_times_equal(struct timespec left, struct timespec right)
{
    return left.tv_sec == right.tv_sec && left.tv_nsec == right.tv_nsec;
}

/* Returns whether `found` is `wanted`, or what a file system with whole seconds makes of that. */
static inline bool metadata_time_fits(struct timespec found, struct timespec wanted)
{
    return found.tv_sec == wanted.tv_sec && (found.tv_nsec == wanted.tv_nsec || found.tv_nsec == 0);
}
